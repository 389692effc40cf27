//! A model's files, opened and checked against each other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use ggml_chat::Tokenizer;
use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, DType, Device, Role, Value};

use crate::arch;
use crate::config::{Config, Depth, Settings, json};
use crate::decoder::Decoder;
use crate::naming::Naming;
use crate::recipe::Recipe;
use crate::weights::{Listing, Weights};

pub(crate) struct Source {
    pub checkpoint: Checkpoint,
    pub config: Config,
    pub naming: Naming,
    pub tokenizer: Tokenizer,
    /// Every tensor that loading reads. A dry run of it lists them, so a family names each only once.
    pub recipes: Vec<Recipe>,
    roles: BTreeMap<String, Role>,
}

impl Source {
    /// Of the matrices, at most a tied pair is read.
    pub(crate) fn open(path: &Path, depth: Depth) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let (mut config, mut naming) = (read_config(&checkpoint, depth)?, Naming::of(&checkpoint));
        naming.resolve_tying(&checkpoint, &mut config.settings, depth)?;
        let listing = RefCell::<Listing>::default();
        Decoder::load(&Weights::new(&checkpoint.loader(&Device::cpu()?), &config, &naming).listed_in(&listing))?;
        let Listing { recipes, optional } = listing.into_inner();
        let roles =
            recipes.iter().flat_map(|recipe| recipe.sources.iter().map(|(name, _)| (name.clone(), recipe.role)));
        let roles: BTreeMap<_, _> = roles.collect();

        check_tensors(&checkpoint, &recipes)?;
        // Some files also hold a copy of a tied head, frequencies that follow from the config, or parts for other uses.
        let is_spare = |name: &str| {
            let is_optional = optional.iter().any(|start| name.starts_with(start));
            let is_rope = config.settings.divisors.contains_key(name) || name.ends_with(".rotary_emb.inv_freq");
            is_optional || is_rope || name == naming.head || naming.is_of_a_tower(name)
        };
        // A tensor too many means a feature that we lack.
        if let Some(info) = checkpoint.tensors().find(|info| !roles.contains_key(&info.name) && !is_spare(&info.name)) {
            let problem =
                format!("tensor `{}` is no part of this {} model", info.name, config.settings.architecture.name);
            return Err(Error::model(checkpoint.path(), problem));
        }
        let tokenizer = if checkpoint.is_gguf() {
            Tokenizer::from_gguf(&checkpoint)?
        } else {
            Tokenizer::from_folder(folder_of(&checkpoint))?
        };
        Ok(Self { checkpoint, config, naming, tokenizer, recipes, roles })
    }

    /// What loading does with the tensor of that name.
    pub(crate) fn role(&self, name: &str) -> Role {
        self.roles.get(name).copied().unwrap_or(Role::Unused)
    }

    pub(crate) fn is_quantized(&self) -> bool {
        self.checkpoint.tensors().any(|info| info.dtype.is_some_and(DType::is_quantized))
    }

    /// Says so if the model is one that also sees or hears.
    pub(crate) fn warn_of_towers(&self) {
        let is_tower = |name: &str| self.naming.is_of_a_tower(name) && !name.starts_with("mtp.");
        if self.checkpoint.tensors().any(|info| is_tower(&info.name)) {
            let path = self.checkpoint.path().display();
            tracing::warn!("{path} also has a vision or audio tower; only its text model is used");
        }
    }
}

/// From a GGUF's own metadata, or the `config.json` beside safetensors.
fn read_config(checkpoint: &Checkpoint, depth: Depth) -> Result<Config> {
    if checkpoint.is_gguf() {
        let name = checkpoint.metadata().get("general.architecture").and_then(Value::as_str);
        let architecture = name.ok_or("`general.architecture` is missing".into()).and_then(arch::named);
        let settings = architecture.and_then(|architecture| Settings::of_gguf(checkpoint, architecture, depth));
        return settings.and_then(Config::new).map_err(|problem| Error::model(checkpoint.path(), problem));
    }
    let path = folder_of(checkpoint).join("config.json");
    let settings = json::translate(&ggml_files::read_json(&path)?, arch::of_model_type);
    settings.and_then(Config::new).map_err(|problem| Error::model(&path, problem))
}

/// The folder that holds a checkpoint's other files.
fn folder_of(checkpoint: &Checkpoint) -> &Path {
    let path = checkpoint.path();
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

/// Holds the checkpoint's names and shapes to the config. Axes of size one do not count, as GGUF writers drop them.
fn check_tensors(checkpoint: &Checkpoint, recipes: &[Recipe]) -> Result<()> {
    let wrong = |problem| Err(Error::model(checkpoint.path(), problem));
    let long = |size: &&usize| **size != 1;
    for (name, shape) in recipes.iter().flat_map(|recipe| &recipe.sources) {
        match checkpoint.tensor(name) {
            None => return wrong(format!("tensor `{name}` is missing")),
            Some(info) if !info.shape.iter().filter(long).eq(shape.iter().filter(long)) => {
                return wrong(format!("tensor `{name}` has shape {:?}, but the config gives {shape:?}", info.shape));
            }
            // This fails at once, and names the type.
            Some(info) if info.dtype.is_none() => drop(checkpoint.read(name)?),
            Some(_) => {}
        }
    }
    Ok(())
}
