//! Reading a model's tensors from either format.

use std::cell::RefCell;

use ggml_nn::{Linear, RmsNorm};
use ggml_rs::{Device, HostTensor, Loader, Result, Weight};

/// What transformers calls a layer or a tensor, and what llama.cpp does.
pub(crate) type Name<'n> = [&'n str; 2];

/// A tensor that a model reads.
pub(crate) struct Listed {
    /// Its name in this checkpoint.
    pub name: String,
    pub gguf_name: String,
    pub shape: Vec<usize>,
}

/// The tensors under one prefix.
pub(crate) struct Weights<'a> {
    pub loader: Loader<'a>,
    prefix: [String; 2],
    /// If set, this is a dry run: tensors are listed here, and a single zero stands in for each.
    listing: Option<&'a RefCell<Vec<Listed>>>,
}

impl<'a> Weights<'a> {
    pub(crate) fn new(loader: &Loader<'a>, listing: Option<&'a RefCell<Vec<Listed>>>) -> Self {
        Self { loader: loader.clone(), prefix: Default::default(), listing }
    }

    pub(crate) fn on(&self, device: &Device) -> Self {
        Self { loader: self.loader.on(device), prefix: self.prefix.clone(), listing: self.listing }
    }

    pub(crate) fn layer(self, index: usize) -> Self {
        Self { prefix: [format!("model.layers.{index}."), format!("blk.{index}.")], ..self }
    }

    /// Reads the `weight` or the `bias` of a layer.
    pub(crate) fn read(&self, layer: Name, kind: &str, shape: &[usize]) -> Result<HostTensor> {
        let [name, gguf_name] = [0, 1].map(|format| format!("{}{}.{kind}", self.prefix[format], layer[format]));
        let name = if self.loader.checkpoint().is_gguf() { gguf_name.clone() } else { name };
        let Some(listing) = self.listing else { return self.loader.read(&name, shape) };
        listing.borrow_mut().push(Listed { name: name.clone(), gguf_name, shape: shape.to_vec() });
        HostTensor::from_f32(name, vec![1; shape.len()], &[0.0])
    }

    pub(crate) fn norm(&self, name: Name, width: usize, eps: f32) -> Result<RmsNorm> {
        Ok(RmsNorm::new(Weight::new(self.loader.device(), self.read(name, "weight", &[width])?)?, eps))
    }

    /// Loads linear layers that share an input as one. Each is given by its name and its number of outputs.
    pub(crate) fn linear(&self, layers: &[(Name, usize)], inputs: usize, bias: bool) -> Result<Linear> {
        let read = |&(name, outputs)| {
            let weight = self.loader.convert(self.read(name, "weight", &[outputs, inputs])?)?;
            Ok((weight, bias.then(|| self.read(name, "bias", &[outputs])).transpose()?))
        };
        Linear::fused(self.loader.device(), layers.iter().map(read))
    }
}
