//! The model's sizes. Published files may have no settings, so all that shapes can tell comes from shapes.

use std::path::Path;

use ggml_common::{Error, Result};
use ggml_files::read_json;
use ggml_nn::Heads;
use ggml_rs::Checkpoint;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::frame::{CODEBOOKS, MAX_DELAY, STREAMS, delay_of};
use crate::layout::Layout;
use crate::options::{CallOptions, Generation};

const MAX_CONTEXT: usize = 1 << 16;

/// The keys of the `moshi` package's `config.json` that matter here.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct Settings {
    pub(crate) moshi_name: Option<String>,
    pub(crate) mimi_name: Option<String>,
    pub(crate) tokenizer_name: Option<String>,
    model_type: Option<String>,
    num_heads: Option<usize>,
    depformer_num_heads: Option<usize>,
    context: Option<usize>,
    max_period: Option<f32>,
    delays: Option<Vec<usize>>,
    depformer_pos_emb: Option<String>,
    conditioners: Option<std::collections::BTreeMap<String, IgnoredAny>>,
    pub(crate) lm_gen_config: Option<Generation>,
}

impl Settings {
    /// The defaults, if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        if path.exists() { read_json(path) } else { Ok(Self::default()) }
    }
}

/// The sizes of one transformer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stack {
    pub(crate) layers: usize,
    pub(crate) width: usize,
    pub(crate) heads: Heads,
    pub(crate) hidden: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Config {
    pub(crate) temporal: Stack,
    pub(crate) depth: Stack,
    /// The text tokens that can be drawn. The next id is the start token, and likewise for codes.
    pub(crate) text_tokens: usize,
    pub(crate) codes: usize,
    /// The frames that a step sees, its own included.
    pub(crate) context: usize,
    pub(crate) rope_base: f32,
    /// The frames by which all codebooks but the first lag.
    pub(crate) delay: usize,
    pub(crate) is_personaplex: bool,
    pub(crate) generation: Generation,
}

impl Config {
    pub(crate) fn read(checkpoint: &Checkpoint, layout: Layout, settings: &Settings) -> Result<Self> {
        Self::infer(checkpoint, layout, settings).map_err(|problem| Error::model(checkpoint.path(), problem))
    }

    fn infer(checkpoint: &Checkpoint, layout: Layout, settings: &Settings) -> Result<Self, String> {
        let has = |name: &str| checkpoint.tensor(name).is_some();
        let count = |name: &dyn Fn(usize) -> String| (0..).take_while(|&index| has(&name(index))).count();
        let shape = |name: &str| match checkpoint.tensor(name).map(|info| &info.shape[..]) {
            Some(&[rows, columns]) if rows > 0 && columns > 0 => Ok([rows, columns]),
            Some(other) => Err(format!("tensor `{name}` has shape {other:?}, but must be a matrix")),
            None => Err(format!("tensor `{name}` is missing")),
        };
        let stack = |down: &dyn Fn(usize) -> String, heads: Option<usize>, usual_size: usize, key: &str| {
            let [width, hidden] = shape(&down(0))?;
            match heads.unwrap_or(width / usual_size) {
                heads @ 1.. if heads <= width && width.is_multiple_of(2 * heads) => {
                    Ok(Stack { layers: count(down), width, heads: Heads::dividing(width, heads), hidden })
                }
                heads => Err(format!("a width of {width} cannot have {heads} heads: set `{key}` in config.json")),
            }
        };

        let kind = settings.model_type.as_deref().unwrap_or("moshi");
        if !["moshi", "personaplex"].contains(&kind) {
            return Err(format!("config.json has the model type {kind:?}; only moshi and personaplex are supported"));
        }
        if settings.conditioners.as_ref().is_some_and(|all| !all.is_empty())
            || settings.depformer_pos_emb.as_ref().is_some_and(|kind| kind != "none")
        {
            return Err("config.json asks for conditioners or for positions in the depformer, which Moshi lacks".into());
        }
        let (heard, steps) = (count(&|at| format!("emb.{at}.weight")), count(&|step| layout.head(step)));
        if heard != 2 * CODEBOOKS || ![CODEBOOKS, 2 * CODEBOOKS].contains(&steps) {
            return Err(format!(
                "it hears {heard} codebooks and predicts {steps}; Moshi hears 16 and predicts 8 or 16"
            ));
        }
        let is_personaplex = kind == "personaplex" || steps > CODEBOOKS;
        let (context, rope_base) = (settings.context.unwrap_or(3000), settings.max_period.unwrap_or(10_000.0));
        if !(2..=MAX_CONTEXT).contains(&context) {
            return Err(format!("config.json has a context of {context}; it must be from 2 to {MAX_CONTEXT}"));
        }
        if !(rope_base.is_finite() && rope_base > 0.0) {
            return Err(format!("config.json has a max_period of {rope_base}; it must be positive"));
        }
        let generation = settings.lm_gen_config.unwrap_or_default();
        let sampling = CallOptions::default().for_model(&generation);
        sampling.check().map_err(|error| format!("in config.json's lm_gen_config, {error}"))?;
        let temporal = |layer| format!("transformer.layers.{layer}.gating.linear_out.weight");
        let depth = |layer| format!("{}.linear_out.weight", layout.gating(0, layer));
        Ok(Self {
            temporal: stack(&temporal, settings.num_heads, 128, "num_heads")?,
            depth: stack(&depth, settings.depformer_num_heads, 64, "depformer_num_heads")?,
            text_tokens: shape("text_linear.weight")?[0],
            codes: shape(&layout.head(0))?[0],
            // PersonaPlex's own ring hides its oldest key.
            context: context - usize::from(is_personaplex),
            rope_base,
            delay: settings.delays.as_deref().map_or(Ok(1), acoustic_delay)?,
            is_personaplex,
            generation,
        })
    }

    /// The token that stands in a stream before its first frame.
    pub(crate) fn start_token(&self, stream: usize) -> u32 {
        (if stream == 0 { self.text_tokens } else { self.codes }) as u32
    }
}

fn acoustic_delay(delays: &[usize]) -> Result<usize, String> {
    let fits = |&delay: &usize| (0..STREAMS).map(|stream| delay_of(stream, delay)).eq(delays.iter().copied());
    (0..=MAX_DELAY).find(fits).ok_or_else(|| {
        format!("config.json's delays must be 0 for text and first codebooks, and else all one of 0 to {MAX_DELAY}")
    })
}
