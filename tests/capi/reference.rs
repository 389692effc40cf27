//! Does through the Rust API what the programs in `examples/c` do, for `tests/capi.sh` to compare.
//!
//! ```text
//! capi-reference models FOLDER          writes the small test models
//! capi-reference speak MODEL TEXT WAV   fails unless WAV holds what MODEL says with seed 7
//! capi-reference chat MODEL             answers each line of stdin, in at most 40 tokens, with seed 7
//! ```

use std::error::Error;
use std::path::Path;
use std::{env, fs, io};

use ggml_models::ggml_rs::{Checkpoint, Value, write_gguf};
use ggml_models::llm::{Message, RunOptions};
use ggml_models::{DType, LoadOptions, Request, TtsOptions, load_llm, load_tts};
use ggml_test_support::{dia, llm, piper};

type Result = std::result::Result<(), Box<dyn Error>>;

const SEED: u64 = 7;

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["models", folder] => write_models(folder.as_ref()),
        ["speak", model, text, wav] => speak(model, text, wav),
        ["chat", model] => chat(model),
        _ => Err("usage: capi-reference models FOLDER | speak MODEL TEXT WAV | chat MODEL".into()),
    }
}

fn write_models(folder: &Path) -> Result {
    fs::create_dir_all(folder)?;
    piper::write_voice(folder);
    llm::write_folder("llama", &folder.join("llama"));
    llm::Gguf::new("qwen3").write(&folder.join("qwen3.gguf"));

    // Random weights never choose to end, so this Dia is given a low limit.
    dia::Case::write("june", folder).write_gguf(&folder.join("endless.gguf"), DType::F32, DType::F32);
    let endless = Checkpoint::open(folder.join("endless.gguf"))?;
    let (mut metadata, tensors) = (endless.metadata().clone(), endless.tensors().cloned().collect::<Vec<_>>());
    metadata.insert("dia.decoder.max_generation_size".into(), Value::U32(32));
    Ok(write_gguf(folder.join("dia.gguf"), &metadata, &tensors, |info| endless.read(&info.name))?)
}

fn speak(model: &str, text: &str, wav: &str) -> Result {
    let tts = load_tts(model, &TtsOptions::default())?;
    let mut request = Request::new(text);
    request.seed = Some(SEED);
    let expected = tts.speak(&request)?.samples()?;
    let expected: Vec<_> = expected.iter().map(|sample| (sample.clamp(-1.0, 1.0) * 32767.0) as i16).collect();

    let (bytes, wav) = (fs::metadata(wav)?.len(), hound::WavReader::open(wav)?);
    assert_eq!((wav.spec().sample_rate, wav.spec().channels), (tts.info().sample_rate, 1));
    assert_eq!(bytes, 44 + 2 * expected.len() as u64);
    assert!(expected.iter().any(|sample| sample.abs() > 100), "the reference is silent");
    assert!(wav.into_samples::<i16>().map(|sample| sample.unwrap()).eq(expected), "the samples differ");
    Ok(())
}

fn chat(model: &str) -> Result {
    let mut chat = load_llm(model, &LoadOptions::default())?.chat(&RunOptions::default())?;
    chat.messages.push(Message::system("You are a helpful assistant. Answer briefly."));
    chat.options.max_tokens = Some(40);
    let sampling = &mut chat.options.sampling;
    (sampling.seed, sampling.temperature, sampling.top_k, sampling.top_p) = (Some(SEED), 0.7, 40, 0.95);
    for line in io::stdin().lines() {
        println!("{}", chat.send(line?)?.finish()?.text);
    }
    Ok(())
}
