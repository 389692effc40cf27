//! The model against transformers, on the cases of `tests/oracles/make_dia_case.py`.

use std::path::{Path, PathBuf};

use ggml_common::Error;
use ggml_rs::DType;
use ggml_speech::{Request, Speech, Tts, Voice};
use ggml_test_support::dia::Case;
use ggml_test_support::{device, least_audio_db, max_error, read_json, rounds_operands, snr_db};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

mod batching;
mod cloning;
mod converting;
mod defaults;
mod documents;
mod long_text;

fn case(name: &str) -> (TempDir, Case) {
    let folder = tempfile::tempdir().unwrap();
    let case = Case::write(name, folder.path());
    (folder, case)
}

/// `None` is the stored type, on a GPU too.
fn load(dia: &Path, dac: &Path, quantize: Option<DType>) -> Result<Dia> {
    let stored = Checkpoint::open(dia).is_ok_and(|file| is_all_f32(&file)).then_some(DType::F32);
    let options = LoadOptions::default().on(device()).quantized(quantize.or(stored));
    Dia::load(dia, Dac::load(dac, &options)?, &options)
}

fn greedy(case: &Case) -> Request {
    let mut request = Request::new(&case.expected.prompt);
    (request.temperature, request.max_tokens) = (Some(0.0), Some(case.expected.settings.max_tokens));
    request
}

fn codes(dia: &Dia, request: &Request) -> Vec<Vec<u32>> {
    let mut batch = dia.batch(&BatchOptions::new(1)).unwrap();
    batch.submit(request).unwrap();
    batch.draw_all().into_values().flatten().collect()
}

/// Our first step's logits for channel 0, with the text and without, and then transformers'.
fn first_logits(dia: &Dia, case: &Case) -> (Vec<f32>, Vec<f32>) {
    let text = text::ids(&case.expected.prompt);
    let capacity = Extent { streams: 1, audio: 1, text: text.len() };
    let mut runner = runner::Runner::new(&dia.model, capacity, dia.rules.cross_rope, false).unwrap();
    runner.prefill_slot(0, &text, &[]).unwrap();
    let logits = runner.step(&[runner::Lane { rows: &[1026; 9], position: 0, text_bytes: text.len() }]).unwrap();
    let (logits, expected) = (&logits[0], &case.expected.first_step_channel0_logits);
    (
        [&logits.conditional[..1028], &logits.blank[..1028]].concat(),
        [&expected["cond"][..], &expected["uncond"]].concat(),
    )
}

/// The same codes, first logits within 1e-3, and the waveform at 50 dB. A GPU is allowed its rounding.
#[track_caller]
fn assert_matches(dia: &Dia, case: &Case) -> Speech {
    assert_eq!(text::ids(&case.expected.prompt), case.expected.text_ids);
    let (logits, expected) = first_logits(dia, case);
    let error = max_error(&logits, &expected);
    assert!(error < if rounds_operands() { 5e-3 } else { 1e-3 }, "the first logits are off by {error}");
    assert_eq!(codes(dia, &greedy(case)), case.expected.codes);
    let mut speech = dia.speak(&greedy(case)).unwrap();
    let snr = snr_db(&speech.samples().unwrap(), &case.audio);
    assert!(snr > least_audio_db(), "{snr} dB");
    println!(
        "first logits within {error:.1e}, {} frames of equal codes, waveform at {snr:.1} dB",
        case.expected.codes.len()
    );
    speech
}

fn edit_config(case: &Case, edit: impl FnOnce(&mut Value)) {
    let path = case.dia.join("config.json");
    let mut config = read_json(&path);
    edit(&mut config);
    std::fs::write(path, config.to_string()).unwrap();
}

#[test]
fn june_matches_transformers_up_to_the_token_limit() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    assert_eq!(dia.rules(), Rules::of(Release::June));
    assert!(assert_matches(&dia, &case).warnings()[0].contains("limit of 48 tokens"));
}

#[test]
fn the_model_ends_the_audio_itself() {
    let (_folder, case) = case("june-ends");
    let speech = assert_matches(&load(&case.dia, &case.dac, None).unwrap(), &case);
    assert_eq!((speech.stats().steps, speech.warnings()), (12 + 15, &[][..]));
}

#[test]
fn a_long_run_builds_once_for_each_256_rows_and_never_grows() {
    let (_folder, case) = case("june-long");
    let stats = assert_matches(&load(&case.dia, &case.dac, None).unwrap(), &case).stats();
    assert_eq!((stats.steps, stats.plan_builds, stats.plan_growths), (279, 2, 0));
}

#[test]
fn memory_that_is_kept_from_other_requests_changes_nothing() {
    let (_folder, case) = case("june");
    let dia = Dia { kept: Some(Default::default()), ..load(&case.dia, &case.dac, None).unwrap() };
    let mut other = greedy(&case);
    other.text = "[S2] Something else, which is dropped halfway.".into();
    dia.speak(&other).unwrap().next().unwrap().unwrap();
    let mut speech = dia.speak(&greedy(&case)).unwrap();
    assert!(snr_db(&speech.samples().unwrap(), &case.audio) > least_audio_db());
    assert_eq!(speech.stats().plan_builds, 0);

    // Other rules need other graphs.
    let rules = Rules { cross_rope: !dia.rules.cross_rope, ..dia.rules };
    assert_eq!(codes(&dia, &greedy(&case)), case.expected.codes);
    assert_ne!(codes(&dia.with_rules(rules), &greedy(&case)), case.expected.codes);
}

#[test]
fn the_config_may_be_spelled_as_published() {
    let (_folder, case) = case("june");
    let saved = load(&case.dia, &case.dac, None).unwrap().model.config.clone();
    edit_config(&case, |config| {
        for id in ["bos_token_id", "eos_token_id", "pad_token_id"] {
            config[id] = config["decoder_config"][id].take();
        }
        for (stack, base) in [("encoder_config", 10_000), ("decoder_config", 500)] {
            (config[stack]["rope_parameters"], config[stack]["rope_theta"]) = (Value::Null, json!(base));
        }
    });
    let expected = Config { decoder: config::Stack { rope_base: 500.0, ..saved.decoder }, ..saved };
    assert_eq!(load(&case.dia, &case.dac, None).unwrap().model.config, expected);
}

#[test]
fn the_april_layouts_run_by_the_april_rules() {
    let (folder, case) = case("april");
    let (nari, gguf) = (folder.path().join("nari"), folder.path().join("dia.gguf"));
    case.write_nari(&nari);
    case.write_gguf(&gguf, DType::F32, DType::F32);
    for (model, codec) in [(&nari, &case.dac), (&gguf, &gguf)] {
        let dia = load(model, codec, None).unwrap();
        assert_eq!(dia.rules(), Rules::of(Release::April));
        assert_matches(&dia, &case);
    }
}

#[test]
fn the_rules_can_be_overridden() {
    let (_folder, case) = case("april");
    let as_june = load(&case.dia, &case.dac, None).unwrap();
    assert_ne!(codes(&as_june, &greedy(&case)), case.expected.codes);
    assert_matches(&as_june.with_rules(Rules::of(Release::April)), &case);
}

#[test]
fn rounded_weights_stay_close() {
    let (folder, case) = case("june");
    // Each bit is worth 6 dB, and some 20 rounded products lose up to 20 dB. Unrounded weights would pass the top.
    for (dtype, bits) in [(DType::F16, 12.0), (DType::Q8_0, 8.0), (DType::Q4_0, 4.0)] {
        let gguf = folder.path().join("dia.gguf");
        case.write_gguf(&gguf, dtype, DType::F32);
        let stored = load(&gguf, &gguf, None).unwrap().with_rules(Rules::of(Release::June));
        for dia in [stored, load(&case.dia, &case.dac, Some(dtype)).unwrap()] {
            let (logits, expected) = first_logits(&dia, &case);
            let snr = snr_db(&logits, &expected);
            assert!((6.0 * bits - 20.0..6.0 * bits).contains(&snr), "{dtype} gives {snr} dB");
            assert!(dtype != DType::F16 || codes(&dia, &greedy(&case)) == case.expected.codes);
        }
    }
}

#[test]
fn a_seed_fixes_the_draws() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let drawn = |seed| {
        let mut request = greedy(&case);
        (request.temperature, request.seed) = (None, seed);
        codes(&dia, &request)
    };
    assert_eq!(drawn(Some(1)), drawn(Some(1)));
    assert_ne!(drawn(Some(1)), drawn(Some(2)));
    assert_ne!(drawn(None), drawn(None));
}

#[test]
fn requests_are_held_to_the_model_s_limits() {
    let (_folder, case) = case("june");
    let dia = load(&case.dia, &case.dac, None).unwrap();
    let speak = |text: &str, max_tokens| {
        let mut request = greedy(&case);
        (request.text, request.max_tokens) = (text.into(), Some(max_tokens));
        dia.speak(&request).map_err(|error| error.to_string())
    };
    assert_eq!(speak("[S1] Hi", 16).unwrap_err(), "max-tokens is 16, but Dia needs at least 17 to give one frame");
    assert_eq!(speak(&format!("[S1]{}", "a".repeat(1023)), 17).unwrap().samples().unwrap().len(), 512);
    assert!(speak(&format!("[S1]{}", "é".repeat(512)), 17).unwrap().samples().unwrap().len() > 5 * 512);
    assert_eq!(speak("[S1] [S2]", 17).unwrap_err(), "the prompt has no words");
    assert!(speak("[S1] Hi", usize::MAX).unwrap().warnings()[0].ends_with("at most 3072"));
}

#[test]
fn a_config_that_does_not_fit_names_the_cause() {
    let (_folder, case) = case("june");
    let original: Value = read_json(&case.dia.join("config.json"));
    let edits = [
        ("/decoder_config/hidden_size", json!(128), "has shape [9252, 64], but [9252, 128] is expected"),
        ("/decoder_config/num_hidden_layers", json!(3), "`model.decoder.layers.2.pre_sa_norm.weight` is missing"),
        ("/decoder_config/num_key_value_heads", json!(4), "6 query heads and 4 key heads"),
        ("/decoder_config/head_dim", json!(u64::MAX), "`decoder_config.head_dim`"),
        ("/encoder_config/num_attention_heads", json!(0), "`encoder_config.num_attention_heads`"),
        ("/decoder_config/bos_token_id", json!(1028), "inside the vocabulary"),
        ("/delay_pattern", json!([0, 1]), "needs a codec with 2 codebooks of 1024, but this one has 9"),
        ("/delay_pattern", json!([0, u64::MAX]), "fit the decoder's positions"),
    ];
    for (key, value, cause) in edits {
        edit_config(&case, |config| {
            config.clone_from(&original);
            *config.pointer_mut(key).unwrap() = value;
        });
        let error = load(&case.dia, &case.dac, None).unwrap_err().to_string();
        assert!(error.contains(cause), "{key}: {error}");
    }
}

fn path_from(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}")).into()
}

#[test]
#[ignore = "needs GGML_DIA_CASE, a folder from tests/oracles/make_dia_case.py"]
fn generated_case_matches_transformers() {
    let case = Case::open(&path_from("GGML_DIA_CASE"));
    let release = if case.expected.settings.cross_attention_rope { Release::April } else { Release::June };
    let stats =
        assert_matches(&load(&case.dia, &case.dac, None).unwrap().with_rules(Rules::of(release)), &case).stats();
    assert!(stats.codec_bytes < 256 << 20 && stats.plan_growths == 0, "{stats:?}");
}

/// Random weights never end, and give steady noise; speech ends by itself, and has pauses.
#[test]
#[ignore = "needs Dia's published weights in GGML_DIA_MODEL and the codec's in GGML_DAC_MODEL"]
fn real_weights_speak_and_stop() {
    let options = LoadOptions::default();
    let dac = Dac::load(path_from("GGML_DAC_MODEL"), &options).unwrap();
    let dia = Dia::load(path_from("GGML_DIA_MODEL"), dac, &options).unwrap();
    let mut request = Request::new(
        "[S1] Good morning, did you sleep well last night? [S2] Not really, the neighbours were moving furniture. \
         [S1] Oh no. Let me make you some coffee.",
    );
    (request.seed, request.max_tokens) = (Some(1), Some(2000));
    let mut speech = dia.speak(&request).unwrap();
    let audio = speech.samples().unwrap();
    assert_eq!(speech.warnings(), [""; 0], "the model did not end by itself");
    let seconds = speech.stats().audio.as_secs_f32();
    assert!((4.0..20.0).contains(&seconds), "{seconds} s for 25 words");

    let mut levels: Vec<f32> =
        audio.chunks_exact(882).map(|part| part.iter().map(|x| x * x).sum::<f32>() / 882.0).collect();
    levels.sort_by(f32::total_cmp);
    let (quiet, loud) = (levels[levels.len() / 20].sqrt(), levels[levels.len() * 19 / 20].sqrt());
    assert!(loud > 0.02 && loud > 10.0 * quiet, "levels from {quiet} to {loud} are not those of speech");
}
