//! Ogg/Opus that is decoded as it arrives.

use ggml_audio::{OpusReader, Result};
use ogg::{PacketReader, PacketWriteEndInfo, PacketWriter};

use crate::{distance, sine};

/// ffmpeg's quarter of a second of 0.5 sin(440 Hz), after libopus's delay of 6.5 ms.
const FFMPEG: &[u8] = include_bytes!("../fixtures/opus.ogg");
const DELAY: usize = 156;

fn decode(bytes: &[u8], piece: usize) -> Result<Vec<f32>> {
    let (mut reader, mut all) = (OpusReader::new(24_000)?, Vec::new());
    for piece in bytes.chunks(piece) {
        reader.push(piece);
        while let Some(samples) = reader.next_packet()? {
            all.extend(samples);
        }
    }
    Ok(all)
}

/// ffmpeg's packets after a change, in pages whose checksums are right.
fn changed(change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Vec<u8> {
    let (mut reader, mut writer) = (PacketReader::new(std::io::Cursor::new(FFMPEG)), PacketWriter::new(Vec::new()));
    let mut packets: Vec<_> = std::iter::from_fn(|| reader.read_packet().unwrap()).map(|packet| packet.data).collect();
    change(&mut packets);
    packets.into_iter().for_each(|packet| writer.write_packet(packet, 1, PacketWriteEndInfo::EndPage, 0).unwrap());
    writer.into_inner()
}

#[test]
fn any_pieces_give_the_tone_that_ffmpeg_encoded() {
    let whole = decode(FFMPEG, FFMPEG.len()).unwrap();
    assert!(distance(&whole[DELAY..][1200..5400], &sine(0.5, 440.0, 24_000, 6000)[1200..5400]) < 0.06);
    for piece in [1, 26, 27, 100] {
        assert_eq!(decode(FFMPEG, piece).unwrap(), whole);
    }
    assert_eq!(decode(&FFMPEG.repeat(2), 64).unwrap(), whole.repeat(2));
    let long_tags = changed(|packets| packets[1].resize(200_000, 0));
    assert_eq!(decode(&long_tags, 999).unwrap(), whole);
    assert_eq!(decode(&changed(|packets| packets.insert(4, Vec::new())), 999).unwrap(), whole);
}

#[test]
fn damage_is_named() {
    let mut flipped = FFMPEG.to_vec();
    flipped[FFMPEG.len() - 9] ^= 1;
    let second_page = 27 + 1 + 19;
    for (bytes, cause) in [
        (b"R".to_vec(), "begin with OggS"),
        (flipped, "checksum"),
        (FFMPEG[second_page..].to_vec(), "neither begins"),
        (include_bytes!("../fixtures/mono.ogg").to_vec(), "not OpusHead"),
        (changed(|packets| packets[0][9] = 6), "mono or stereo"),
        (changed(|packets| packets[0].truncate(12)), "mono or stereo"),
        (changed(|packets| drop(packets.remove(1))), "not OpusTags"),
        (changed(|packets| packets[1].resize(2 << 20, 0)), "longer than"),
        (changed(|packets| packets[3] = vec![0xff; 3]), "opus_decode_float"),
    ] {
        let error = decode(&bytes, 4096).unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn no_order_of_pages_panics() {
    let bytes = changed(|packets| (packets[1].resize(70_000, 0), packets.truncate(3)).1);
    let starts: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"OggS")).chain([bytes.len()]).collect();
    let pages: Vec<_> = starts.windows(2).map(|ends| &bytes[ends[0]..ends[1]]).collect();
    assert_eq!(pages.len(), 4);
    let order = |number: usize| (0..4).flat_map(|place| pages[number >> (2 * place) & 3]).copied().collect::<Vec<_>>();
    let with_sound = (0..256).filter(|&number| decode(&order(number), 1 << 20).is_ok_and(|all| !all.is_empty()));
    assert_eq!(with_sound.collect::<Vec<_>>(), [0b11_10_01_00]);
}
