//! The gated delta rule.

use super::bounds::{ARITHMETIC, Value};
use super::program::World;
use super::writer::Writer;
use crate::delta_net;

/// Each result is a sum of products, so it moves no more than the same sum of their magnitudes.
fn reference(w: &mut World, operands: [&Value; 6], &part: &usize) -> Option<Value> {
    let exact = delta_net::delta_rule(operands.map(|x| &x.array), -1.0)?;
    let magnitudes = |share: f64| {
        let mut moved =
            operands.map(|x| x.array.map(|value| value.abs() * (1.0 + share * ARITHMETIC) + share * x.slack));
        moved[3] = operands[3].array.map(|value| value + share * (operands[3].slack + w.precision.function()));
        delta_net::delta_rule(moved.each_ref(), 1.0)
    };
    let slack = magnitudes(1.0)?[part].zip(&magnitudes(0.0)?[part], |high, low| high - low)?;
    let is_known = slack.data.iter().all(|slack| slack.is_finite());
    Some(Value::new(exact[part].clone(), if is_known { slack.largest() } else { f64::INFINITY }))
}

pub fn delta_rule(w: &mut Writer, _: usize) -> Option<usize> {
    let (sequences, tokens, key_heads) = (w.rng.range(1..3), w.rng.range(1..3), w.rng.range(1..3));
    let (heads, size) = (key_heads * w.rng.range(1..3), w.rng.pick(&[1, 2, 3, 4, 16, 32]));
    let (keys, gates) = ([sequences, tokens, key_heads, size], [sequences, tokens, heads]);
    let operands = [
        w.operand(&keys)?,
        w.operand(&keys)?,
        w.operand(&[sequences, tokens, heads, size])?,
        w.operand(&gates)?,
        w.operand(&gates)?,
        w.operand(&[sequences, heads, size, size])?,
    ];
    let part = w.rng.below(2);
    w.step("delta_rule", operands, part, reference, |_, [q, k, v, log_decay, beta, state], &part| {
        <[_; 2]>::from(q.delta_rule(k, v, log_decay, beta, state))[part]
    })
}
