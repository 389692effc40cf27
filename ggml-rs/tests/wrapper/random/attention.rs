//! Attention, over earlier steps and over a cache.

use ggml_rs::AttendOptions;

use super::bounds::Value;
use super::feeds::Source;
use super::layers::with_heads;
use super::leaves;
use super::moves::{narrow, reshape};
use super::program::World;
use super::writer::Writer;
use crate::array::{Array, softmax};

/// A bias or sinks that it lacks have the queries' place among the step's operands.
#[derive(Clone, Copy, Debug)]
struct Settings {
    mask: Option<usize>,
    scale: f32,
    soft_cap: Option<f32>,
    has_bias: bool,
    has_sinks: bool,
}

impl Settings {
    fn is_plain(self) -> bool {
        self.soft_cap.is_none() && !self.has_bias && !self.has_sinks
    }
}

fn reference(w: &mut World, [q, k, v, bias, sinks]: [&Value; 5], settings: &Settings) -> Option<Value> {
    let (scale, cap) = (f64::from(settings.scale), settings.soft_cap.map(f64::from));
    let (bias, sinks) = (settings.has_bias.then_some(bias), settings.has_sinks.then_some(sinks));
    let mask = settings.mask.map(|mask| w.values(mask));
    let four = |x: &Array| <[usize; 4]>::try_from([&[1][..4 - x.rank().max(3)], &x.shape].concat()).ok();
    let ([batch, queries, heads, width], [key_batch, keys, key_heads, key_width]) = (four(&q.array)?, four(&k.array)?);
    let fits = |x: &Array, to: &[usize]| x.shape.iter().rev().zip(to.iter().rev()).all(|(&a, &b)| a == 1 || a == b);
    let is_valid = q.array.rank() == k.array.rank()
        && k.array.shape == v.array.shape
        && (batch, width) == (key_batch, key_width)
        && heads.is_multiple_of(key_heads)
        && scale.is_finite()
        && cap.is_none_or(|cap| cap.is_finite() && cap > 0.0)
        && mask.is_none_or(|mask| fits(mask, &[batch, queries, keys]) && mask.width() == keys)
        && bias.is_none_or(|bias| fits(&bias.array, &[batch, heads, queries, keys]))
        && sinks.is_none_or(|sinks| sinks.array.shape == [heads]);
    is_valid.then_some(())?;

    let mut data = Vec::new();
    for (row, query) in q.array.data.chunks(width).enumerate() {
        let (sequence, token, head) = (row / heads / queries, row / heads % queries, row % heads);
        let start = |key: usize| ((sequence * keys + key) * key_heads + head / (heads / key_heads)) * width;
        let score = |&key: &usize| {
            let score = scale * query.iter().zip(&k.array.data[start(key)..]).map(|(q, k)| q * k).sum::<f64>();
            let capped = cap.map_or(score, |cap| cap * (score / cap).tanh());
            capped + bias.map_or(0.0, |bias| bias.array.at(&[sequence, head, token, key]))
        };
        let seen: Vec<_> =
            (0..keys).filter(|&key| mask.is_none_or(|mask| mask.at(&[sequence, token, key]) != 0.0)).collect();
        let scores: Vec<_> = seen.iter().map(score).chain(sinks.map(|sinks| sinks.array.data[head])).collect();
        let shares: Vec<_> = seen.into_iter().map(start).zip(softmax(&scores)).collect();
        data.extend(
            (0..width).map(|at| shares.iter().map(|(start, share)| share * v.array.data[start + at]).sum::<f64>()),
        );
    }
    let added: Vec<_> = bias.into_iter().chain(sinks).collect();
    Some(q.attended(Array { shape: q.array.shape.clone(), data }, [k, v], scale, cap, &added, w.precision))
}

fn attend(w: &mut Writer, k: usize, v: usize) -> Option<usize> {
    let mut shape = w.shape(k);
    let tokens = shape.len().saturating_sub(3);
    let (batch, keys) = (if tokens == 1 { shape[0] } else { 1 }, shape[tokens]);
    let queries = w.rng.pick(&[1, 1, 1, 2, 3, if keys > 16 { 1 } else { 9 }]);
    let (sharing, mask_batch) = (w.rng.pick(&[1, 1, 2, 3]), w.rng.pick(&[1, batch]));
    shape[tokens] = queries;
    shape.get_mut(tokens + 1).into_iter().for_each(|heads| *heads *= sharing);
    let (q, heads) = (w.operand(&shape)?, shape.get(tokens + 1).copied().unwrap_or(1));

    let mask_queries = w.rng.pick(&[1, queries, queries]);
    let mask_shape = [mask_batch, mask_queries, keys].map(|size| size + usize::from(w.slip() && w.slip()));
    let mask = w.rng.one_in(2).then(|| w.source(Source::Mask(mask_shape)));
    let usual = (shape[shape.len() - 1] as f32).sqrt().recip();
    let scale = if w.slip() { f32::NAN } else { w.rng.pick(&[usual, usual, usual, -0.125, 0.0]) };
    let caps = if w.slip() { [0.0, -1.0, f32::NAN, f32::INFINITY] } else { [0.25, 0.5, 2.0, 30.0] };
    let soft_cap = w.rng.one_in(4).then(|| w.rng.pick(&caps));
    let settings = Settings { mask, scale, soft_cap, has_bias: w.rng.one_in(5), has_sinks: w.rng.one_in(4) };
    let bias_shape = [batch, heads, queries, keys].map(|size| w.rng.pick(&[1, size, size]));
    let bias_shape = &bias_shape[w.rng.below(4).min(w.rng.below(4))..];
    let bias = if settings.has_bias { w.operand(bias_shape)? } else { q };
    let sinks = if settings.has_sinks { w.operand(&[heads])? } else { q };

    let op = if settings.is_plain() { "attend" } else { "attend_with" };
    let step = w.step(op, [q, k, v, bias, sinks], settings, reference, |s, [q, k, v, bias, sinks], settings| {
        let mask = settings.mask.map(|mask| s.mask(mask));
        if settings.is_plain() {
            return q.attend(k, v, mask, settings.scale);
        }
        let options = AttendOptions::new(settings.scale).mask(mask).soft_cap(settings.soft_cap);
        q.attend_with(k, v, options.bias(settings.has_bias.then_some(bias)).sinks(settings.has_sinks.then_some(sinks)))
    })?;
    w.note_all([
        ("attend with no mask", mask.is_none()),
        ("attend with a shared mask", mask.is_some() && mask_batch < batch),
        ("attend with a mask for each sequence", mask.is_some() && mask_batch > 1),
        ("attend with one mask", mask.is_some() && batch == 1),
        ("attend with one row of a mask", mask.is_some() && mask_queries < queries),
        ("attend with shared key heads", sharing > 1),
        ("attend with a soft cap", soft_cap.is_some()),
        ("attend with a bias", settings.has_bias),
        ("attend with sinks", settings.has_sinks),
    ]);
    Some(step)
}

pub fn any_attention(w: &mut Writer, x: usize) -> Option<usize> {
    let k = with_heads(w, x)?;
    let v = w.operand(&w.shape(k))?;
    attend(w, k, v)
}

/// Over a window of the last state, which has the shape of a cache, for one sequence or two.
pub fn cached_attention(w: &mut Writer, _: usize) -> Option<usize> {
    let mut cache = if w.rng.one_in(3) { leaves::state(w, 1) } else { leaves::write_rows(w, 1) }?;
    let mut shape = w.shape(cache);
    if shape[0].is_multiple_of(2) && w.rng.one_in(2) {
        shape.splice(..1, [2, shape[0] / 2]);
        cache = reshape(w, cache, shape.clone())?;
    }
    let capacity = shape[shape.len() - 3];
    let keys = if w.rng.one_in(2) { capacity } else { w.rng.range(1..capacity + 1) };
    let [k, v] = [(); 2].map(|()| if w.rng.one_in(2) { 0 } else { w.rng.below(capacity - keys + 1) });
    let (k, v) = (narrow(w, cache, -3, k..k + keys)?, narrow(w, cache, -3, v..v + keys)?);
    let step = attend(w, k, v)?;
    w.note("attend", Some(w.world.states[1].0));
    Some(step)
}
