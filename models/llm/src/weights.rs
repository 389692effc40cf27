//! Reading a model's tensors from either format.

use std::cell::RefCell;
use std::rc::Rc;

use ggml_common::{Error, Result};
use ggml_nn::{Linear, RmsNorm};
use ggml_rs::{Device, HostTensor, Loader, Role, Weight};

use crate::config::{Checked, Config, Settings};
use crate::naming::Naming;
use crate::recipe::{Recipe, map};

/// What transformers calls a layer or a tensor, and what llama.cpp does.
pub(crate) type Name<'n> = [&'n str; 2];

/// What a dry run of loading finds.
#[derive(Default)]
pub(crate) struct Listing {
    pub recipes: Vec<Recipe>,
    /// The starts of the names of tensors that a checkpoint may have, and the model does not need.
    pub optional: Vec<String>,
}

/// The tensors under one prefix.
#[derive(Clone)]
pub(crate) struct Weights<'a> {
    pub loader: Loader<'a>,
    pub config: &'a Config,
    pub naming: &'a Naming,
    prefix: [String; 2],
    /// If set, this is a dry run: tensors are listed here, and a single zero stands in for each.
    listing: Option<&'a RefCell<Listing>>,
}

impl<'a> Weights<'a> {
    pub(crate) fn new(loader: &Loader<'a>, config: &'a Config, naming: &'a Naming) -> Self {
        Self { loader: loader.clone(), config, naming, prefix: Default::default(), listing: None }
    }

    pub(crate) fn listed_in(self, listing: &'a RefCell<Listing>) -> Self {
        Self { listing: Some(listing), ..self }
    }

    pub(crate) fn on(&self, device: &Device) -> Self {
        Self { loader: self.loader.on(device), ..self.clone() }
    }

    /// Those of the model without its head.
    pub(crate) fn body(&self) -> Self {
        Self { prefix: [self.naming.prefix.into(), String::new()], ..self.clone() }
    }

    pub(crate) fn layer(&self, index: usize) -> Self {
        Self { prefix: [format!("{}layers.{index}.", self.naming.prefix), format!("blk.{index}.")], ..self.clone() }
    }

    pub(crate) fn device(&self) -> &Device {
        self.loader.device()
    }

    pub(crate) fn is_gguf(&self) -> bool {
        self.loader.checkpoint().is_gguf()
    }

    /// Reads settings that only the family's block needs.
    pub(crate) fn settings<T>(&self, read: impl FnOnce(&Settings) -> Checked<T>) -> Result<T> {
        read(&self.config.settings).map_err(|problem| Error::model(self.loader.checkpoint().path(), problem))
    }

    /// The full name in this checkpoint.
    pub(crate) fn stored_name(&self, name: Name) -> String {
        let format = usize::from(self.is_gguf());
        format!("{}{}", self.prefix[format], name[format])
    }

    pub(crate) fn stored(&self, name: Name) -> Option<&ggml_rs::TensorInfo> {
        self.loader.checkpoint().tensor(&self.stored_name(name))
    }

    /// Lets the checkpoint have tensors whose names start so, without reading them.
    pub(crate) fn pass_over(&self, start: Name) {
        self.listing.inspect(|listing| listing.borrow_mut().optional.push(self.stored_name(start)));
    }

    /// One tensor that both formats store alike.
    pub(crate) fn recipe(&self, name: Name, role: Role, shape: &[usize]) -> Recipe {
        let result = (format!("{}{}", self.prefix[1], name[1]), shape.to_vec());
        let sources = vec![(self.stored_name(name), shape.to_vec())];
        Recipe { sources, results: vec![result], axis: 0, role, arrange: None }
    }

    /// The `weight` of a linear layer.
    pub(crate) fn matrix(&self, layer: Name, shape: [usize; 2]) -> Recipe {
        self.recipe(part(layer, "weight").each_ref().map(String::as_str), Role::Matrix, &shape)
    }

    /// The same, where `arrange` must first give safetensors the GGUF's layout.
    pub(crate) fn arranged(
        &self,
        recipe: Recipe,
        arrange: impl Fn(HostTensor) -> ggml_rs::Result<HostTensor> + 'static,
    ) -> Recipe {
        if self.is_gguf() { recipe } else { Recipe { arrange: Some(Rc::new(arrange)), ..recipe } }
    }

    /// The results of `parts` from the one tensor `whole`, which has them side by side along `axis`.
    pub(crate) fn joined(&self, whole: Name, axis: usize, parts: &[Recipe]) -> Recipe {
        let results: Vec<_> = parts.iter().flat_map(|part| part.results.clone()).collect();
        let mut shape = results[0].1.clone();
        shape[axis] = results.iter().map(|(_, shape)| shape[axis]).sum();
        Recipe { sources: vec![(self.stored_name(whole), shape)], results, axis, role: parts[0].role, arrange: None }
    }

    /// The results of all of `recipes`, in order.
    pub(crate) fn take(&self, recipes: impl IntoIterator<Item = Recipe>) -> Result<Vec<HostTensor>> {
        let mut tensors = Vec::new();
        for recipe in recipes {
            let Some(listing) = self.listing else {
                tensors.extend(recipe.make(&self.loader)?);
                continue;
            };
            for (name, shape) in &recipe.results {
                tensors.push(HostTensor::from_f32(name, vec![1; shape.len()], &[0.0])?);
            }
            listing.borrow_mut().recipes.push(recipe);
        }
        Ok(tensors)
    }

    pub(crate) fn take_one(&self, recipe: Recipe) -> Result<HostTensor> {
        Ok(self.take([recipe])?.swap_remove(0))
    }

    pub(crate) fn upload(&self, recipe: Recipe) -> Result<Weight> {
        Ok(Weight::new(self.device(), self.take_one(recipe)?)?)
    }

    /// A tensor that stays F32, by its whole name.
    pub(crate) fn weight(&self, name: Name, shape: &[usize]) -> Result<Weight> {
        self.upload(self.recipe(name, Role::Weight, shape))
    }

    pub(crate) fn norm(&self, layer: Name, width: usize) -> Result<RmsNorm> {
        let mut gain = self.vector(layer, "weight", width);
        if self.config.settings.architecture.gains_less_one {
            gain = self.arranged(gain, |less_one| map(less_one, |gain| gain + 1.0));
        }
        Ok(RmsNorm::new(self.upload(gain)?, self.config.eps))
    }

    /// Loads linear layers that share an input as one. Each is given by its name and its number of outputs.
    pub(crate) fn linear(&self, layers: &[(Name, usize)], inputs: usize, bias: bool) -> Result<Linear> {
        self.linear_as(Role::Matrix, layers, inputs, bias)
    }

    /// With [`Role::Weight`], it is never quantised.
    pub(crate) fn linear_as(&self, role: Role, layers: &[(Name, usize)], inputs: usize, bias: bool) -> Result<Linear> {
        let read = |&(layer, outputs)| {
            let weight = self.take_one(Recipe { role, ..self.matrix(layer, [outputs, inputs]) })?;
            Ok((weight, bias.then(|| self.take_one(self.vector(layer, "bias", outputs))).transpose()?))
        };
        let layers = layers.iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(Linear::fused(self.device(), layers.into_iter().map(Ok))?)
    }

    /// Loads the matrices of `recipes`, which share an input, as one linear layer.
    pub(crate) fn fused(&self, recipes: impl IntoIterator<Item = Recipe>) -> Result<Linear> {
        Ok(Linear::fused(self.device(), self.take(recipes)?.into_iter().map(|weight| Ok((weight, None))))?)
    }

    fn vector(&self, layer: Name, kind: &str, width: usize) -> Recipe {
        self.recipe(part(layer, kind).each_ref().map(String::as_str), Role::Weight, &[width])
    }
}

/// The names of a layer's `weight` or `bias`.
fn part(layer: Name, kind: &str) -> [String; 2] {
    layer.map(|layer| format!("{layer}.{kind}"))
}
