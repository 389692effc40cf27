//! A speech model written outside this repository, which imports nothing of ours but `ggml_models`.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ggml_models::files::{Format, write_tensors};
use ggml_models::ggml_rs::{Checkpoint, HostTensor, Session};
use ggml_models::nn::Conv1d;
use ggml_models::{
    Device, LoadOptions, Request, Result, Speech, SpeechFamily, SpeechSource, SpeechStats, Tts, TtsInfo, TtsOptions,
    convert_tts, load_tts,
};

const FORMAT: Format = Format::new("toy", 1);

/// Says a chunk for each word: its digits, through one convolution.
#[derive(Clone)]
struct Toy {
    info: TtsInfo,
    conv: Arc<Conv1d>,
    device: Device,
}

struct Words(Toy, std::vec::IntoIter<Vec<f32>>);

#[derive(Debug)]
struct Family;

impl SpeechFamily for Family {
    fn name(&self) -> &str {
        "Toy"
    }

    fn recognizes(&self, path: &Path) -> bool {
        Checkpoint::open(path).is_ok_and(|file| FORMAT.is_of(&file))
    }

    fn load(&self, path: &Path, _: bool, options: &LoadOptions) -> Result<Box<dyn Tts>> {
        options.with_loader(&Checkpoint::open(path)?, |loader| {
            let conv = Arc::new(Conv1d::load(loader, [1, 1, 3], Conv1d::same(3, 1))?);
            Ok(Box::new(Toy { info: TtsInfo::new(self.name(), 8000), conv, device: loader.device().clone() }) as _)
        })
    }
}

impl Tts for Toy {
    fn info(&self) -> &TtsInfo {
        &self.info
    }

    fn speak(&self, request: &Request) -> Result<Speech> {
        request.check_for(&self.info)?;
        let digits = |word: &str| word.chars().filter_map(|c| c.to_digit(10)).map(|digit| digit as f32).collect();
        let words: Vec<_> = request.text.split(' ').map(digits).collect();
        Ok(Speech::new(Words(self.clone(), words.into_iter()), &self.info, Instant::now(), Vec::new()))
    }
}

impl SpeechSource for Words {
    fn next_chunk(&mut self, _: &mut SpeechStats, _: &mut Vec<String>) -> Result<Option<Vec<f32>>> {
        let Some(digits) = self.1.next() else { return Ok(None) };
        let conv = self.0.conv.clone();
        let mut session = Session::new(&self.0.device)?;
        let mut plan = session.plan(digits.len(), move |g, steps| {
            let (input, x) = g.input([steps, 1]);
            (input, conv.forward(x).output())
        })?;
        let out = plan.run(&mut session, digits.len(), |feed, &(input, _)| feed.set(input, &digits))?;
        Ok(Some(out.get(out.io.1)?.to_vec()))
    }
}

#[test]
fn a_family_of_ones_own_is_found_and_speaks() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("toy.gguf");
    let weight = HostTensor::from_f32("weight", [1, 1, 3], &[0.25, 0.125, 0.0])?;
    write_tensors(&path, &FORMAT.metadata([]), vec![weight, HostTensor::from_f32("bias", [1], &[-0.5])?])?;

    let mut options = TtsOptions::default();
    options.load.device = Some(Device::named("cpu")?);
    assert!(load_tts(&path, &options).is_err_and(|error| error.to_string().contains("a `toy` model")));

    options.families.push(Arc::new(Family));
    let chunks: Vec<_> = load_tts(&path, &options)?.speak(&Request::new("123 8"))?.collect::<Result<_>>()?;
    // A quarter of the digit before, an eighth of this one, less a half.
    assert_eq!(chunks, [&[-0.375, 0.0, 0.375][..], &[0.5]]);
    let converted = convert_tts(&path, folder.path().join("out.gguf"), &options);
    assert!(converted.is_err_and(|error| error.to_string().contains("Toy cannot be converted")));
    Ok(())
}
