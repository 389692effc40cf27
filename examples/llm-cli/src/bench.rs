//! `bench`: the speed of the model alone, without tokenising or sampling, as llama-bench measures it.

use std::io::{self, Write};
use std::num::NonZero;
use std::time::Instant;

use anyhow::Result;
use ggml_models::llm::Evaluator;

use crate::model::{CacheArgs, ModelArgs};

const PREFILL_TOKENS: usize = 512;
const DECODE_TOKENS: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Report the median of this many runs, after one to warm up
    #[arg(long, default_value = "5")]
    repeats: NonZero<usize>,
    /// The context that the cache is sized for
    #[arg(long, value_name = "TOKENS", default_value_t = 1024)]
    context: usize,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Print tables of time by op on stderr, which lowers the speeds a little
    #[arg(long)]
    profile: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let llm = args.model.load()?;
    let mut evaluator = llm.evaluator(&args.cache.run_options(args.context))?;
    let ids: Vec<u32> =
        (0..PREFILL_TOKENS).map(|index| ((100 + index * 37 % 1000) % llm.vocab_size()) as u32).collect();
    let mut time = |title, ids, piece| {
        ggml_terminal::profiled(args.profile, title, || tokens_per_second(&mut evaluator, ids, piece, args.repeats))
    };
    let prefill = time("prefill", &ids, PREFILL_TOKENS)?;
    let decode = time("decode", &ids[..DECODE_TOKENS], 1)?;

    let (device, threads) = (llm.device().name(), llm.device().threads());
    let report = if args.json {
        let speeds = serde_json::json!({
            "prefill_tokens_per_s": prefill,
            "decode_tokens_per_s": decode,
            "device": device,
            "threads": threads,
        });
        speeds.to_string()
    } else {
        format!("{device}, {threads} threads: prefill {prefill:.1} tokens/s, decode {decode:.1} tokens/s")
    };
    Ok(writeln!(io::stdout(), "{report}")?)
}

/// Feeds `ids` to an empty cache, `piece` at a time.
fn tokens_per_second(evaluator: &mut Evaluator, ids: &[u32], piece: usize, repeats: NonZero<usize>) -> Result<f64> {
    let mut time = || -> Result<f64> {
        evaluator.truncate(0);
        let started = Instant::now();
        ids.chunks(piece).try_for_each(|piece| evaluator.feed(piece).map(drop))?;
        Ok(started.elapsed().as_secs_f64())
    };
    time()?;
    let mut seconds = (0..repeats.get()).map(|_| time()).collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(ids.len() as f64 / seconds[seconds.len() / 2])
}
