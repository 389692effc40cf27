//! The recurrence of Gated DeltaNet.

use super::Tensor;
use crate::error::require;
use crate::ir::Op;

impl Tensor<'_> {
    /// The gated delta rule, with `self` as the queries. It gives the outputs, and the state after the last token.
    ///
    /// For each token, a head's state `S` decays by `exp(log_decay)` and gains `beta * (v - S k) kᵀ`. The output is then
    /// `S q / sqrt(size)`. Value head `h` uses key head `h % key_heads`.
    ///
    /// | Operand | Shape |
    /// |---|---|
    /// | `self`, `k` | `[sequences, tokens, key_heads, size]` |
    /// | `v`, and the outputs | `[sequences, tokens, heads, size]` |
    /// | `log_decay`, `beta` | `[sequences, tokens, heads]` |
    /// | `state` | `[sequences, heads, size, size]`, with a row for each value. Zeros start a sequence |
    #[track_caller]
    pub fn delta_rule(self, k: Self, v: Self, log_decay: Self, beta: Self, state: Self) -> (Self, Self) {
        let mut output_rows = 1;
        let both = self.graph.op("delta_rule", [self, k, v, log_decay, beta, state], None, |r, operands| {
            let [q, k, v, log_decay, beta, state] = operands;
            require!(q.rank() == 4 && v.rank() == 4, "queries and values must be [sequences, tokens, heads, size]");
            let ([sequences, tokens, heads, size], key_heads) = (v.dims4(), q.shape[2]);
            let of_keys = v.shape.with(2, key_heads);
            require!(q.shape == of_keys && k.shape == of_keys, "queries and keys must both be {of_keys:?}");
            require!(heads.is_multiple_of(key_heads), "{heads} value heads cannot share {key_heads} key heads evenly");
            let of_gates = [sequences, tokens, heads];
            require!(
                *log_decay.shape == of_gates && *beta.shape == of_gates,
                "the decay and beta must be {of_gates:?}"
            );
            let of_state = [sequences, heads, size, size];
            require!(*state.shape == of_state, "the state must be {of_state:?}");

            output_rows = sequences * tokens;
            let column = v.shape.with_last(1);
            let args = vec![q, k, v, r.reshape(log_decay, &column)?, r.reshape(beta, &column)?, state];
            r.push(Op::DeltaRule, args, &[output_rows + sequences * size, heads * size])
        });
        let (outputs, end) = (both.narrow(0, 0..output_rows), both.narrow(0, output_rows..both.dim(0)));
        (outputs.reshape(v.shape()), end.reshape(state.shape()))
    }
}
