//! Every model at a small size, behind one interface, with what its reference computes.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use ggml_models::bert::{self, BertBatch, EmbedOptions, Embedder, Reranker};
use ggml_models::llm::{Engine, Event, Llm, ReplyOptions, RunOptions};
use ggml_models::mimi::Mimi;
use ggml_models::moshi::{CallOptions, FRAME_SAMPLES, Moshi};
use ggml_models::piper::{Noise, Piper};
use ggml_models::whisper::{TranscribeOptions, Whisper};
use ggml_models::{Batch, DType, Device, LoadOptions, Request, Result, TtsOptions, load_tts};
use ggml_test_support::bert as tiny_bert;
use ggml_test_support::llm as tiny;
use ggml_test_support::{dia, fixture, mimi, moshi, piper, read_json, rounds_operands, seeded, snr_db, whisper};
use tempfile::TempDir;

/// One request's output, in pieces: samples, vectors, scores, or the log-probabilities of tokens.
pub type Stream = Box<dyn Iterator<Item = Result<Vec<f32>>> + Send>;

/// A loaded model. Each call starts the case's request in a session of its own, which does not borrow the model.
pub type Model = Box<dyn Fn() -> Result<Stream> + Send + Sync>;

type Load = Box<dyn Fn(&LoadOptions) -> Result<Model> + Sync>;

pub struct Case {
    pub name: &'static str,
    load: Load,
    expected: Vec<f32>,
    _files: TempDir,
}

impl Case {
    pub fn load(&self, device: &Device) -> Result<Model> {
        self.load_as(device, DType::F32)
    }

    pub fn load_as(&self, device: &Device, dtype: DType) -> Result<Model> {
        self.load_with(&LoadOptions::default().on(device.clone()).quantized(dtype))
    }

    pub fn load_with(&self, options: &LoadOptions) -> Result<Model> {
        (self.load)(options)
    }

    /// A wrong token, or a wrong step at a seam, costs far more than the margin.
    #[track_caller]
    pub fn assert_right(&self, output: &[f32]) -> f64 {
        let snr = snr_db(output, &self.expected);
        assert!(snr > if rounds_operands() { 45.0 } else { 80.0 }, "{} is at {snr:.1} dB", self.name);
        snr
    }
}

pub fn finish(stream: Stream) -> Result<Vec<f32>> {
    Ok(stream.collect::<Result<Vec<_>>>()?.concat())
}

pub fn run(model: &Model) -> Result<Vec<f32>> {
    finish(model()?)
}

/// One case for each model but Kokoro, whose waveform magnifies rounding: its own tests compare it stage by stage.
pub fn one_of_each() -> Vec<Case> {
    vec![dia(), piper(), llm("phi3"), mimi(), moshi(), embedder("mean", "BERT"), whisper()]
}

/// Those, and every other architecture.
pub fn all() -> Vec<Case> {
    let others = tiny::MODELS.into_iter().chain(tiny::FAMILIES).filter(|&name| name != "phi3");
    one_of_each().into_iter().chain(others.map(llm)).chain([embedder("cls", "BERT on [CLS]"), reranker()]).collect()
}

pub fn dia() -> Case {
    let files = tempfile::tempdir().unwrap();
    let dia::Case { dia, dac, expected, audio } = dia::Case::write("june-ends", files.path());
    let mut request = Request::new(&expected.prompt);
    (request.temperature, request.max_tokens) = (Some(0.0), Some(expected.settings.max_tokens));
    let load = move |load: &LoadOptions| -> Result<Model> {
        let mut options = TtsOptions::default();
        (options.load, options.dac) = (load.clone(), Some(dac.clone()));
        let (model, request) = (load_tts(&dia, &options)?, request.clone());
        Ok(Box::new(move || Ok(Box::new(model.speak(&request)?))))
    };
    Case { name: "Dia with DAC", load: Box::new(load), expected: audio, _files: files }
}

fn piper() -> Case {
    let files = tempfile::tempdir().unwrap();
    let (onnx, case) = (piper::write_voice(files.path()), read_json::<serde_json::Value>(&fixture("piper/quiet.json")));
    let ids: Arc<Vec<u32>> = Arc::new(serde_json::from_value(case["ids"].clone()).unwrap());
    let load = move |options: &LoadOptions| -> Result<Model> {
        let (voice, ids) = (Piper::load(&onnx, options)?, ids.clone());
        let (mut controls, number) = (voice.controls(), |key: &str| case[key].as_f64().unwrap() as f32);
        (controls.noise_scale, controls.noise_w) = (number("noise_scale"), number("noise_w"));
        controls.length_scale = number("length_scale");
        controls.noise = Noise::Given(seeded::uniform(1, "noise", 4099).iter().map(|value| value * 2.0).collect());
        Ok(Box::new(move || Ok(Box::new(voice.speak_ids(&ids, &controls)?))))
    };
    let bytes = fs::read(fixture("piper/quiet.f32")).unwrap();
    let expected = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    Case { name: "Piper", load: Box::new(load), expected, _files: files }
}

/// A clip goes through both halves. A GPU's rounding may flip a code, so there the reference's codes are decoded.
fn mimi() -> Case {
    const FRAMES: usize = 12;
    let files = tempfile::tempdir().unwrap();
    let case = Arc::new(mimi::Case::write("odd", files.path()));
    let (books, pieces) = (case.few, 4);
    let expected = case.audio(books)[..case.thinned(&case.clip[..pieces * FRAMES * 80]).len()].to_vec();
    let load = move |options: &LoadOptions| -> Result<Model> {
        let (mimi, case) = (Mimi::load(&case.transformers, options)?, case.clone());
        Ok(Box::new(move || {
            let (mut encoder, mut decoder, case) = (mimi.encoder(books)?, mimi.decoder(books)?, case.clone());
            let (known, samples) = (case.first_codes(books), FRAMES * mimi.hop());
            Ok(Box::new((0..pieces).map(move |at| {
                let codes = encoder.push(&case.clip[at * samples..][..samples])?;
                let codes = if rounds_operands() { &known[at * codes.len()..][..codes.len()] } else { &codes };
                Ok(case.thinned(&decoder.push(codes)?))
            })))
        }))
    };
    Case { name: "Mimi", load: Box::new(load), expected, _files: files }
}

fn moshi() -> Case {
    let (files, moshi::Spoken { heard, samples, .. }) = (tempfile::tempdir().unwrap(), moshi::spoken());
    let folder = files.path().to_owned();
    moshi::write_folder(moshi::Model::Moshi, &folder);
    let load = move |options: &LoadOptions| -> Result<Model> {
        let (model, heard) = (Moshi::load(&folder, &options.clone().into())?, heard.clone());
        Ok(Box::new(move || {
            let (mut call, frames) =
                (model.call(&CallOptions::greedy())?, heard.as_chunks::<FRAME_SAMPLES>().0.to_vec());
            Ok(Box::new(frames.into_iter().map(move |frame| Ok(call.push(&frame)?.samples))))
        }))
    };
    Case { name: "Moshi with Mimi", load: Box::new(load), expected: samples, _files: files }
}

fn embedder(model: &str, name: &'static str) -> Case {
    bert_case(model, name, |folder, options, expected| {
        let embedder = Embedder::load(folder, options)?;
        let request = embedder.request(&expected.texts, &EmbedOptions::default())?;
        Ok(Box::new(move || bert_stream(embedder.batch()?, &request)))
    })
}

fn reranker() -> Case {
    bert_case(tiny_bert::RERANKER, "A cross-encoder", |folder, options, expected| {
        let reranker = Reranker::load(folder, options)?;
        let request = reranker.request(&expected.query, &expected.texts)?;
        Ok(Box::new(move || bert_stream(reranker.batch()?, &request)))
    })
}

fn bert_case(
    model: &str,
    name: &'static str,
    load: fn(&Path, &LoadOptions, &tiny_bert::Expected) -> Result<Model>,
) -> Case {
    let (files, reference) = (tempfile::tempdir().unwrap(), tiny_bert::expected(model));
    let (folder, expected) = (files.path().to_owned(), reference.outputs.concat());
    tiny_bert::write_folder(model, &folder);
    Case { name, load: Box::new(move |options| load(&folder, options, &reference)), expected, _files: files }
}

fn bert_stream(mut batch: BertBatch, request: &bert::Request) -> Result<Stream> {
    batch.submit(request)?;
    let step = |batch: &mut BertBatch| match batch.step()?.pop() {
        Some(bert::Event::Finished(_, outputs)) => Ok(outputs.concat()),
        Some(bert::Event::Failed(_, error)) => Err(error),
        _ => Ok(Vec::new()),
    };
    Ok(Box::new(std::iter::from_fn(move || (!batch.is_idle()).then(|| step(&mut batch)))))
}

/// Words are timed, so that every graph runs.
fn whisper() -> Case {
    let (files, case) = (tempfile::tempdir().unwrap(), whisper::expected().cases.remove(0));
    let folder = files.path().to_owned();
    whisper::write_folder(&folder);
    let load = move |options: &LoadOptions| -> Result<Model> {
        let model = Whisper::load(&folder, options)?;
        Ok(Box::new(move || {
            let (mut recognizer, mut options) = (model.recognizer(), TranscribeOptions::default());
            (options.fallback, options.word_times) = (false, true);
            Ok(Box::new(std::iter::once_with(move || Ok(recognizer.recognize(&whisper::clip(), &options)?.logprobs))))
        }))
    };
    Case { name: "Whisper", load: Box::new(load), expected: case.logprobs, _files: files }
}

/// The request crosses LongRoPE's switch, in the models that have one.
pub fn llm(name: &'static str) -> Case {
    let cases = tiny::expected(name).greedy.into_iter().skip(1);
    let mut greedy = cases.min_by_key(|case| Reverse(case.first_tie.unwrap_or(usize::MAX))).unwrap();
    if let Some(tie) = greedy.first_tie.filter(|_| rounds_operands()) {
        // The two tokens are equally likely, and nothing after them is.
        greedy.ids.truncate(tie + 1);
        greedy.logprobs.truncate(tie + 1);
    }
    let (files, greedy) = (tempfile::tempdir().unwrap(), Arc::new(greedy));
    let (folder, expected) = (files.path().to_owned(), greedy.logprobs.clone());
    tiny::write_folder(name, &folder);
    let load = move |options: &LoadOptions| -> Result<Model> {
        let (llm, greedy) = (Llm::load(&folder, options)?, greedy.clone());
        Ok(Box::new(move || {
            let mut engine = llm.engine(&RunOptions::default().context(256))?;
            engine.submit(&greedy.prompt_ids.clone().into(), &like(&greedy))?;
            Ok(Box::new(std::iter::from_fn(move || (!engine.is_idle()).then(|| step(&mut engine)))))
        }))
    };
    Case { name, load: Box::new(load), expected, _files: files }
}

/// The options that reproduce `expected`.
pub fn like(expected: &tiny::Greedy) -> ReplyOptions {
    let mut options = ReplyOptions::greedy().max_tokens(expected.ids.len());
    (options.ignore_stop_ids, options.sampling.logprobs) = (true, Some(0));
    options
}

fn step(engine: &mut Engine) -> Result<Vec<f32>> {
    let mut logprobs = Vec::new();
    for event in engine.step()? {
        match event {
            Event::Finished(_, reply) => logprobs.extend(reply.logprobs.iter().map(|logprobs| logprobs.chosen)),
            Event::Failed(_, error) => return Err(error),
            _ => {}
        }
    }
    Ok(logprobs)
}
