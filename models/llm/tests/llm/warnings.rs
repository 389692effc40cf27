//! What loading warns of.

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};

use ggml_llm::{DType, Llm, convert};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::{folder, options};

struct Warnings(Sender<String>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event) {
        event.record(&mut |_: &Field, value: &dyn Debug| self.0.send(format!("{value:?}")).unwrap());
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_vision_tower_is_said_to_be_left_out() {
    for (model, count) in [("qwen35", 1), ("gemma3", 1), ("gemma4", 1), ("ministral3", 1), ("gemma4-moe", 0)] {
        let (sender, warnings) = channel();
        tracing::subscriber::with_default(Warnings(sender), || Llm::load(folder(model), &options(None))).unwrap();
        assert_eq!(warnings.try_iter().filter(|text| text.contains("only its text model")).count(), count, "{model}");
    }
}

#[test]
fn quantising_a_quantised_file_warns_once() {
    let folder = folder("llama");
    let [float, q8] = ["model.safetensors", "q8.gguf"].map(|name| folder.path().join(name));
    convert(&float, &q8, &options(DType::Q8_0)).unwrap();
    let cases =
        [(&q8, Some(DType::Q4_0), 1), (&q8, None, 0), (&q8, Some(DType::F16), 0), (&float, Some(DType::Q4_0), 0)];
    for (path, dtype, count) in cases {
        let (sender, warnings) = channel();
        tracing::subscriber::with_default(Warnings(sender), || Llm::load(path, &options(dtype))).unwrap();
        assert_eq!(warnings.try_iter().filter(|text| text.contains("already quantised")).count(), count, "{dtype:?}");
    }
}
