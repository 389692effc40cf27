//! Clips that ffmpeg made (see fixtures/make.sh): whole, cut off and damaged.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use ggml_audio::{ClipProblem, read_clip, stream_clip};
use ogg::{PacketReader, PacketWriteEndInfo, PacketWriter};

use crate::{distance, read, sine};

/// The clips that state their length, each with its rate and the error that its encoding allows.
/// For AAC and Opus, that is what ffmpeg's and libopus's decoders leave.
const SIZED: [(&str, u32, f32); 16] = [
    ("u8.wav", 8000, 6e-3),
    ("s16-stereo.wav", 8000, 2e-5),
    ("s24-stereo.wav", 11025, 2e-7),
    ("s32.wav", 4000, 1e-7),
    ("f32.wav", 7919, 1e-7),
    ("f64.wav", 4000, 1e-7),
    ("mulaw.wav", 4000, 6e-3),
    ("alaw.wav", 4000, 6e-3),
    ("s16.aiff", 4000, 2e-5),
    ("opus.ogg", 48000, 5.4e-2),
    ("s16.flac", 16000, 2e-5),
    ("s24-stereo.flac", 12000, 2e-7),
    ("stereo.mp3", 44100, 1.2e-2),
    ("variable.mp3", 22050, 1e-2),
    ("mono.ogg", 16000, 1e-2),
    ("stereo.ogg", 44100, 5e-3),
];
const PIPED: [(&str, u32, f32); 2] = [("piped.wav", 8000, 2e-5), ("piped.flac", 16000, 2e-5)];

/// These keep their codec's padding, and some its delay, which comes last here.
const PADDED: [(&str, u32, f32, usize); 6] = [
    ("alac.m4a", 8000, 2e-5, 0),
    ("aac.m4a", 16000, 4.9e-2, 1024),
    ("fragments.m4a", 16000, 4.9e-2, 1024),
    ("video.mp4", 16000, 4.9e-2, 1024),
    ("opus.mp4", 48000, 5.4e-2, 0),
    ("stereo.webm", 48000, 2e-2, 0),
];

fn tones(name: &str, rate: u32) -> Vec<f32> {
    let [left, right] =
        [(0.5, 440.0), (0.25, 1000.0)].map(|(level, hertz)| sine(level, hertz, rate, rate as usize / 4));
    if name.contains("stereo") { left.iter().zip(right).map(|(a, b)| (a + b) / 2.0).collect() } else { left }
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn message(bytes: &[u8]) -> String {
    read(bytes, 10.0).unwrap_err().to_string()
}

/// Close together in the headers, and sparser beyond.
fn offsets(length: usize) -> impl Iterator<Item = usize> {
    (4..100).chain((100..length).step_by(length / 50)).chain(length - 4..length)
}

#[test]
fn every_clip_gives_its_tones_on_time_and_at_their_exact_length() {
    for (name, rate, allowed) in SIZED.into_iter().chain(PIPED) {
        let (length, expected) = (rate as usize / 4, tones(name, rate));
        let clip = read(&fixture(name), 0.25).unwrap_or_else(|problem| panic!("{name}: {problem}"));
        assert_eq!((clip.sample_rate, clip.samples.len()), (rate, length), "{name}");
        let distance = distance(&clip.samples, &expected);
        assert!(distance < allowed, "{name}: {distance}");
    }
}

#[test]
fn mp4_and_webm_give_their_tones_and_are_cut_off_if_they_lack_their_end() {
    for (name, rate, allowed, delay) in PADDED {
        let (bytes, expected) = (fixture(name), tones(name, rate));
        let clip = read(&bytes, 1.0).unwrap_or_else(|problem| panic!("{name}: {problem}"));
        assert!(clip.sample_rate == rate && clip.samples.len() < delay + expected.len() + 1024, "{name}");
        let distance = distance(&clip.samples[delay..][..expected.len()], &expected);
        assert!(distance < allowed, "{name}: {distance}");
        for length in [100, bytes.len() / 2, bytes.len() - 200] {
            assert_eq!(message(&bytes[..length]), "it is cut off", "{name} at {length}");
        }
    }
}

#[test]
fn a_fragment_cannot_list_billions_of_packets() {
    let mut bytes = fixture("fragments.m4a");
    let run = bytes.windows(4).rposition(|name| name == b"trun").unwrap();
    bytes[run + 8..][..4].fill(0xFF);
    assert_eq!(message(&bytes), "it is damaged (it lists more packets than it holds)");
}

#[test]
#[cfg(unix)]
fn a_pipe_gives_the_same_fragments_and_cannot_list_billions_either() {
    use std::io::Write;
    use std::os::fd::AsRawFd;
    let piped = |bytes: &[u8]| {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        drop(writer);
        read_clip(format!("/dev/fd/{}", reader.as_raw_fd()), 10.0)
    };
    let mut bytes = fixture("fragments.m4a");
    assert_eq!(piped(&bytes).unwrap(), read(&bytes, 10.0).unwrap());
    let run = bytes.windows(4).rposition(|name| name == b"trun").unwrap();
    bytes[run + 8..][..4].fill(0xFF);
    let message = piped(&bytes).unwrap_err().to_string();
    assert!(message.ends_with("it is damaged (it lists more packets than it holds)"), "{message}");
}

/// Chromium's MediaRecorder made it of the usual tone. It states no size, and ffmpeg decodes 31,680 samples from it.
#[test]
fn a_browser_s_recording_is_read_to_its_end() {
    let clip = read(&fixture("chromium.webm"), 1.0).unwrap();
    assert_eq!((clip.sample_rate, clip.samples.len()), (48_000, 31_680));
    let tone = sine(0.5, 440.0, 48_000, 24_000);
    assert!((4800..4910).any(|start| distance(&clip.samples[start..][..tone.len()], &tone) < 0.05));
}

#[test]
fn a_clip_is_streamed_in_pieces_until_its_reader_stops() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/opus.ogg");
    let mut pieces = 0;
    let stopped = stream_clip(path, |samples, rate| {
        assert!(samples.len() <= 960 && rate == 48_000);
        pieces += 1;
        if pieces < 3 { Ok(()) } else { Err(ClipProblem::TooLong(0.05)) }
    });
    assert!(pieces == 3 && stopped.unwrap().unwrap_err().to_string().ends_with("it is longer than 0.05 s"));
}

#[test]
fn an_mp3_without_a_header_keeps_the_delay_of_its_codec() {
    let (bytes, delay) = (fixture("bare.mp3"), 1105);
    let clip = read(&bytes, 10.0).unwrap();
    assert!(distance(&clip.samples[delay..][..2000], &sine(0.5, 440.0, 8000, 2000)) < 0.025);
    assert_eq!(read(&[&bytes[..], &[0; 300]].concat(), 10.0).unwrap(), clip);
}

#[test]
fn a_clip_that_states_its_length_is_cut_off_at_any_offset() {
    for (name, ..) in SIZED {
        let bytes = fixture(name);
        let trailing_tag = if name == "stereo.mp3" { 128 } else { 0 };
        for length in offsets(bytes.len() - trailing_tag) {
            let result = read(&bytes[..length], 10.0).map(|clip| clip.samples.len());
            assert!(matches!(result, Err(ClipProblem::CutOff)), "{name} at {length}: {result:?}");
        }
    }
}

#[test]
fn a_stream_is_cut_off_if_its_last_frame_is_torn() {
    // At 32 kbit/s and 8 kHz, an MP3 frame has 288 bytes.
    for (name, frame) in [("piped.wav", 2), ("bare.mp3", 288), ("piped.flac", 100)] {
        let bytes = fixture(name);
        for missing in 1..frame {
            let result = read(&bytes[..bytes.len() - missing], 10.0).map(|clip| clip.samples.len());
            assert!(matches!(result, Err(ClipProblem::CutOff)), "{name} less {missing}: {result:?}");
        }
    }
}

#[test]
fn an_ogg_stream_needs_every_page() {
    let bytes = fixture("mono.ogg");
    let pages: Vec<usize> = (1..bytes.len()).filter(|&at| bytes[at..].starts_with(b"OggS")).collect();
    assert!(pages.len() > 3);
    for &page in &pages {
        assert_eq!(message(&bytes[..page]), "it is cut off");
    }
    assert_eq!(message(&[&bytes[..pages[2]], &bytes[pages[3]..]].concat()), "it is damaged (an Ogg page is missing)");
    assert_eq!(message(&bytes.repeat(2)), "it has more than one Ogg stream, which is not supported");
}

#[test]
fn damage_never_panics_and_never_gets_past_a_checksum() {
    for name in SIZED
        .iter()
        .chain(&PIPED)
        .map(|clip| clip.0)
        .chain(PADDED.map(|clip| clip.0))
        .chain(["bare.mp3", "chromium.webm"])
    {
        let bytes = fixture(name);
        let intact = read(&bytes, 1.0).unwrap();
        for at in offsets(bytes.len()) {
            let mut damaged = bytes.clone();
            damaged[at] = [0, 0xFF, bytes[at] ^ 0x10][at % 3];
            let Ok(clip) = read(&damaged, 1.0) else { continue };
            assert!(clip.samples.len() <= clip.sample_rate as usize, "{name} at {at}");
            assert!(clip.samples.iter().all(|sample| sample.is_finite()), "{name} at {at}");
            if name.ends_with(".ogg") || name.ends_with(".flac") {
                assert!(clip.samples == intact.samples, "{name} at {at}");
            }
        }
    }
}

#[test]
fn samples_that_overflow_behind_a_right_checksum_are_damage() {
    // One frame of four samples. Each is predicted to repeat the last, and has a residual of 2^30 - 1.
    let frame = b"\xff\xf8\x60\x08\x00\x03\xb2\x40\x7f\xff\xe0\x00\x01\x03\xfe\xff\xff\xff\xfd\xff\xff\xff\xfb\xff\xff\xff\xf0\x40\x63";
    let mut header = fixture("piped.flac")[..42].to_vec();
    header[4] = 0x80; // No other block follows.
    header[26] = 1; // A wrong MD5, for builds in which the sum wraps.
    let message = message(&[&header[..], frame].concat());
    assert!(message.starts_with("it is damaged"), "{message}");
}

/// `mono.ogg` with `count` more codebooks, each of 21 bytes that unpack to 2^17 entries of 31 numbers.
fn with_large_codebooks(count: u8) -> Vec<u8> {
    let sizes = [(0x56_4342, 24), (31, 16), (1 << 17, 24)];
    let ordered_lengths = [(1, 1), (16, 5), (1 << 17, 18)];
    let lattice_of_one_value = [(1, 4), (0, 32), (0, 32), (6, 4), (0, 1), (0, 7)];
    let fields: Vec<(u32, u32)> = [&sizes[..], &ordered_lengths, &lattice_of_one_value].concat();
    let bits = Vec::from_iter(fields.iter().flat_map(|&(value, width)| (0..width).map(move |bit| value >> bit & 1)));
    let codebook = Vec::from_iter(bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8)));

    let (mut reader, mut writer) = (PacketReader::new(Cursor::new(fixture("mono.ogg"))), PacketWriter::new(Vec::new()));
    while let Some(packet) = reader.read_packet().unwrap() {
        let end = match (packet.last_in_stream(), packet.last_in_page()) {
            (true, _) => PacketWriteEndInfo::EndStream,
            (_, true) => PacketWriteEndInfo::EndPage,
            _ => PacketWriteEndInfo::NormalPacket,
        };
        let (position, mut data) = (packet.absgp_page(), packet.data);
        if data.starts_with(b"\x05vorbis") {
            data[7] += count;
            data.splice(8..8, codebook.repeat(count.into()));
        }
        writer.write_packet(data, 1, end, position).unwrap();
    }
    writer.into_inner()
}

#[test]
fn a_small_vorbis_header_cannot_ask_for_gigabytes() {
    assert_eq!(read(&with_large_codebooks(0), 10.0).unwrap(), read(&fixture("mono.ogg"), 10.0).unwrap());
    for count in [2, 200] {
        assert_eq!(message(&with_large_codebooks(count)), "it is damaged (its codebooks have over 262,144 entries)");
    }
}

#[test]
fn a_lost_mp3_header_is_not_taken_for_the_end() {
    let mut bytes = fixture("bare.mp3");
    bytes[2 * 288] = 0;
    assert_eq!(message(&bytes), "it is damaged (an MP3 frame has no header)");
}

#[test]
fn joined_mp3_files_are_not_taken_for_the_first() {
    assert_eq!(
        message(&fixture("variable.mp3").repeat(2)),
        "it is damaged (it holds more audio than its header states)"
    );
}

#[test]
fn id3_tags_around_flac_are_skipped() {
    for name in ["s24-stereo.flac", "piped.flac"] {
        let tagged = [&b"ID3\x04\0\0\0\0\x01\0"[..], &[0; 128], &fixture(name), b"TAG", &[b' '; 125]].concat();
        assert_eq!(read(&tagged, 1.0).unwrap(), read(&fixture(name), 1.0).unwrap());
    }
}

#[test]
fn a_long_clip_is_refused() {
    for (name, ..) in SIZED.into_iter().chain(PIPED) {
        assert_eq!(read(&fixture(name), 0.24).unwrap_err().to_string(), "it is longer than 0.24 s", "{name}");
    }
}

#[cfg(unix)]
#[test]
fn an_endless_clip_is_refused() {
    use std::io::Write;

    let folder = tempfile::tempdir().unwrap();
    let path = crate::files::fifo(folder.path());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut pipe = fs::File::create(&path).unwrap();
            pipe.write_all(&fixture("piped.wav")).unwrap();
            while pipe.write_all(&[1; 4096]).is_ok() {}
        });
        assert!(read_clip(&path, 5.0).unwrap_err().to_string().ends_with("it is longer than 5 s"));
    });
}

#[test]
fn errors_name_the_file_and_the_cause() {
    assert_eq!(read_clip("no/clip.wav", 1.0).unwrap_err().to_string(), "cannot read no/clip.wav: it does not exist");
    assert_eq!(message(b""), "it is empty");
    for other in [&b"Hello, world. This is text."[..], b"RIFF\0\0\0\0AVI LIST", b"\xFF\xFEa\0b\0"] {
        assert_eq!(
            message(other),
            "it is not audio in a format that is read (WAV, FLAC, MP3, Ogg Vorbis, Opus, M4A, WebM, AIFF)"
        );
    }
    let mut adpcm = fixture("mulaw.wav");
    adpcm[20] = 2;
    assert!(message(&adpcm).contains("encoding 0x2 instead of PCM, float or G.711"));

    let wav = |sample_rate, samples: &[f32]| {
        let sample_format = hound::SampleFormat::Float;
        let mut bytes = std::io::Cursor::new(Vec::new());
        let spec = hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 32, sample_format };
        let mut writer = hound::WavWriter::new(&mut bytes, spec).unwrap();
        samples.iter().for_each(|&sample| writer.write_sample(sample).unwrap());
        writer.finalize().unwrap();
        bytes.into_inner()
    };
    assert_eq!(message(&wav(8000, &[])), "it is empty");
    assert!(message(&wav(999, &[0.5])).starts_with("it has a sample rate of 999 Hz"));
    for sample in [f32::NAN, f32::INFINITY] {
        assert_eq!(message(&wav(8000, &[0.5, sample])), "it has samples that are not finite numbers");
    }
}
