//! Cloned and saved voices, long texts, and converted models.

use std::fs;

use ggml_audio::{Encoder, Format};
use ggml_test_support::{fixture, kokoro, piper, snr_db, whisper};

use crate::{DIA, Desk, run};

fn write_clip(desk: &Desk, name: &str, samples: &[f32], rate: u32) {
    fs::write(desk.path(name), Encoder::whole(Format::from_path(name).unwrap(), rate, samples).unwrap()).unwrap();
}

#[test]
fn a_clip_and_its_saved_voice_give_transformers_continuation() {
    let desk = Desk::new("june-clone");
    let (clip, prompt) = (desk.case.expected.clip.as_ref().unwrap(), &desk.case.expected.prompt);
    write_clip(&desk, "me.flac", &clip.audio(), 44_100);
    let cloning = |line: &str| {
        let mut command = desk.command(&format!("{DIA} -t 0 -mt 40 --audio-prompt me.flac {line}"));
        command.args(["--audio-prompt-text", &clip.transcript]);
        command
    };
    let (_, audio) = desk.succeeds(cloning("--save-voice me.voice").args(["-p", prompt]));
    assert!(snr_db(&audio, &desk.case.audio) > 50.0);

    assert_eq!((run(&mut cloning("--save-voice myself")).code, desk.outputs()), (Some(0), vec![]));
    for voice in ["me.voice", "myself"] {
        assert_eq!(desk.speak(&format!("{DIA} -t 0 -mt 40 --voice {voice}"), prompt).1, audio);
    }
    assert_eq!(run(&mut desk.command(&format!("{DIA} --list-voices"))).stdout, b"myself\n");
    let all = String::from_utf8(run(&mut desk.command("--list-voices")).stdout).unwrap();
    assert!(all.contains("en_US-john-medium\tAmerican English, male\n") && all.ends_with("myself\tDia\n"), "{all}");
    desk.refuses(&mut desk.command(&format!("{DIA} -p Hi --voice you")), &["no voice called \"you\"", "myself"]);
    desk.refuses(&mut desk.command(&format!("{DIA} -p Hi --voice myself+myself")), &["cannot mix"]);
    let mut as_piper = desk.command("-p Hi --voice myself -mp");
    desk.refuses(as_piper.arg(piper::write_voice(desk.folder.path())), &["for Dia, not for Piper"]);
}

#[test]
fn a_clip_with_no_transcript_is_cloned_with_the_words_that_whisper_hears() {
    let desk = Desk::new("june");
    whisper::write_folder(&desk.path("whisper"));
    write_clip(&desk, "me.wav", &whisper::clip(), 16_000);
    let cloning = |line: &str| desk.command(&format!("{DIA} --audio-prompt {line}"));
    assert_eq!(run(&mut cloning("me.wav --stt whisper --save-voice heard.voice")).code, Some(0));

    let stt = ggml_models::load_stt(desk.path("whisper"), &Default::default()).unwrap();
    let words = stt.transcribe(&ggml_test_support::read_wav(&desk.path("me.wav")).1, 16_000, &Default::default());
    let mut typed = cloning("me.wav --save-voice typed.voice --audio-prompt-text");
    assert_eq!(run(typed.arg(words.unwrap().text())).code, Some(0));
    assert_eq!(fs::read(desk.path("heard.voice")).unwrap(), fs::read(desk.path("typed.voice")).unwrap());

    write_clip(&desk, "tone.wav", &(0..16_000).map(|at| (at as f32 / 5.0).sin() / 2.0).collect::<Vec<_>>(), 16_000);
    desk.refuses(&mut cloning("tone.wav --stt whisper -p Hi"), &["tone.wav: no speech was found"]);
}

#[test]
fn bad_clips_and_options_are_refused() {
    let desk = Desk::new("june");
    let tone: Vec<f32> = (0..21_000).map(|at| (at as f32).sin() / 2.0).collect();
    for (name, samples, rate) in
        [("good", &tone[..], 8000), ("long", &tone, 1000), ("silent", &[0.0; 800], 8000), ("empty", &[], 8000)]
    {
        write_clip(&desk, &format!("{name}.wav"), samples, rate);
    }
    fs::write(desk.path("cut.wav"), &fs::read(desk.path("good.wav")).unwrap()[..9000]).unwrap();
    let cases = [
        ("--audio-prompt good.wav --stt ./absent", "without --audio-prompt-text, Whisper must transcribe it"),
        ("--audio-prompt good.wav --audio-prompt-text=", "--audio-prompt-text is blank"),
        ("--audio-prompt-text Hi.", "--audio-prompt"),
        ("--audio-prompt-text Hi. --audio-prompt absent.wav", "absent.wav"),
        ("--audio-prompt-text Hi. --audio-prompt empty.wav", "empty"),
        ("--audio-prompt-text Hi. --audio-prompt silent.wav", "silent.wav: the audio prompt is silent"),
        ("--audio-prompt-text Hi. --audio-prompt cut.wav", "cut off"),
        ("--audio-prompt-text Hi. --audio-prompt long.wav", "20 s"),
        ("--audio-prompt-text Hi. --audio-prompt good.wav -sp good.wav", "one of the inputs"),
        ("--audio-prompt-text Hi. --audio-prompt good.wav --save-voice good.wav", "not a saved voice"),
        ("--audio-prompt-text Hi. --audio-prompt good.wav --save-voice absent/me.voice", "absent/me.voice"),
        ("--voice dia-files/dac/model.safetensors", "not a saved voice"),
        ("--speed 1.5", "Dia does not take speed"),
        ("--speed 0", "`speed` must be from 0.25 to 4, not 0"),
        ("--sample-rate 5", "--sample-rate"),
        ("-sp out/speech.aac", "opus"),
    ];
    for (line, cause) in cases {
        desk.refuses(&mut desk.command(&format!("{DIA} -p Hi {line}")), &[cause]);
    }
    desk.refuses(&mut desk.command("-p Hi --voice nobody"), &["nobody", "en_US-john-medium"]);
    let mut as_piper = desk.command("-p Hi --audio-prompt-text Hi. --audio-prompt good.wav -mp");
    desk.refuses(as_piper.arg(piper::write_voice(desk.folder.path())), &["Piper cannot clone"]);
}

#[test]
fn a_script_as_people_save_it_is_spoken_whole_like_a_clean_one() {
    let desk = Desk::new("june");
    let clean =
        "[S1] \"Isn't the café open?\" she asked, and tried the door. [S2] Not until nine, I'm afraid.\n".repeat(6);
    let saved = "\u{feff}[s1] “Isn’t the café open?” she asked,\r\nand tried the door.\r\n\r\n[s2] Not until nine, I’m afraid.\r\n";
    fs::write(desk.path("clean.txt"), clean).unwrap();
    fs::write(desk.path("saved.txt"), saved.repeat(6).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    let [clean, saved] = ["clean", "saved"]
        .map(|name| desk.succeeds(&mut desk.command(&format!("{DIA} --seed 1 -mt 20 --prompt-file {name}.txt"))));
    let pieces = clean.0.stderr.matches("the piece that starts").count();
    assert!(pieces > 2 && clean.1.len() == pieces * 4 * 512 && clean.1 == saved.1, "{}", clean.0.stderr);
}

#[test]
fn a_converted_model_speaks_as_quantising_on_load_does() {
    let desk = Desk::new("june");
    let mut convert = std::process::Command::new(env!("CARGO_BIN_EXE_tts-cli"));
    convert.current_dir(desk.folder.path()).args(format!("convert {DIA} --isq Q4K --sampling-rule april").split(' '));
    let ran = run(&mut convert);
    assert!(ran.code == Some(0) && ran.stderr.contains("wrote dia-Q4_K.gguf"), "{}", ran.stderr);
    let speak = |model: &str| desk.speak(&format!("{model} --seed 1 -mt 24"), "[S1] Hi").1;
    assert_eq!(speak("-mp dia-Q4_K.gguf"), speak(&format!("{DIA} --isq Q4K --sampling-rule april")));
    desk.refuses(&mut desk.command(&format!("convert {DIA} absent/dia.gguf")), &["absent/dia.gguf"]);
}

/// What each version of a format wrote, with the audio that the reference makes of it. None of these files may change.
#[test]
fn files_of_every_version_still_speak() {
    let desk = Desk::new("june");
    let mut command = desk.command("-t 0 -mt 24 -mp");
    command.arg(fixture("formats/dia-v1.gguf")).arg("--voice").arg(fixture("formats/dia-v1.voice"));
    let (_, audio) = desk.succeeds(command.args(["-p", &desk.case.expected.prompt]));
    assert!(snr_db(&audio, &ggml_test_support::read_wav(&fixture("formats/dia-v1.wav")).1) > 40.0);
}

#[test]
fn piper_and_kokoro_convert_with_all_that_they_need() {
    let desk = Desk::new("june");
    ["piper", "kokoro-files"].into_iter().for_each(|name| fs::create_dir(desk.path(name)).unwrap());
    piper::write_voice(&desk.path("piper"));
    kokoro::Tiny::default().write_export(&desk.path("kokoro-files"));
    let mix = format!("--voice {}:2+{}", kokoro::VOICES[0], kokoro::VOICES[1]);
    for (source, version_1, voice) in [("piper", "piper-v1", ""), ("kokoro-files", "kokoro-v1", &mix)] {
        let ran = run(&mut desk.command(&format!("convert -mp {source} --isq Q4K one.gguf")));
        assert!(ran.code == Some(0) && ran.stderr.contains("Q4_K has no effect"), "{}", ran.stderr);
        let speak = |model: &str| desk.speak(&format!("-mp {model} --seed 1 --speed 2 {voice}"), "Hi.").1;
        let expected = speak(source);
        fs::remove_dir_all(desk.path(source)).unwrap();
        assert_eq!(speak("one.gguf"), expected);
        fs::copy(fixture(&format!("formats/{version_1}.gguf")), desk.path("old.gguf")).unwrap();
        assert_eq!(speak("old.gguf"), expected);
        desk.refuses(&mut desk.command("convert -mp one.gguf one.gguf"), &["part of the model"]);
        assert_eq!(run(&mut desk.command("convert -mp old.gguf one.gguf")).code, Some(0));
        fs::write(desk.path("notes.txt"), "precious").unwrap();
        desk.refuses(&mut desk.command("convert -mp one.gguf notes.txt"), &["only a .gguf"]);
        fs::copy(fixture("formats/dia-v1.gguf"), desk.path("other.gguf")).unwrap();
        desk.refuses(&mut desk.command("convert -mp one.gguf other.gguf"), &["other than a converted"]);
        fs::remove_file(desk.path("one.gguf")).unwrap();
    }
}

#[test]
fn voices_are_found_in_the_users_data_folder() {
    let desk = Desk::new("june");
    let places: &[_] = match std::env::consts::OS {
        "windows" => &[("APPDATA", "")],
        "macos" => &[("HOME", "Library/Application Support")],
        _ => &[("HOME", ".local/share"), ("XDG_DATA_HOME", "")],
    };
    for (variable, data) in places {
        let folder = desk.path(variable).join(data).join("ggml-rs/voices");
        fs::create_dir_all(&folder).unwrap();
        fs::copy(fixture("formats/dia-v1.voice"), folder.join("mine.voice")).unwrap();
        let mut command = desk.command(&format!("{DIA} -mt 24 --voice mine -p Hi"));
        desk.succeeds(command.env_remove("GGML_VOICES").env_remove("XDG_DATA_HOME").env(variable, desk.path(variable)));
    }
}
