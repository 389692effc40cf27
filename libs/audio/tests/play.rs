//! Playback through ALSA, whose configuration is replaced for a child process so that no real card is touched.

#![cfg(target_os = "linux")]

use std::f64::consts::TAU;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use ggml_audio::Player;

const CHILD: &str = "PLAY_TEST_CHILD";

/// Runs `test` again, with `config` as all that ALSA knows, and returns what it printed.
fn run_with(test: &str, folder: &Path, config: &str) -> String {
    let path = folder.join("alsa.conf");
    fs::write(&path, config).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--nocapture", test]).env("ALSA_CONFIG_PATH", path).env(CHILD, "1").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn tone(index: usize, rate: f64) -> f32 {
    (0.5 * (TAU * 440.0 * index as f64 / rate).cos()) as f32
}

#[test]
fn a_missing_card_is_an_error() {
    if std::env::var_os(CHILD).is_some() {
        return println!("{}", Player::new(24_000).err().unwrap());
    }
    let said = run_with("a_missing_card", tempfile::tempdir().unwrap().path(), "");
    assert!(said.contains("cannot play audio: no sound card"), "{said}");
}

#[test]
fn the_card_gets_every_sample_at_its_own_rate() {
    if std::env::var_os(CHILD).is_some() {
        let (mut player, start) = (Player::new(22_050).unwrap(), Instant::now());
        player.write(&(0..4 * 22_050).map(|index| tone(index, 22_050.0)).collect::<Vec<_>>()).unwrap();
        assert!(start.elapsed() > Duration::from_millis(200), "4 s of audio were queued without waiting");
        return player.finish().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("card");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let config = format!(
        "pcm.default {{ type plug slave {{ format S16_LE rate 48000 channels 2
             pcm {{ type file file {pipe:?} format raw slave.pcm {{ type null }} }} }} }}"
    );
    // This thread is the card. It takes stereo audio at up to four times real time.
    let card = thread::spawn(move || {
        let (mut pipe, mut bytes) = (File::open(pipe).unwrap(), Vec::new());
        while (&mut pipe).take(7680).read_to_end(&mut bytes).unwrap() > 0 {
            thread::sleep(Duration::from_millis(10));
        }
        bytes
    });
    run_with("the_card_gets", folder.path(), &config);

    let bytes = card.join().unwrap();
    let frames = bytes.as_chunks::<4>().0;
    assert!(frames.iter().all(|frame| frame[..2] == frame[2..]));
    let played: Vec<f32> = frames.iter().map(|frame| f32::from(i16::from_le_bytes([frame[0], frame[1]]))).collect();
    let start = played.iter().position(|&sample| sample != 0.0).unwrap();
    assert_eq!(played.iter().rposition(|&sample| sample != 0.0).unwrap() + 1 - start, 4 * 48_000);
    for index in 200..4 * 48_000 - 200 {
        assert!((played[start + index] / 32768.0 - tone(index, 48_000.0)).abs() < 1e-4, "sample {index}");
    }
}
