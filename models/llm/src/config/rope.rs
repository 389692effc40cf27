//! Rotary positions, and the ways of stretching them.

use std::f64::consts::TAU;

use ggml_rs::{Device, HostTensor, Result, Rope, Weight, Yarn};

use super::{Checked, Object, Settings, require};

/// The names in a GGUF of lists with a divisor for each pair's frequency: the only one, or LongRoPE's two.
pub(crate) const DIVISORS: [&str; 3] = [FIXED, SHORT, LONG];
const FIXED: &str = "rope_freqs.weight";
const SHORT: &str = "rope_factors_short.weight";
const LONG: &str = "rope_factors_long.weight";

pub(crate) const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

#[derive(Clone, Debug)]
pub(crate) struct RopeConfig {
    /// It has no divisors yet, as those live on a device.
    plain: Rope,
    /// None, one list, or LongRoPE's short and long ones.
    divisors: Vec<Vec<f32>>,
    /// Under LongRoPE, every token of a sequence that is longer than this uses the long list, from the first one on.
    pub switch: Option<usize>,
}

impl RopeConfig {
    pub(super) fn read(settings: &Settings, head_size: usize) -> Checked<Self> {
        let mut rope = Rope::new(settings.optional("rope.freq_base")?.unwrap_or(1e4));
        rope.dims = settings.optional("rope.dimension_count")?;
        rope.gain = settings.optional("rope.scaling.attn_factor")?.unwrap_or(1.0);
        let factor = settings.optional("rope.scaling.factor")?.or(settings.optional("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        match settings.optional::<String>("rope.scaling.type")?.as_deref().unwrap_or("linear") {
            "none" => {}
            "linear" | "longrope" => rope.position_scale = f32::recip(factor),
            "yarn" => rope.yarn = Some(yarn(settings, factor)?),
            other => return Err(format!("RoPE scaling of type `{other}` is not supported")),
        }
        let (divisors, switch) = match DIVISORS.map(|name| settings.divisors.get(name).cloned()) {
            [fixed, None, None] => (Vec::from_iter(fixed), None),
            [None, Some(short), Some(long)] => (vec![short, long], Some(settings.required(ORIGINAL_CONTEXT)?)),
            _ => return Err(format!("expected either `{FIXED}`, or `{SHORT}` with `{LONG}`")),
        };
        Self { plain: rope, divisors, switch }.checked(settings, head_size)
    }

    /// That of the layers with a sliding window. If they have a base of their own, it is never stretched.
    pub(super) fn read_local(settings: &Settings, head_size: usize) -> Checked<Self> {
        let Some(base) = settings.optional("rope.freq_base_swa")? else { return Self::read(settings, head_size) };
        let mut plain = Rope::new(base);
        plain.dims = settings.optional("rope.dimension_count_swa")?;
        Self { plain, divisors: Vec::new(), switch: None }.checked(settings, head_size)
    }

    fn checked(mut self, settings: &Settings, head_size: usize) -> Checked<Self> {
        let Rope { base, dims, gain, position_scale, yarn, .. } = self.plain;
        let (dims, positive) = (dims.unwrap_or(head_size), |value: &f32| value.is_finite() && *value > 0.0);
        require!(positive(&base) && (yarn.is_none() || base > 1.0), "the RoPE base is {base}");
        require!(self.switch.is_none_or(|switch| switch > 1), "LongRoPE's original context must be at least 2");
        require!(positive(&gain), "the RoPE attention factor is {gain}");
        require!(dims.is_multiple_of(2) && (2..=head_size).contains(&dims), "RoPE cannot rotate {dims} of {head_size}");
        for divisors in &self.divisors {
            require!(divisors.len() == dims / 2, "RoPE has {} factors for {} pairs", divisors.len(), dims / 2);
        }
        let of_yarn = yarn.iter().flat_map(|y| [y.factor, y.beta_fast, y.beta_slow, y.attention_factor]);
        let mut factors = self.divisors.concat().into_iter().chain(of_yarn).chain([position_scale]);
        require!(factors.all(|factor| positive(&factor)), "RoPE's scaling factors must be positive and finite");
        if let Some(yarn) = self.plain.yarn.take() {
            let slowed = yarn.frequency_divisors(base, dims).map_err(|error| error.to_string())?;
            self.divisors.iter_mut().flat_map(|list| list.iter_mut().zip(&slowed)).for_each(|(own, more)| *own *= more);
            self.divisors.extend(self.divisors.is_empty().then_some(slowed));
            self.plain.gain *= yarn.attention_factor;
        }
        self.plain.pairing = settings.pairing;
        Ok(self)
    }

    /// The rotations of short sequences and of long ones, which differ only under LongRoPE.
    pub(crate) fn load(&self, device: &Device) -> Result<[Rope; 2]> {
        let rope = |divisors: Option<&Vec<f32>>| {
            let upload = |values: &Vec<f32>| Weight::new(device, HostTensor::from_f32(FIXED, [values.len()], values)?);
            let mut rope = self.plain.clone();
            rope.divisors = divisors.map(upload).transpose()?;
            Result::Ok(rope)
        };
        Ok([rope(self.divisors.first())?, rope(self.divisors.last())?])
    }
}

fn yarn(settings: &Settings, factor: f32) -> Checked<Yarn> {
    let key = if settings.optional::<usize>(ORIGINAL_CONTEXT)?.is_some() { ORIGINAL_CONTEXT } else { "context_length" };
    let mut yarn = Yarn::new(factor, settings.size(key, 1 << 30)?);
    yarn.beta_fast = settings.optional("rope.scaling.yarn_beta_fast")?.unwrap_or(yarn.beta_fast);
    yarn.beta_slow = settings.optional("rope.scaling.yarn_beta_slow")?.unwrap_or(yarn.beta_slow);
    yarn.truncate = settings.optional("rope.scaling.yarn_truncate")?.unwrap_or(true);
    yarn.attention_factor /= yarn_gain(factor, settings.optional("rope.scaling.yarn_log_multiplier")?.unwrap_or(0.0));
    yarn.attention_factor = settings.optional("rope.scaling.yarn_attn_factor")?.unwrap_or(yarn.attention_factor);
    Ok(yarn)
}

fn yarn_gain(factor: f32, multiplier: f32) -> f32 {
    1.0 + 0.1 * multiplier * factor.max(1.0).ln()
}

/// Adds the RoPE of `config.json` to settings that have the head's size.
pub(super) fn translate(json: Object, settings: &mut Settings) -> Checked<()> {
    // Gemma's parameters are by kind of layer, and its `rope_scaling` is for full attention only.
    let parameters = json.at("rope_parameters")?;
    let (local, global) = (parameters.at("sliding_attention")?, parameters.at("full_attention")?);
    local.require_one_of("rope_type", &["default"])?;
    settings.set("rope.freq_base_swa", local.optional::<f32>("rope_theta")?.or(json.optional("rope_local_base_freq")?));
    let parameters = if parameters.has("full_attention") { global } else { parameters };
    let rope = if json.has("rope_scaling") { json.at("rope_scaling")? } else { parameters };
    let any = |key| Checked::Ok(rope.optional::<f64>(key)?.or(parameters.optional(key)?).or(json.optional(key)?));

    let (base, share) = (any("rope_theta")?.unwrap_or(1e4), any("partial_rotary_factor")?.unwrap_or(1.0));
    let kind = rope.optional::<String>("rope_type")?.or(rope.optional("type")?);
    require!(kind.is_some() || !rope.has("factor"), "RoPE has a `factor` but no `rope_type`");
    let (kind, name) = (kind.as_deref().unwrap_or("default"), settings.architecture.name);
    let is_partial = share != 1.0 && kind != "proportional";
    require!(!is_partial || settings.architecture.partial_rope, "`partial_rotary_factor` is not supported for {name}");
    let head_size = settings.size("attention.key_length", 1 << 10)?;
    let rotated = (head_size as f64 * share) as usize;
    require!(rotated <= head_size, "RoPE cannot rotate {rotated} of {head_size}");
    settings.set("rope.freq_base", base as f32);
    settings.set("rope.dimension_count", if is_partial { rotated } else { head_size });

    let context: usize = json.required("max_position_embeddings")?;
    let original = json.optional("original_max_position_embeddings")?;
    let original = original.or(rope.optional("original_max_position_embeddings")?).unwrap_or(context);
    let stretch = rope.optional("factor")?.unwrap_or(context as f64 / original as f64);
    match kind {
        "default" => {}
        "linear" => {
            settings.set("rope.scaling.type", kind.to_owned());
            settings.set("rope.scaling.factor", rope.required::<f32>("factor")?);
        }
        // Pairs that turn fewer than `low` times in the original context slow down by the factor, those that turn more
        // than `high` times are left alone, and those between get a blend of the two frequencies.
        "llama3" => {
            let [factor, low, high] = ["factor", "low_freq_factor", "high_freq_factor"].map(|key| rope.required(key));
            let [factor, low, high]: [f64; 3] = [factor?, low?, high?];
            let divisor = |pair: usize| {
                let turns = original as f64 * base.powf(-2.0 * pair as f64 / rotated as f64) / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                ((1.0 - kept) / factor + kept).recip() as f32
            };
            settings.divisors.insert(FIXED, (0..rotated / 2).map(divisor).collect());
        }
        // The frequencies are those of the whole head, and the slowest pairs stand still.
        "proportional" => {
            let factor = rope.optional("factor")?.unwrap_or(1.0);
            let divisor = |pair| if pair < rotated / 2 { factor } else { 1e30 };
            settings.divisors.insert(FIXED, (0..head_size / 2).map(divisor).collect());
        }
        // Phi-3's first configs called LongRoPE `su` or `yarn`.
        "longrope" | "su" | "yarn" if name == "phi3" => {
            require!(rope.has("short_factor"), "`{kind}` is LongRoPE in phi3, and needs a `short_factor`");
            let gain = (1.0 + stretch.max(1.0).ln() / (original as f64).ln()).sqrt() as f32;
            settings.set(ORIGINAL_CONTEXT, original);
            settings.set("rope.scaling.attn_factor", rope.optional("attention_factor")?.unwrap_or(gain));
            settings.divisors.extend([(SHORT, rope.required("short_factor")?), (LONG, rope.required("long_factor")?)]);
        }
        "yarn" => {
            require!((stretch as f32).is_finite() && stretch > 0.0, "YaRN's factor must be positive and finite");
            settings.set("rope.scaling.type", kind.to_owned());
            settings.set("rope.scaling.factor", stretch as f32);
            settings.set(ORIGINAL_CONTEXT, original);
            translate_yarn(rope, settings, stretch as f32)?;
        }
        other => {
            let supported = "default, linear, yarn, llama3, proportional, and longrope for phi3";
            return Err(format!("the RoPE type `{other}` is not supported for {name}; these are: {supported}"));
        }
    }
    Ok(())
}

fn translate_yarn(rope: Object, settings: &mut Settings, factor: f32) -> Checked<()> {
    let nonzero = |key| Checked::Ok(rope.optional::<f32>(key)?.filter(|&value| value != 0.0));
    settings.set("rope.scaling.yarn_beta_fast", nonzero("beta_fast")?);
    settings.set("rope.scaling.yarn_beta_slow", nonzero("beta_slow")?);
    settings.set("rope.scaling.yarn_truncate", rope.optional("truncate")?.unwrap_or(true));
    let multipliers = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
    settings.set("rope.scaling.yarn_log_multiplier", multipliers.map(|(_, below)| below));
    // llama.cpp takes `mscale` to be 1, and multiplies the gain that follows by `attn_factor`.
    let (above, below) = multipliers.unwrap_or((1.0, 0.0));
    let gain = rope.optional("attention_factor")?.unwrap_or(yarn_gain(factor, above) / yarn_gain(factor, below));
    let implied = yarn_gain(factor, 1.0) / yarn_gain(factor, below);
    settings.set("rope.scaling.attn_factor", (gain != implied).then_some(gain / implied));
    Ok(())
}
