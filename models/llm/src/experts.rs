//! Mixtures of experts: a router picks a few gated feed-forward layers for each token, and weighs what they give.

use ggml_common::Result;
use ggml_nn::Linear;
use ggml_rs::{Experts, Index, Role, Tensor};

use crate::block::Layer;
use crate::config::{Checked, Object, Settings};
use crate::recipe::Recipe;
use crate::weights::{Name, Weights};

/// The sizes of a layer's experts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub count: usize,
    /// How many each token goes through.
    pub used: usize,
    /// The width inside each.
    pub hidden: usize,
}

impl Sizes {
    /// `used` and `hidden` are the family's keys for those.
    pub(crate) fn translate(json: Object, settings: &mut Settings, [used, hidden]: [&str; 2]) -> Checked<()> {
        let count = if json.has("num_local_experts") { "num_local_experts" } else { "num_experts" };
        let keys = [(count, "expert_count"), (used, "expert_used_count"), (hidden, "expert_feed_forward_length")];
        json.copy_sizes(settings, &keys)
    }

    pub(crate) fn read(settings: &Settings) -> Checked<Self> {
        let count = settings.size("expert_count", 512)?;
        let used = settings.size("expert_used_count", count)?;
        Ok(Self { count, used, hidden: settings.size("expert_feed_forward_length", 1 << 20)? })
    }
}

/// The experts of each token, and their weights. Both are `[tokens, used]`.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'g> {
    pub experts: Index<'g>,
    pub weights: Tensor<'g>,
}

impl<'g> Choice<'g> {
    /// The weighted sum of the experts' `[tokens, used, width]` outputs.
    pub(crate) fn combine(self, outputs: Tensor<'g>) -> Tensor<'g> {
        (outputs * self.weights.unsqueeze(-1)).sum(1).merge_last()
    }

    /// Each chosen expert's row of `[experts, width]`, as `[tokens, used, width]`.
    pub(crate) fn rows_of(self, table: Tensor<'g>) -> Tensor<'g> {
        table.gather(self.experts).reshape([self.weights.dim(0), self.weights.dim(1), table.dim(-1)])
    }
}

#[derive(Debug)]
pub(crate) struct Router {
    scores: Linear,
    used: usize,
    /// Whether the weights of the chosen experts sum to one, and not those of all.
    normalises: bool,
}

impl Router {
    /// It is never quantised, as a small error changes the choice.
    pub(crate) fn load(layer: &Layer, name: &str, bias: bool) -> Result<Self> {
        let Sizes { count, used, .. } = layer.weights.settings(Sizes::read)?;
        let scores = layer.weights.linear_as(Role::Weight, &[([name, "ffn_gate_inp"], count)], layer.width, bias)?;
        let normalises = layer.weights.settings(|settings| settings.optional("expert_weights_norm"))?.unwrap_or(true);
        Ok(Self { scores, used, normalises })
    }

    pub(crate) fn choose<'g>(&self, x: Tensor<'g>) -> Choice<'g> {
        let scores = self.scores.forward(x);
        let (largest, experts) = if self.normalises { scores } else { scores.softmax() }.top_k(self.used);
        Choice { experts, weights: if self.normalises { largest.softmax() } else { largest } }
    }
}

#[derive(Debug)]
pub(crate) struct GatedExperts {
    pub gate: Experts,
    pub up: Experts,
    pub down: Experts,
}

impl GatedExperts {
    /// Safetensors have them under `scope`: as two stacks, or each expert by itself.
    pub(crate) fn load(layer: &Layer, scope: &str) -> Result<Self> {
        let weights = &layer.weights;
        let mut recipes = Self::recipes(layer, scope)?;
        let gate_up: Name = [&format!("{scope}.gate_up_proj"), "ffn_gate_up_exps.weight"];
        if weights.stored(gate_up).is_some() {
            return Self::upload(weights, [weights.joined(gate_up, 1, &recipes[..2]), recipes[2].clone()]);
        }
        for (recipe, part) in recipes.iter_mut().zip(["gate", "up", "down"]).filter(|_| !weights.is_gguf()) {
            let shape = &recipe.results[0].1;
            let name = |expert| weights.stored_name([&format!("{scope}.{expert}.{part}_proj.weight"), ""]);
            recipe.sources = (0..shape[0]).map(|expert| (name(expert), shape[1..].to_vec())).collect();
        }
        Self::upload(weights, recipes)
    }

    /// The gate, up and down, each as one stack.
    pub(crate) fn recipes(layer: &Layer, scope: &str) -> Result<[Recipe; 3]> {
        let Sizes { count, hidden, .. } = layer.weights.settings(Sizes::read)?;
        let (inward, outward) = ([count, hidden, layer.width], [count, layer.width, hidden]);
        Ok([("gate", inward), ("up", inward), ("down", outward)].map(|(part, shape)| {
            let name: Name = [&format!("{scope}.{part}_proj"), &format!("ffn_{part}_exps.weight")];
            layer.weights.recipe(name, Role::Experts, &shape)
        }))
    }

    pub(crate) fn upload(weights: &Weights, recipes: impl IntoIterator<Item = Recipe>) -> Result<Self> {
        let mut stacks = weights.take(recipes)?.into_iter();
        let mut next = || Experts::new(weights.device(), stacks.next().expect("the recipes give three stacks"));
        Ok(Self { gate: next()?, up: next()?, down: next()? })
    }

    /// `[tokens, width]` to two of `[tokens, used, hidden]`.
    pub(crate) fn gate_and_up<'g>(&self, x: Tensor<'g>, choice: Choice<'g>) -> [Tensor<'g>; 2] {
        [&self.gate, &self.up].map(|experts| x.linear_experts(experts, choice.experts))
    }
}
