//! Command lines that work.

use std::fs;

use ggml_models::DType;
use ggml_test_support::{piper, snr_db};

use crate::{DIA, Desk, run};

#[test]
fn greedy_dia_gives_the_reference_audio_and_its_stats() {
    let desk = Desk::new("june");
    let (ran, audio) = desk.speak(&format!("{DIA} -t 0 -tk 45 -mt 48 --stats"), &desk.case.expected.prompt);
    assert!(snr_db(&audio, &desk.case.audio) > 50.0);

    assert_eq!(ran.stdout.iter().filter(|&&byte| byte == b'\n').count(), 1);
    let stats: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_eq!((stats["steps"].as_u64(), stats["plan_builds"].as_u64()), (Some(47), Some(1)));
    assert!((stats["audio_s"].as_f64().unwrap() - 32.0 * 512.0 / 44_100.0).abs() < 1e-9);
    for key in ["decode_s", "codec_s", "first_audio_s", "compute_bytes"] {
        assert!(stats[key].as_f64().unwrap() > 0.0, "{key}");
    }
    assert!(!ran.stderr.contains('\u{1b}'), "a progress bar was drawn into a pipe");
}

#[test]
fn the_profile_shows_whose_kernels_ran() {
    let desk = Desk::new("june");
    let with_kernels = |kernels| {
        let mut command = desk.command(&format!("{DIA} -t 0 -mt 48 --device cpu --profile"));
        command.args(["-p", &desk.case.expected.prompt]).env("GGML_RS_KERNELS", kernels);
        command
    };
    for (kernels, are_ours) in [("", cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))), ("off", false)] {
        let (ran, audio) = desk.succeeds(&mut with_kernels(kernels));
        assert!(snr_db(&audio, &desk.case.audio) > 50.0);
        assert_eq!(
            ["\nconv1d F32 ", "\nmul_mat F32 "].map(|op| ran.stderr.contains(op)),
            [are_ours, !are_ours],
            "{}",
            ran.stderr
        );
    }
    desk.refuses(&mut with_kernels("fast"), &["GGML_RS_KERNELS", "fast", "off"]);
}

#[test]
fn a_gguf_needs_no_other_file_whatever_it_is_called() {
    let desk = Desk::new("april");
    desk.case.write_gguf(&desk.path("voice.onnx"), DType::F32, DType::F32);
    let (_, audio) = desk.speak("--model-path voice.onnx --temperature 0 --max-tokens 48", &desk.case.expected.prompt);
    assert!(snr_db(&audio, &desk.case.audio) > 50.0);
}

#[test]
fn the_rules_are_switches() {
    let desk = Desk::new("april");
    let (_, audio) = desk.speak(&format!("{DIA} -t 0 -mt 48 --cross-rope true"), &desk.case.expected.prompt);
    assert!(snr_db(&audio, &desk.case.audio) > 50.0);
}

#[test]
fn each_sampling_flag_changes_a_seeded_result() {
    let desk = Desk::new("june");
    desk.case.write_gguf(&desk.path("Dia_Q4.gguf"), DType::Q4_0, DType::F32);
    let speak = |extra: &str| {
        let line = format!("--model-path Dia_Q4.gguf --topk 35 --temperature 1.3 -mt 30 --seed 1 {extra}");
        desk.speak(&line, "[S1] Hi, I am Dia. Ünïcode ☃ too. [S2] 你好").1
    };
    let base = speak("");
    assert_eq!((base.len(), &speak("")), (14 * 512, &base));
    for extra in ["--seed 2", "-tk 0", "-tp 0.5", "-t 0.7", "-r 0.1", "--cfg-scale 1", "--sampling-rule june"] {
        assert_ne!(speak(extra), base, "{extra}");
    }
}

#[test]
fn dia_samples_as_its_files_ask() {
    let desk = Desk::new("june");
    let speak = |flags: &str| desk.speak(&format!("{DIA} -mt 24 --seed 1 {flags}"), "[S1] Hi").1;
    let expected = speak("-t 1.8 -tk 50 -tp 0.9");
    let config = r#"{"do_sample": true, "temperature": 1.8, "top_k": 50, "top_p": 0.9}"#;
    fs::write(desk.path("dia-files/dia/generation_config.json"), config).unwrap();
    assert!(speak("") == expected && speak("-t 1") != expected);
}

#[test]
fn quantising_on_load_reports_a_fallback_once() {
    let desk = Desk::new("june");
    let (ran, audio) = desk.speak(&format!("{DIA} --isq q4k -mt 20 --seed 1"), "[S1] Hi");
    assert_eq!((audio.len(), ran.stderr.matches("Q4_K blocks").count()), (4 * 512, 1), "{}", ran.stderr);
}

#[test]
fn a_prompt_file_reads_like_the_same_prompt() {
    let desk = Desk::new("june");
    fs::write(desk.path("prompt.txt"), format!("\u{feff}{}\r\n", desk.case.expected.prompt)).unwrap();
    let mut named = desk.command(&format!("{DIA} -t 0 -mt 48 --prompt-file prompt.txt"));
    let mut piped = desk.command(&format!("{DIA} -t 0 -mt 48 --prompt-file -"));
    for command in [&mut named, piped.stdin(fs::File::open(desk.path("prompt.txt")).unwrap())] {
        assert!(snr_db(&desk.succeeds(command).1, &desk.case.audio) > 50.0);
    }
}

#[test]
fn a_piper_voice_speaks_from_its_file_or_folder_and_says_what_it_skips() {
    let desk = Desk::new("june");
    fs::create_dir(desk.path("voice")).unwrap();
    let file = piper::write_voice(&desk.path("voice"));
    let (ran, from_folder) = desk.speak("-mp voice --seed 1 -tk 35 -ca", "Café costs $5 🙂.");
    assert!(from_folder.iter().any(|sample| *sample != 0.0));
    for skipped in ["🙂", "top-k has no effect", "--no-cross-attn has no effect"] {
        assert!(ran.stderr.contains(skipped), "{}", ran.stderr);
    }
    let mut by_file = desk.command("--seed 1");
    assert_eq!(desk.succeeds(by_file.args(["-p", "Café costs $5 🙂.", "-mp"]).arg(file)).1, from_folder);
}

#[test]
fn devices_are_listed_without_a_prompt() {
    let ran = run(&mut Desk::new("june").command("--list-devices"));
    assert_eq!(ran.code, Some(0));
    assert!(String::from_utf8(ran.stdout).unwrap().lines().last().unwrap().starts_with("CPU\t"));
}

#[cfg(unix)]
#[test]
fn a_link_or_a_pipe_is_written_through_and_not_replaced() {
    let desk = Desk::new("june");
    let line = format!("{DIA} -mt 17 -t 0 -p Hi");
    std::os::unix::fs::symlink("out/speech.wav", desk.path("link.wav")).unwrap();
    assert_eq!(desk.succeeds(desk.command(&line).args(["-sp", "link.wav"])).1.len(), 512);
    assert!(desk.path("link.wav").is_symlink());

    let piped = run(desk.command(&line).args(["-sp", "/dev/stdout"])).stdout;
    assert_eq!((&piped[..4], piped.len()), (&b"RIFF"[..], 44 + 2 * 512));
}
