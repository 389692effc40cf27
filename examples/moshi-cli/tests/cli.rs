//! The program, on tiny models.

use std::path::Path;
use std::process::{Command, Output};

use ggml_test_support::hub::MockHub;
use ggml_test_support::moshi::{self as tiny, Model};
use ggml_test_support::{max_error, read_wav};
use tempfile::TempDir;

/// A folder with `model`, and `in.wav` at `rate`.
fn folder(model: Model, rate: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    tiny::write_folder(model, &folder.path().join("model"));
    let sample_format = hound::SampleFormat::Float;
    let spec = hound::WavSpec { channels: 1, sample_rate: rate, bits_per_sample: 32, sample_format };
    let mut wav = hound::WavWriter::create(folder.path().join("in.wav"), spec).unwrap();
    tiny::spoken().heard.into_iter().for_each(|sample| wav.write_sample(sample).unwrap());
    wav.finalize().unwrap();
    folder
}

fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_moshi-cli"));
    command
        .current_dir(folder)
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HOME", folder.join("hub"))
        .env_remove("HF_HUB_CACHE");
    command.args(["--device", "cpu", "--threads", "1"]).args(line.split(' '));
    command
}

fn run(folder: &Path, line: &str) -> Output {
    command(folder, line).output().unwrap()
}

/// The samples and the transcript.
#[track_caller]
fn say(folder: &TempDir, flags: &str) -> (Vec<f32>, String) {
    let output = run(folder.path(), &format!("in.wav out.wav {flags}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (rate, samples) = read_wav(&folder.path().join("out.wav"));
    assert_eq!(rate, 24_000);
    (samples, String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_wav_and_the_transcript_are_the_reference_s() {
    let (spoken, (samples, text)) = (tiny::spoken(), say(&folder(Model::Moshi, 24_000), "-m model --greedy --tail 0"));
    assert!(max_error(&samples, &[vec![0.0; 1920], spoken.samples].concat()) < 1e-4);
    assert_eq!(text, format!("{}\n", spoken.text.trim()));
}

#[test]
fn a_hub_id_finds_all_three_files_in_the_cache() {
    let (folder, commit) = (folder(Model::Moshi, 24_000), "0".repeat(40));
    let repository = folder.path().join("hub/hub/models--someone--moshi");
    tiny::write_folder(Model::Moshi, &repository.join("snapshots").join(&commit));
    std::fs::create_dir(repository.join("refs")).unwrap();
    std::fs::write(repository.join("refs/main"), commit).unwrap();
    let named = format!("-m model --tokenizer someone/moshi/{} --mimi someone/moshi/{}", tiny::TOKENIZER, tiny::MIMI);
    for model in ["-m someone/moshi", &named] {
        assert_eq!(say(&folder, &format!("{model} --greedy --tail 0")).1.trim(), tiny::spoken().text.trim());
    }
}

#[test]
fn the_other_files_come_from_the_weights_revision_and_are_checked() {
    let (folder, hub) = (folder(Model::Moshi, 24_000), MockHub::start());
    let files = ["config.json", "model.safetensors", tiny::MIMI, tiny::TOKENIZER];
    let read = |name| (name, std::fs::read(folder.path().join("model").join(name)).unwrap());
    let commit = hub.commit("someone/moshi", "v1", files.map(read));
    let line = "in.wav out.wav -m someone/moshi@v1 --greedy --tail 0";
    let speaks_online = || {
        let mut online = command(folder.path(), line);
        online.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", &hub.endpoint).env("NO_PROXY", "127.0.0.1");
        let output = online.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(String::from_utf8(output.stdout).unwrap().trim(), tiny::spoken().text.trim());
    };
    speaks_online();
    let mimi = folder.path().join("hub/hub/models--someone--moshi/snapshots").join(commit).join(tiny::MIMI);
    std::fs::write(mimi, "<html>").unwrap();
    let refusal = String::from_utf8(run(folder.path(), line).stderr).unwrap();
    assert!(refusal.contains(&format!("{} is damaged", tiny::MIMI)), "{refusal}");
    speaks_online();
}

#[test]
fn prompts_and_seeds_change_what_personaplex_says() {
    let folder = folder(Model::PersonaPlex, 16_000);
    std::fs::copy(tiny::voice(), folder.path().join("voice.pt")).unwrap();
    let flags = ["1", "2", "1 --text-prompt Hello", "1 --voice-prompt voice.pt", "1 --voice-prompt in.wav", "1"];
    let said = flags.map(|flags| say(&folder, &format!("-m model --isq Q8_0 --tail 0.2 --seed {flags}")));
    assert_eq!(said[0].0.len(), 19_200);
    assert!(said[5] == said[0] && said[1..5].iter().all(|other| *other != said[0]));
}

#[test]
fn mistakes_are_explained_and_leave_no_file() {
    let folder = folder(Model::Moshi, 24_000);
    std::fs::write(folder.path().join("bad.pt"), "text").unwrap();
    let mistakes = [
        ("-m absent missing.wav out.wav", "missing.wav"),
        ("-m absent in.wav in.wav", "one of the inputs"),
        ("-m absent in.wav out.wav --tail -1", "--tail must be"),
        ("-m absent in.wav out.wav --audio-temperature -1", "`audio_temperature` must be"),
        ("-m absent in.wav out.wav --voice-prompt bad.pt", "not a PersonaPlex voice"),
        ("-m absent in.wav out.wav", "absent"),
        ("-m model in.wav out.wav --text-prompt Hello", "Moshi takes no text or voice prompt"),
    ];
    for (line, words) in mistakes {
        let output = run(folder.path(), line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(words), "{line}: {message}");
        assert!(output.stdout.is_empty() && !folder.path().join("out.wav").exists());
    }
}

#[cfg(unix)]
#[test]
fn a_signal_leaves_the_old_audio_and_the_fragment_beside_it() {
    use ggml_test_support::signals::{Writer, names_in};

    let folder = folder(Model::Moshi, 24_000);
    let out = folder.path().join("out");
    std::fs::create_dir(&out).unwrap();
    std::fs::write(out.join("a.wav"), "old").unwrap();
    let writer = Writer::start(&mut command(folder.path(), "in.wav out/a.wav -m model --tail 600"), &out);
    writer.signal("INT");
    assert!(writer.ends_interrupted().contains("out/a.interrupted.wav"));
    assert_eq!(names_in(&out), ["a.interrupted.wav", "a.wav"]);
    assert_eq!(std::fs::read(out.join("a.wav")).unwrap(), b"old");
    let samples = read_wav(&out.join("a.interrupted.wav")).1.len();
    assert!(samples > 0 && samples.is_multiple_of(1920));
}

#[test]
fn the_output_may_be_a_flag_and_listing_devices_needs_no_model() {
    let folder = folder(Model::Moshi, 24_000);
    assert!(run(folder.path(), "--output flag.wav --model model --greedy --tail 0 in.wav").status.success());
    assert_eq!(read_wav(&folder.path().join("flag.wav")).1, say(&folder, "-m model --greedy --tail 0").0);
    assert_eq!(run(folder.path(), "-m model in.wav").status.code(), Some(2));
    assert!(String::from_utf8(run(folder.path(), "--list-devices").stdout).unwrap().contains("CPU\t"));
}
