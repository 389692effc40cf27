//! Dry runs, dialogues and books.

use std::fs;

use ggml_audio::read_clip;
use ggml_test_support::{fixture, kokoro, piper, read_wav};
use serde_json::{Value, json};

use crate::{Desk, run};

/// With the tiny Piper voice as `tiny.onnx`, and pandoc's book as `book.epub`.
fn desk() -> Desk {
    let desk = Desk::new("june");
    piper::write_voice(desk.folder.path());
    fs::copy(fixture("documents/book3.epub"), desk.path("book.epub")).unwrap();
    desk
}

#[track_caller]
fn printed(desk: &Desk, line: &str, more: &[&str]) -> String {
    let ran = run(desk.command(line).args(more));
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    String::from_utf8(ran.stdout).unwrap()
}

#[test]
fn a_dry_run_prints_each_sentence_and_writes_nothing() {
    let desk = desk();
    fs::copy(desk.path("tiny.onnx"), desk.path("other.onnx")).unwrap();
    fs::copy(desk.path("tiny.onnx.json"), desk.path("other.onnx.json")).unwrap();
    fs::write(desk.path("words.txt"), "go\t/ɡˈuː/\r\nnginx\tengine\r\n").unwrap();
    let line = "--dry-run --voice tiny.onnx,other.onnx --lexicon words.txt -p";
    let lines = printed(&desk, line, &["# Go\n1. nginx <break time=\"2s\"/>\n2. [S2] Go!"]);
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let chapter = json!({"number": 1, "title": "Go"});
    assert_eq!(lines[0], json!({"text": "Go", "phonemes": "ɡˈuː", "voice": "tiny", "pause": 1.1, "chapter": chapter}));
    assert_eq!((&lines[1]["text"], &lines[1]["pause"]), (&json!("one, engine"), &json!(2.0)));
    assert_eq!(lines[3], json!({"text": "Go!", "phonemes": "ɡˈuː!", "voice": "other", "pause": 0.0}));
    assert_eq!(desk.outputs(), [""; 0]);
}

#[test]
fn a_book_gives_chapter_marks_and_subtitles_or_a_file_for_each_chapter() {
    let desk = desk();
    let titles = "1\tThe Harbour\n2\tA “Storm” <at> Sea & Øresund\n3\tHome\n";
    assert_eq!(printed(&desk, "--prompt-file book.epub --list-chapters", &[]), titles);

    let book = "-mp tiny.onnx --prompt-file book.epub --chapters 1- -t 0 --sample-rate 16000";
    printed(&desk, book, &["-o", "out/b.wav", "--split-chapters", "--subtitles", "out/b.vtt"]);
    let names = ["b-001-The-Harbour", "b-002-A-Storm-at-Sea-Øresund", "b-003-Home"];
    let parts = names.map(|name| read_wav(&desk.path(&format!("out/{name}.wav"))).1);
    assert!(fs::read_to_string(desk.path("out/b-003-Home.vtt")).unwrap().starts_with("WEBVTT\n\n1\n00:00:00.00"));
    assert_eq!(desk.outputs().len(), 6);

    for whole in ["b.wav", "b.opus", "b.mp3"] {
        printed(&desk, book, &["-o", whole, "--subtitles", "b.srt"]);
    }
    assert!(read_wav(&desk.path("b.wav")).1 == parts.concat());
    assert_eq!(read_clip(desk.path("b.mp3"), 60.0).unwrap().samples.len(), parts.concat().len());
    let tenths = (parts[0].len() + parts[1].len()) / 1600;
    let start = format!("00:00:{:02}.{}", tenths / 10, tenths % 10);
    let opus = String::from_utf8_lossy(&fs::read(desk.path("b.opus")).unwrap()).into_owned();
    assert!(opus.contains(&format!("CHAPTER003={start}")) && opus.contains("CHAPTER003NAME=Home"), "{start}");
    assert!(fs::read_to_string(desk.path("b.srt")).unwrap().contains("\nTom & Ann watched it go.\n"));
}

#[test]
fn faulty_documents_and_options_are_refused_before_a_model_is_looked_for() {
    let desk = desk();
    fs::write(desk.path("paper.txt"), "%PDF-1.4").unwrap();
    fs::write(desk.path("film.srt"), "Hi").unwrap();
    for (line, cause) in [
        ("--prompt-file paper.txt", "this is a PDF"),
        ("-p Hi --lexicon film.srt", "film.srt: line 1"),
        ("-p Hi --loudness 16", "from -40 to -12"),
        ("-p Hi --subtitles out/a.txt", "srt or vtt"),
        ("-p Hi --subtitles absent/a.srt", "absent/a.srt"),
        ("--prompt-file film.srt --subtitles film.srt", "one of the inputs"),
        ("-p Hi --split-chapters -o -", "a file"),
        ("-p Hi --chapters 2-1", "3-5"),
        ("-p Hi --voice de_DE-thorsten-high", "only English"),
        ("-p Hi --voice af_bella(2)+af_sky(1),am_adam", "Kokoro-82M"),
        ("-mp tiny.onnx --prompt-file book.epub --chapters 9", "the text has 3"),
    ] {
        desk.refuses(&mut desk.command(line), &[cause]);
    }
}

#[test]
fn voices_are_listed_with_their_accent_and_mixed_in_either_notation() {
    let desk = desk();
    let all = printed(&desk, "--list-voices", &[]);
    assert!(all.contains("ef_dora\tSpanish, female, but only English text can be read\n"), "{all}");
    fs::rename(kokoro::Tiny::default().write_gguf(desk.folder.path()), desk.path("k.gguf")).unwrap();
    assert!(printed(&desk, "-mp k.gguf --list-voices", &[]).ends_with("bf_emma\tBritish English, female\n"));
    let speak = |voice| desk.speak(&format!("-mp k.gguf --speed 2 --voice {voice}"), "Hi.").1;
    assert!(speak("af_heart(2)+am_adam(1)") == speak("af_heart:2+am_adam"));
}
