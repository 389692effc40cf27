//! The flags of `run`.

use std::path::PathBuf;

use anyhow::Result;
use ggml_models::llm::{ReplyOptions, SamplingOptions};

use super::demands::DemandArgs;
use crate::model::{CacheArgs, ModelArgs};

const SAMPLING: &str = "Sampling";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    #[command(flatten)]
    pub model: ModelArgs,
    #[command(flatten)]
    pub cache: CacheArgs,
    /// Answer this once. Text piped to stdin goes before it
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Answer this file's text once, or stdin's for `-`. It goes after piped text and before --prompt
    #[arg(short = 'f', long, value_name = "FILE")]
    pub prompt_file: Option<PathBuf>,
    /// Neither read nor save the history of what is typed in a chat
    #[arg(long)]
    pub no_history: bool,
    /// Instructions that open the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Continue the text as it is, with no chat template
    #[arg(long, conflicts_with = "system")]
    pub raw: bool,
    /// Print each reply as one line of JSON
    #[arg(long)]
    pub json: bool,
    /// At the end, print a table of time by op on stderr
    #[arg(long)]
    pub profile: bool,
    /// The most tokens in a reply [default: until the model stops or the context is full]
    #[arg(long, value_name = "TOKENS")]
    pub max_tokens: Option<usize>,
    /// The most tokens in the conversation, which sizes the cache [default: 4096, or the model's own if less]
    #[arg(long, value_name = "TOKENS")]
    pub context: Option<usize>,
    /// End a reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,

    /// 0 always takes the likeliest token [default: the model's, or 0.7]
    #[arg(short, long, help_heading = SAMPLING)]
    temperature: Option<f32>,
    /// Draw among this many of the likeliest tokens; 0 is all [default: the model's, or 40]
    #[arg(long, help_heading = SAMPLING)]
    top_k: Option<usize>,
    /// Draw among the likeliest tokens that add up to this probability [default: the model's, or 0.95]
    #[arg(long, help_heading = SAMPLING)]
    top_p: Option<f32>,
    /// Drop tokens less likely than this times the likeliest [default: the model's, or 0]
    #[arg(long, help_heading = SAMPLING)]
    min_p: Option<f32>,
    /// Above 1, makes tokens of the prompt and the reply less likely [default: the model's, or 1]
    #[arg(long, help_heading = SAMPLING)]
    repetition_penalty: Option<f32>,
    /// Lowers a token's logit for each time that it is in the reply
    #[arg(long, default_value_t = 0.0, help_heading = SAMPLING)]
    frequency_penalty: f32,
    /// Lowers a token's logit if it is in the reply
    #[arg(long, default_value_t = 0.0, help_heading = SAMPLING)]
    presence_penalty: f32,
    /// Repeat a result [default: a new one each time]
    #[arg(long, help_heading = SAMPLING)]
    seed: Option<u64>,
    /// Add each token's log-probability to the JSON, with this many of the likeliest tokens
    #[arg(long, value_name = "COUNT", requires = "json", help_heading = SAMPLING)]
    pub logprobs: Option<usize>,
    /// Add to a token's logit, as in 198=-5; -inf rules it out. May be repeated
    #[arg(long, value_name = "ID=BIAS", value_parser = bias, help_heading = SAMPLING)]
    logit_bias: Vec<(u32, f32)>,

    #[command(flatten)]
    pub demands: DemandArgs,
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let pair = text.split_once('=').and_then(|(id, bias)| id.parse().ok().zip(bias.parse::<f32>().ok()));
    pair.filter(|(_, bias)| *bias < f32::INFINITY).ok_or("it must be a token's id, `=` and a number")
}

impl Args {
    pub fn reply_options(&self, model: &SamplingOptions) -> Result<ReplyOptions> {
        let mut options = ReplyOptions::default().max_tokens(self.max_tokens);
        options.stop_strings.clone_from(&self.stop);
        options.logit_bias.extend(self.logit_bias.iter().copied());
        let sampling = &mut options.sampling;
        *sampling = model.or(&SamplingOptions::new(0.7, 40, 0.95));
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repetition_penalty = self.repetition_penalty.unwrap_or(sampling.repetition_penalty);
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.seed = self.seed;
        sampling.logprobs = self.logprobs;
        sampling.validate()?;
        Ok(options)
    }
}
