//! Our output, read by other code: hound for WAV, and Symphonia for FLAC, MP3 and Ogg pages.

use std::io::{self, BufWriter, Cursor};
use std::time::Duration;

use ggml_audio::{AudioStream, ChapterMark, Encoder, Error, Format};
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::formats::OggReader;

use crate::{FORMATS, distance, read, sine};

fn tone(rate: u32, length: usize) -> Vec<f32> {
    sine(0.5, 220.0, rate, length)
}

fn streamed(format: Format, rate: u32, samples: &[f32], chunk: usize) -> Vec<u8> {
    let mut stream = AudioStream::new(Vec::new(), format, rate).unwrap();
    samples.chunks(chunk).for_each(|chunk| stream.write(chunk).unwrap());
    stream.finish().unwrap()
}

/// The audio at 48 kHz, from the pre-skip to the last page's granule position.
fn decode_opus(bytes: &[u8]) -> Vec<f32> {
    let source = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
    let mut reader = OggReader::try_new(source, Default::default()).unwrap();
    let mut decoder = opus::Decoder::new(48_000, opus::Channels::Mono).unwrap();
    let (mut samples, mut frame) = (Vec::new(), [0.0; 5760]);
    while let Some(packet) = reader.next_packet().unwrap() {
        let length = decoder.decode_float(&packet.data, &mut frame, false).unwrap();
        samples.extend_from_slice(&frame[..length]);
    }
    let last_page = &bytes[bytes.windows(4).rposition(|marker| marker == b"OggS").unwrap()..];
    assert_eq!(last_page[5], 4, "the last page ends the stream");
    let pre_skip = u16::from_le_bytes([bytes[38], bytes[39]]);
    samples[pre_skip.into()..u64::from_le_bytes(last_page[6..14].try_into().unwrap()) as usize].to_vec()
}

#[test]
fn wav_and_pcm_round_and_clip_to_16_bits() {
    let samples = [0.0, 0.5, -1.0, 1.0, 7.0, f32::NEG_INFINITY, f32::NAN, 0.5 / 32768.0, -1.5 / 32768.0, 0.4 / 32768.0];
    let expected: [i16; 10] = [0, 16384, -32768, 32767, 32767, -32768, 0, 1, -2, 0];
    let mut reference = Cursor::new(Vec::new());
    let sample_format = hound::SampleFormat::Int;
    let spec = hound::WavSpec { channels: 1, sample_rate: 22_050, bits_per_sample: 16, sample_format };
    let mut writer = hound::WavWriter::new(&mut reference, spec).unwrap();
    expected.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    let mut reference = reference.into_inner();

    assert_eq!(Encoder::whole(Format::Wav, 22_050, &samples).unwrap(), reference);
    assert_eq!(streamed(Format::Pcm, 22_050, &samples, 3), reference[44..]);
    reference[4..8].fill(0xFF);
    reference[40..44].fill(0xFF);
    assert_eq!(streamed(Format::Wav, 22_050, &samples, 3), reference);
}

#[test]
fn flac_is_lossless_and_carries_its_total_and_checksum() {
    let cases = [(44_100, 1), (8_000, 15), (1_000, 1024), (22_051, 1025), (70_001, 2100), (96_000, 5000)];
    for (rate, length) in cases {
        let noise = (0..length).map(|index: u32| f32::from((index + 1).wrapping_mul(2_654_435_761) as i16) / 32768.0);
        let tone = tone(rate, length as usize).into_iter().map(|sample| (sample * 32768.0).round() / 32768.0);
        for samples in [noise.collect::<Vec<_>>(), tone.collect()] {
            let mut file = Encoder::whole(Format::Flac, rate, &samples).unwrap();
            for bytes in [&file, &streamed(Format::Flac, rate, &samples, 333)] {
                let clip = read(bytes, 10.0).unwrap_or_else(|problem| panic!("{rate}, {length}: {problem}"));
                assert!(clip.sample_rate == rate && clip.samples == samples, "{rate}, {length}");
            }
            assert_eq!(file[22..26], length.to_be_bytes());
            file[26] ^= 1;
            assert!(read(&file, 10.0).unwrap_err().to_string().contains("checksum"));
        }
    }
}

#[test]
fn an_mp3_file_is_gapless_at_every_rate() {
    for rate in [8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000] {
        for length in [1, 1152, 5001] {
            let samples = tone(rate, length);
            let clip = read(&Encoder::whole(Format::Mp3, rate, &samples).unwrap(), 10.0).unwrap();
            assert_eq!(clip.sample_rate, rate);
            let distance = distance(&clip.samples, &samples);
            // LAME lowers the level by 5%, which alone gives 0.018.
            assert!(distance < 0.025, "{rate}, {length}: {distance}");
        }
    }
}

#[test]
fn an_mp3_stream_has_only_the_delay_of_its_codec() {
    let samples = tone(24_000, 5000);
    let clip = read(&streamed(Format::Mp3, 24_000, &samples, 100), 10.0).unwrap();
    assert!(distance(&clip.samples[1105..][..5000], &samples) < 0.025);
}

#[test]
fn opus_decodes_on_time_and_to_the_exact_length() {
    for rate in [1_000, 8_000, 22_050, 24_000, 44_100, 48_000, 96_001] {
        let length = rate as usize / 4 + 7;
        let expected = tone(48_000, (length * 48_000).div_ceil(rate as usize));
        for chunk in [101, usize::MAX] {
            let distance = distance(&decode_opus(&streamed(Format::Opus, rate, &tone(rate, length), chunk)), &expected);
            assert!(distance < 0.015, "{rate} by {chunk}: {distance}");
        }
    }
    for length in [0, 1, 647, 648, 649, 959, 960, 961, 50_000] {
        assert_eq!(decode_opus(&Encoder::whole(Format::Opus, 48_000, &tone(48_000, length)).unwrap()).len(), length);
    }
}

#[test]
fn every_80_ms_gives_bytes_on_any_thread() {
    for format in FORMATS {
        let mut encoder = Encoder::new(format, 24_000).unwrap();
        encoder.push(&tone(24_000, 1920)).unwrap();
        let push = move || (0..10).all(|_| !encoder.push(&tone(24_000, 1920)).unwrap().is_empty());
        assert!(std::thread::spawn(push).join().unwrap(), "{format}");
    }
}

#[test]
fn a_stream_flushes_each_chunk_and_reports_a_failure() {
    let mut sent = Vec::new();
    let mut stream = AudioStream::new(BufWriter::new(&mut sent), Format::Wav, 8000).unwrap();
    stream.write(&[0.5; 3]).unwrap();
    std::mem::forget(stream);
    assert_eq!(sent.len(), 44 + 6);

    let error = AudioStream::new(&mut [0; 10][..], Format::Wav, 8000).unwrap().write(&[0.5]).unwrap_err();
    assert!(matches!(error, Error::Stream(cause) if cause.kind() == io::ErrorKind::WriteZero));
}

#[test]
fn formats_come_from_extensions() {
    let formats = ["a.WAV", "a.b.Flac", "a.opus", "a.mP3", "a.pcm"].map(|path| Format::from_path(path).unwrap());
    assert_eq!(formats, FORMATS);
    assert_eq!(Format::from_path("/dev/null").unwrap(), Format::Wav);
    let message = Format::from_extension("aiff").unwrap_err().to_string();
    assert_eq!(message, "\"aiff\" is not an audio extension: use wav, flac, opus, mp3, pcm");
}

#[test]
fn a_rate_that_a_format_lacks_is_refused() {
    assert_eq!(FORMATS.map(|format| format.nearest_rate(0)), [1000, 1000, 1000, 8000, 1000]);
    assert_eq!(FORMATS.map(|format| format.nearest_rate(u32::MAX)), [768_000, 96_000, 768_000, 48_000, 768_000]);
    let message = Encoder::new(Format::Mp3, 44_000).err().unwrap().to_string();
    assert_eq!(message, "MP3 cannot be written at 44000 Hz: the nearest rate is 44100 Hz");
}

#[test]
fn chapter_marks_leave_the_audio_as_it_is_however_many_there_are() {
    let samples = tone(24_000, 72_000);
    let marks: Vec<_> = (0..1200).map(|at| ChapterMark::new(&"é\n".repeat(50), Duration::from_millis(at))).collect();
    let both =
        |format| [&[][..], &marks].map(|marks| Encoder::whole_with_chapters(format, 24_000, &samples, marks).unwrap());
    let [plain, marked] = both(Format::Opus);
    assert!(decode_opus(&marked) == decode_opus(&plain));
    let comments = String::from_utf8_lossy(&marked);
    assert!(comments.contains("CHAPTER999=00:00:00.998") && comments.contains("CHAPTER001NAME=é é "));
    assert!(!comments.contains("CHAPTER1000"));
    let [plain, marked] = both(Format::Mp3);
    assert!(read(&marked, 9.0).unwrap().samples == read(&plain, 9.0).unwrap().samples);
    assert_eq!(marked.windows(4).filter(|id| id == b"CHAP").count(), 1200);
}

/// Byte by byte from the ID3v2 chapter frame addendum.
#[test]
fn an_mp3_s_chapter_has_its_times_and_title_in_a_table_of_contents() {
    let marks = [ChapterMark::new("É", Duration::from_millis(258))];
    let mp3 = Encoder::whole_with_chapters(Format::Mp3, 24_000, &tone(24_000, 24_000), &marks).unwrap();
    let tag: [&[u8]; 4] = [
        b"ID3\x03\0\0\0\0\0\x41",
        b"CTOC\0\0\0\x0a\0\0toc\0\x03\x01ch1\0",
        b"CHAP\0\0\0\x23\0\0ch1\0\0\0\x01\x02\0\0\x03\xe8\xff\xff\xff\xff\xff\xff\xff\xff",
        b"TIT2\0\0\0\x05\0\0\x01\xff\xfe\xc9\0",
    ];
    assert_eq!(mp3[..75], tag.concat());
}
