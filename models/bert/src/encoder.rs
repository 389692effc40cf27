//! A loaded BERT with its tokeniser, whatever its task.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ggml_chat::WordPiece;
use ggml_common::{Error, LoadOptions, Result, Spares};
use ggml_rs::{Device, Role};

use crate::batch::{Event, Queue};
use crate::model::Bert;
use crate::request::Request;
use crate::runner::Runner;
use crate::source::{Settings, Source, Task};

/// It never changes, and clones share it.
#[derive(Clone)]
pub(crate) struct Encoder(Arc<Shared>);

struct Shared {
    bert: Arc<Bert>,
    settings: Settings,
    tokenizer: WordPiece,
    device: Device,
    /// Making one takes longer than a short text does.
    runners: Spares<Runner>,
}

impl Encoder {
    pub(crate) fn load(path: &Path, task: Task, options: &LoadOptions) -> Result<Self> {
        let Source { checkpoint, names, settings, tokenizer, roles } = Source::open(path, task)?;
        options.with_loader(&checkpoint, |loader| {
            loader.check_room(|name| roles.get(name).copied().unwrap_or(Role::Unused))?;
            let bert = Arc::new(Bert::load(loader, &settings.config, names, task == Task::Rerank)?);
            let device = loader.device().clone();
            Ok(Self(Arc::new(Shared { bert, settings, tokenizer, device, runners: Spares::default() })))
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn tokenizer(&self) -> &WordPiece {
        &self.0.tokenizer
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(crate) fn runner(&self) -> Result<Runner> {
        Runner::new(self.0.bert.clone(), self.settings(), self.device())
    }

    /// Fails unless `request` was made for this model, as another's ids mean other words.
    pub(crate) fn check_own(&self, request: &Request) -> Result<()> {
        match Arc::ptr_eq(&self.0, &request.encoder.0) {
            true => Ok(()),
            false => Err(Error::Request("this request was made for another model".into())),
        }
    }

    /// The output of each of a request's sequences.
    pub(crate) fn run(&self, request: &Request) -> Result<Vec<Vec<f32>>> {
        self.check_own(request)?;
        let mut runner = self.0.runners.lend(|_| true, || self.runner())?;
        let mut queue = Queue::default();
        queue.push(request.clone());
        loop {
            match queue.step(&mut runner)?.pop() {
                Some(Event::Finished(_, outputs)) => return Ok(outputs),
                Some(Event::Failed(_, error)) => return Err(error),
                None => {}
            }
        }
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bert")
            .field("tokenizer", self.tokenizer())
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
