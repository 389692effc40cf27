//! Each stage against onnxruntime on the published graph: with tiny seeded weights, and with the real ones.
//!
//! A stage is given onnxruntime's own inputs, as the generator magnifies a rounding of the pitch into another waveform.

use std::collections::{BTreeMap, BTreeSet};
use std::f32::consts::TAU;
use std::path::{Path, PathBuf};

use ggml_common::LoadOptions;
use ggml_rs::{Checkpoint, DType};
use ggml_speech::{Request, Tts};
use ggml_test_support::kokoro::Tiny;
use ggml_test_support::{device, fixture, read_json, rounds_operands, snr_db};

use crate::model::{BINS, FRAME_SAMPLES};
use crate::runner::Runner;
use crate::speaker::{align, whole_frames};
use crate::{Kokoro, symbols, voices};

/// The export divides its first samples by nearly nothing, which we do not.
const SKIPPED: usize = 10;

/// What `tests/oracles/kokoro_export.py` saves.
struct Case {
    file: Checkpoint,
    voice: &'static str,
}

impl Case {
    fn open(path: &Path, voice: &'static str) -> Self {
        Self { file: Checkpoint::open(path).unwrap(), voice }
    }

    fn tiny() -> Self {
        Self::open(&fixture("kokoro/case.safetensors"), "af_heart")
    }

    fn get(&self, stage: &str) -> Vec<f32> {
        self.file.read(stage).unwrap().to_f32().unwrap()
    }

    fn speak(&self, kokoro: &Kokoro) -> Vec<f32> {
        let mut request = Request::new(self.file.metadata()["phonemes"].as_str().unwrap());
        (request.voice, request.speed) = (Some(kokoro.voice(self.voice).unwrap()), Some(self.get("speed")[0]));
        kokoro.speak_phonemes(&request).unwrap().samples().unwrap()
    }

    /// A whole pass from our own stages, with the reference's whole frames, and the frames that we would have chosen.
    fn speak_in_its_frames(&self, kokoro: &Kokoro) -> (Vec<f32>, Vec<usize>) {
        let mut runner = Runner::new(kokoro);
        let ids: Vec<_> = self.get("ids").iter().map(|&id| id as u32).collect();
        let frames: Vec<_> = self.get("frames").iter().map(|&frames| frames as usize).collect();
        let voice = kokoro.voice(self.voice).unwrap();
        let (timbre, manner) = voices::styles(&voice, ids.len() - 2);
        let [context, text] = runner.encode(&ids).unwrap();
        let [features, durations] = runner.durations(&context, manner).unwrap();
        let [pitch, energy] = runner.prosody(&align(&features, &frames), manner).unwrap();
        let samples = runner.vocode([&align(&text, &frames), &pitch, &energy], timbre, || 0.0).unwrap();
        (samples.iter().map(|sample| sample.clamp(-1.0, 1.0)).collect(), whole_frames(&durations, self.get("speed")[0]))
    }

    /// A whole pass that lines up with the reference's. A GPU may round a duration the other way where the reference's
    /// is within 1% of a tie. That shifts all that follows, so the pass is then taken in the reference's frames.
    fn speak_aligned(&self, kokoro: &Kokoro) -> Vec<f32> {
        let spoken = self.speak(kokoro);
        let (aligned, frames) = self.speak_in_its_frames(kokoro);
        assert_eq!(spoken.len(), frames.iter().sum::<usize>() * FRAME_SAMPLES);
        let (durations, expected) = (self.get("durations"), self.get("frames"));
        let moved: Vec<_> = (0..frames.len()).filter(|&at| frames[at] as f32 != expected[at]).collect();
        for &at in &moved {
            let exact = durations[at] / self.get("speed")[0];
            let is_near_tie = (exact - frames[at] as f32).abs() < 0.5 + 0.01 * exact;
            assert!(rounds_operands() && is_near_tie, "id {at} has {} frames for a duration of {exact}", frames[at]);
        }
        if moved.is_empty() {
            assert!(snr_db(&aligned, &spoken) > 100.0);
            return spoken;
        }
        aligned
    }

    /// Holds each graph to `least_db`, and the source, whose phases are thousands of radians in F32, to 45 dB.
    fn compare_stages(&self, kokoro: &Kokoro, least_db: f64) {
        let (mut runner, mut results) = (Runner::new(kokoro), Vec::new());
        let ids: Vec<_> = self.get("ids").iter().map(|&id| id as u32).collect();
        let frames: Vec<_> = self.get("frames").iter().map(|&frames| frames as usize).collect();
        assert_eq!(whole_frames(&self.get("durations"), self.get("speed")[0]), frames);
        let voice = kokoro.voice(self.voice).unwrap();
        let (timbre, manner) = voices::styles(&voice, ids.len() - 2);
        let [features, text] = ["features", "text"].map(|stage| align(&self.get(stage), &frames));
        let [context, pitch, energy, latents, source, samples] =
            ["context", "pitch", "energy", "latents", "source", "samples"].map(|stage| self.get(stage));

        let mut compare = |stages: &[&'static str], ours: &[Vec<f32>]| {
            results.extend(stages.iter().zip(ours).map(|(&stage, ours)| (stage, snr_db(ours, &self.get(stage)))));
        };
        compare(&["context", "text"], &runner.encode(&ids).unwrap());
        compare(&["features", "durations"], &runner.durations(&context, manner).unwrap());
        compare(&["pitch", "energy"], &runner.prosody(&features, manner).unwrap());
        compare(&["latents"], &[runner.decode(&text, &pitch, &energy, timbre).unwrap()]);
        let ours = runner.generate(&latents, || &source, timbre).unwrap();
        results.push(("samples", snr_db(&ours[SKIPPED..], &samples[SKIPPED..])));
        let source_db = snr_db(&cartesian(&kokoro.model.source.spectrum(&pitch, || 0.0)), &cartesian(&source));

        println!("{}: {results:.1?}, source {source_db:.1}", self.voice);
        assert!(results.iter().all(|&(_, db)| db >= least_db) && source_db >= 45.0);
        assert_eq!(kokoro.device.fallbacks(), [""; 0]);
    }
}

/// Real and imaginary parts, which unlike phases are well defined in an empty bin.
fn cartesian(spectrum: &[f32]) -> Vec<f32> {
    let bins = spectrum.chunks(2 * BINS).flat_map(|row| row[..BINS].iter().zip(&row[BINS..]));
    bins.flat_map(|(magnitude, phase)| [magnitude * phase.cos(), magnitude * phase.sin()]).collect()
}

/// Magnitudes up to 6 kHz, in Hann windows of 25 ms.
fn spectrogram(samples: &[f32]) -> Vec<f32> {
    const WINDOW: usize = 600;
    let waves: Vec<_> = (0..WINDOW).map(|at| (TAU * at as f32 / WINDOW as f32).sin_cos()).collect();
    let magnitude = |window: &[f32], bin: usize| {
        let (mut real, mut imaginary) = (0.0f32, 0.0);
        for at in 0..WINDOW {
            let (sample, (sine, cosine)) = (window[at] * (1.0 - waves[at].1), waves[at * bin % WINDOW]);
            (real, imaginary) = (real + sample * cosine, imaginary + sample * sine);
        }
        real.hypot(imaginary)
    };
    samples.chunks_exact(WINDOW).flat_map(|window| (0..WINDOW / 4).map(move |bin| magnitude(window, bin))).collect()
}

fn load(path: &Path) -> Kokoro {
    Kokoro::load(path, &LoadOptions::default().on(device())).unwrap()
}

fn least_db(exact: f64) -> f64 {
    if rounds_operands() { 30.0 } else { exact }
}

#[test]
fn symbols_have_the_ids_of_the_published_tokenizer() {
    let mut published: BTreeMap<char, u32> = read_json(&fixture("kokoro/vocabulary.json"));
    published.remove(&'$');
    for symbol in ('!'..='\u{ffff}').filter(|symbol| !symbol.is_whitespace()) {
        let ids = symbols::ids(&symbol.to_string(), &mut BTreeSet::new());
        assert_eq!(ids.first(), published.get(&symbol), "{symbol:?}");
    }
}

#[test]
fn each_stage_matches_onnxruntime_from_both_kinds_of_file() {
    let (dir, tiny) = (tempfile::tempdir().unwrap(), Tiny::default());
    for path in [tiny.write_export(dir.path()), tiny.write_gguf(dir.path())] {
        Case::tiny().compare_stages(&load(&path), least_db(90.0));
    }
}

#[test]
fn graphs_that_are_kept_from_other_requests_change_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let kokoro = Kokoro { kept: Some(Default::default()), ..load(&Tiny::default().write_gguf(dir.path())) };
    let builds = [(); 2].map(|()| {
        let mut speech = kokoro.speak_phonemes(&Request::new("həlˈO")).unwrap();
        speech.samples().map(|_| speech.stats().plan_builds).unwrap()
    });
    assert_eq!(builds, [1, 0]);
    Case::tiny().compare_stages(&kokoro, least_db(90.0));
}

/// TTS.cpp's quantiser narrows matrices and kernels, and drops leading axes of size one.
#[test]
fn each_stage_stays_close_in_a_quantised_gguf() {
    let (dir, mut tiny) = (tempfile::tempdir().unwrap(), Tiny::default());
    for (name, tensor) in &mut tiny.tensors {
        let ones = tensor.shape().iter().take_while(|&&size| size == 1).count().min(tensor.shape().len() - 1);
        let is_kept =
            ["voice_tensors", "bias", "gamma", "beta", "alpha", "embd", "norm"].iter().any(|part| name.contains(part));
        let dtype = match name.contains("albert") || name.contains("lstm") {
            _ if is_kept => DType::F32,
            true if tensor.shape()[1].is_multiple_of(32) => DType::Q8_0,
            _ => DType::F16,
        };
        *tensor = tensor.clone().reshape(&tensor.shape()[ones..]).unwrap().convert(dtype, 1).unwrap();
    }
    assert!(tiny.tensors.values().any(|tensor| tensor.dtype() == DType::Q8_0));
    Case::tiny().compare_stages(&load(&tiny.write_gguf(dir.path())), 30.0);
}

/// Rounding decides the source's phase in empty bins, so both sides give the phase no weight.
#[test]
fn a_whole_pass_matches_onnxruntime() {
    let (dir, mut tiny, case) = (tempfile::tempdir().unwrap(), Tiny::default(), Case::tiny());
    for (stage, taps) in [(0, 12), (1, 1)] {
        let name = format!("decoder.generator.noise_blocks.{stage}.conv_weight");
        tiny.change(&name, |at, value| if at / taps % (2 * BINS) < BINS { value } else { 0.0 });
    }
    let samples = case.speak_aligned(&load(&tiny.write_export(dir.path())));
    let (ours, theirs) = (&samples[SKIPPED..], &case.get("samples_without_phase")[SKIPPED..]);
    // A GPU's rounding of the pitch moves the source's own phase.
    let (db, least_db) = if rounds_operands() {
        (snr_db(&spectrogram(ours), &spectrogram(theirs)), 10.0)
    } else {
        (snr_db(ours, theirs), 45.0)
    };
    println!("a whole pass has {db:.1} dB");
    assert!(db >= least_db);
}

#[test]
#[ignore = "needs GGML_KOKORO_CASES, which tests/oracles/make_kokoro_cases.py fills"]
fn real_weights_match_onnxruntime() {
    let cases =
        std::env::var_os("GGML_KOKORO_CASES").expect("GGML_KOKORO_CASES must name make_kokoro_cases.py's folder");
    let folder = PathBuf::from(cases);
    for (file, voice) in [("model.onnx", "af_heart"), ("kokoro.gguf", "bm_george")] {
        let (kokoro, case) =
            (load(&folder.join(file)), Case::open(&folder.join(format!("{voice}.safetensors")), voice));
        case.compare_stages(&kokoro, least_db(80.0));
        let (ours, theirs) = (case.speak_aligned(&kokoro), case.get("samples"));
        assert_eq!(ours.len(), theirs.len());
        let db = snr_db(&spectrogram(&ours), &spectrogram(&theirs));
        println!("{voice}: the spectrogram of a whole pass has {db:.1} dB");
        assert!(db >= if rounds_operands() { 10.0 } else { 18.0 });
    }
}
