//! Which tensors a model has. A dry run of its loading lists them, so a family names each only once.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ggml_common::{Error, Result};
use ggml_rs::{Checkpoint, Device};

use crate::config::Config;
use crate::decoder::{Decoder, HEAD};
use crate::weights::{Listed, Weights};

/// Every tensor that loading would read.
pub(crate) fn tensors(checkpoint: &Checkpoint, config: &Config) -> Result<Vec<Listed>> {
    let listing = RefCell::default();
    Decoder::load(&Weights::new(&checkpoint.loader(&Device::cpu()?), Some(&listing)), config.clone())?;
    Ok(listing.into_inner())
}

/// Holds the checkpoint's names and shapes to the config. A tensor too many means a feature that we lack.
pub(crate) fn check(checkpoint: &Checkpoint, config: &Config) -> Result<()> {
    let wrong = |problem| Err(Error::model(checkpoint.path(), problem));
    let mut known: BTreeSet<String> = config.rope.divisors().iter().map(|(name, _)| (*name).to_owned()).collect();
    for Listed { name, shape, .. } in tensors(checkpoint, config)? {
        match checkpoint.tensor(&name) {
            None => return wrong(format!("tensor `{name}` is missing")),
            Some(info) if info.shape != shape => {
                return wrong(format!("tensor `{name}` has shape {:?}, but the config gives {shape:?}", info.shape));
            }
            // This fails at once, and names the type.
            Some(info) if info.dtype.is_none() => drop(checkpoint.read(&name)?),
            Some(_) => {}
        }
        known.insert(name);
    }
    // Some exports also hold a copy of a tied head, or frequencies that follow from the config.
    let redundant =
        |name: &str| name.strip_suffix(".weight") == Some(HEAD[0]) || name.ends_with(".rotary_emb.inv_freq");
    match checkpoint.tensors().find(|info| !known.contains(&info.name) && !redundant(&info.name)) {
        Some(info) => wrong(format!("tensor `{}` is no part of this {} model", info.name, config.architecture.name)),
        None => Ok(()),
    }
}
