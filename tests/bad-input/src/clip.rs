//! Reads a recording in any of the formats in docs/audio.md.

use std::fs;
use std::path::Path;

use ggml_audio::read_clip;

use crate::checksums::{FLAC_HEADER_BYTES, repaired};

const MAX_SECONDS: f64 = 0.75;

pub(crate) fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../libs/audio/tests/fixtures").join(name)).unwrap()
}

/// The first frame of a stream that states neither its length nor its MD5.
pub(crate) fn one_flac_frame() -> Vec<u8> {
    let stream = fixture("piped.flac");
    let first = (FLAC_HEADER_BYTES..).find(|&at| stream[at..].starts_with(b"\xff\xf8")).unwrap();
    let second = (first + 1..).find(|&at| stream[at..].starts_with(&stream[first..first + 4])).unwrap();
    let mut file = [&stream[..FLAC_HEADER_BYTES], &stream[first..second]].concat();
    file[4] = 0x80; // STREAMINFO is the last block.
    file
}

/// ffmpeg's clips in each format, and a browser's.
pub fn seeds() -> Vec<Vec<u8>> {
    let names = ["u8.wav", "s32.wav", "f32.wav", "bare.mp3", "variable.mp3", "stereo.mp3", "mono.ogg", "stereo.ogg"];
    let containers = ["s16.aiff", "opus.ogg", "aac.m4a", "alac.m4a", "fragments.m4a", "stereo.webm"];
    let others = ["alaw.wav", "mulaw.wav", "opus.mp4", "video.mp4", "chromium.webm"];
    names.into_iter().chain(containers).chain(others).map(fixture).chain([one_flac_frame()]).collect()
}

/// Whether `bytes` are a clip, once their checksums are right.
pub fn check(bytes: &[u8]) -> bool {
    let file = tempfile::Builder::new().suffix(".clip").tempfile().unwrap();
    fs::write(&file, repaired(bytes)).unwrap();
    // Only these are read in another way from a pipe.
    #[cfg(unix)]
    if let [_, _, _, _, b'f', b't', b'y', b'p', ..] | [0x1A, 0x45, 0xDF, 0xA3, ..] | [b'F', b'O', b'R', b'M', ..] =
        bytes
    {
        use std::io::Write;
        use std::os::fd::AsRawFd;
        // An input fits in a pipe's buffer.
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(bytes).unwrap();
        drop(writer);
        is_clip(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref());
    }
    is_clip(file.path())
}

fn is_clip(path: &Path) -> bool {
    match read_clip(path, MAX_SECONDS) {
        Ok(clip) => {
            assert!((1_000..=768_000).contains(&clip.sample_rate), "{} Hz", clip.sample_rate);
            assert!((1..=(MAX_SECONDS * f64::from(clip.sample_rate)) as usize).contains(&clip.samples.len()));
            assert!(clip.samples.iter().all(|sample| sample.is_finite()));
            true
        }
        Err(error) => {
            assert!(error.to_string().contains(&format!("{}: ", path.display())), "the error names no file: {error}");
            false
        }
    }
}
