//! Each mistake gets a message that names its cause, a failing status and no file.

use std::collections::BTreeMap;
use std::fs;

use ggml_models::DType;
use ggml_models::ggml_rs::{Value, write_gguf};

use crate::{DIA, Desk, run};

#[test]
fn bad_requests_are_refused_before_a_model_is_looked_for() {
    let desk = Desk::new("june");
    for prompt in ["", " \n\t"] {
        desk.refuses(desk.command("").args(["-p", prompt]), &["the prompt is empty"]);
    }
    fs::write(desk.path("binary.txt"), b"\x01\x02\x03").unwrap();
    let cases = [
        ("", "--prompt"),
        ("-p Hi -tp -0.5", "`top_p` must be from 0 to 1, not -0.5"),
        ("-p Hi -tp 1.5", "`top_p` must be from 0 to 1, not 1.5"),
        ("-p Hi -t -1", "`temperature` must be a finite number, 0 or more, not -1"),
        ("-p Hi -t nan", "`temperature` must be a finite number, 0 or more, not NaN"),
        ("-p Hi -r 0", "`repetition_penalty` must be a finite number above 0, not 0"),
        ("-p Hi --cfg-scale inf", "`cfg_scale` must be from 0 to 1000, not inf"),
        ("-p Hi -tk -1", "--topk"),
        ("-p Hi --isq Q9", "use one of F32"),
        ("-p Hi --device tpu", "there is no tpu device"),
        ("--prompt-file absent.txt", "absent.txt"),
        ("--prompt-file binary.txt", "not a text file"),
    ];
    for (line, cause) in cases {
        desk.refuses(&mut desk.command(line), &[cause]);
    }
}

#[cfg(not(target_vendor = "apple"))]
#[test]
fn asking_for_metal_lists_the_devices_that_exist() {
    let desk = Desk::new("june");
    desk.refuses(&mut desk.command(&format!("{DIA} -p Hi --use-metal")), &["no Metal device", "CPU ("]);
}

#[test]
fn a_limit_too_small_for_a_frame_is_refused() {
    let desk = Desk::new("june");
    for limit in [1, 15, 16] {
        desk.refuses(&mut desk.command(&format!("{DIA} -p Hi -mt {limit}")), &["at least 17"]);
    }
}

#[test]
fn missing_and_foreign_models_are_named() {
    let desk = Desk::new("june");
    fs::write(desk.path("empty.gguf"), "").unwrap();
    fs::write(desk.path("page.gguf"), "<!DOCTYPE html><title>Sign in</title>").unwrap();
    let llama = BTreeMap::from([("general.architecture".to_owned(), Value::String("llama".into()))]);
    write_gguf(desk.path("llama.gguf"), &llama, &[], |_| unreachable!("there are no tensors")).unwrap();
    let cases: [(&str, &[&str]); 8] = [
        ("-mp absent.gguf", &["absent.gguf", "os error 2"]),
        ("-mp models/absent.gguf", &["models/absent.gguf", "os error"]),
        ("-mp empty.gguf", &["empty.gguf", "it is empty"]),
        ("-mp page.gguf", &["page.gguf", "web page"]),
        ("-mp llama.gguf", &["llama.gguf", "`llama` model", "Kokoro, Piper, Dia"]),
        ("-mp dia-files/dac", &["`dac` model"]),
        ("-mp out", &["the folder has no"]),
        ("-mp dia-files/dia --dac-path dia-files/dia", &["not a DAC codec"]),
    ];
    for (line, causes) in cases {
        desk.refuses(desk.command(line).args(["-p", "Hi"]), causes);
    }
}

#[test]
fn truncated_files_are_named() {
    let desk = Desk::new("june");
    desk.case.write_gguf(&desk.path("dia.gguf"), DType::Q4_0, DType::F32);
    let files = [
        ("dia.gguf", "-mp dia.gguf"),
        ("dia-files/dia/model.safetensors", DIA),
        ("dia-files/dac/model.safetensors", DIA),
    ];
    for (file, line) in files {
        let whole = fs::read(desk.path(file)).unwrap();
        for kept in [10, 500, whole.len() / 2, whole.len() - 40] {
            fs::write(desk.path(file), &whole[..kept]).unwrap();
            desk.refuses(desk.command(line).args(["-p", "Hi"]), &[file.rsplit('/').next().unwrap(), "truncated"]);
        }
        fs::write(desk.path(file), whole).unwrap();
    }
}

#[test]
fn an_unwritable_output_is_found_before_the_model_is_read() {
    let desk = Desk::new("june");
    let too_long = format!("out/{}.wav", "a".repeat(300));
    for path in ["absent/speech.wav", "out", "dia-files/dia/config.json/speech.wav", &too_long] {
        desk.refuses(desk.command("-mp absent.gguf -p Hi").args(["-sp", path]), &["cannot write", path]);
    }
}

#[test]
fn a_failure_leaves_existing_files_as_they_were() {
    let desk = Desk::new("june");
    for (line, cause) in [("-p Hi -mt 3", "at least 17"), ("--prompt-file out/speech.wav", "one of the inputs")] {
        fs::write(desk.path("out/speech.wav"), "precious").unwrap();
        let ran = run(&mut desk.command(&format!("{DIA} {line}")));
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{}", ran.stderr);
        assert_eq!(fs::read_to_string(desk.path("out/speech.wav")).unwrap(), "precious");
        assert_eq!(desk.outputs(), ["speech.wav"]);
    }
}

#[test]
fn weights_that_are_not_numbers_give_no_audio() {
    for model in ["dia", "dac"] {
        let desk = Desk::new("june");
        let path = desk.path(&format!("dia-files/{model}/model.safetensors"));
        let mut bytes = fs::read(&path).unwrap();
        let data = 8 + u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        bytes[data..].fill(0xff);
        fs::write(&path, bytes).unwrap();
        desk.refuses(&mut desk.command(&format!("{DIA} -p Hi -mt 20")), &["damaged"]);
    }
}

#[test]
fn a_model_after_the_flag_for_metal_gets_a_hint() {
    let desk = Desk::new("june");
    for line in ["-m kokoro -p Hi", "-p Hi -m=kokoro", "convert -m kokoro"] {
        desk.refuses(&mut desk.command(line), &["Metal", "did you mean --model kokoro?"]);
    }
    desk.refuses(
        &mut desk.command("--model kokoro --output out/a.wav -p -m --use-metal --device cpu"),
        &["cannot be used with"],
    );
}
