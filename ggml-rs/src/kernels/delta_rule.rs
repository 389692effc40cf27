//! The gated delta rule. A row of a head's state gives one value, and depends on no other row.
//!
//! So a task takes a few rows through every token while they stay in the first-level cache, with one pass for each token.
//! The arithmetic is the same however a sequence is cut into runs.

use super::attention::Strided;
use super::simd::Lanes;
use super::{Isa, Worker, with_simd};

/// The rows of one task. It divides every head size that is taken.
const ROWS: usize = 16;

/// The result is dense: the outputs as `[sequences, tokens, heads, size]`, and then the states.
pub(crate) struct DeltaRule<'d> {
    /// `[sequences, tokens, key_heads, size]`, as are the keys.
    pub(crate) q: Strided<'d, f32>,
    pub(crate) k: Strided<'d, f32>,
    pub(crate) v: Strided<'d, f32>,
    /// `[sequences, tokens, heads]`, as is `beta`.
    pub(crate) log_decay: &'d [f32],
    pub(crate) beta: &'d [f32],
    /// `[slots, heads, size, size]`.
    pub(crate) states: &'d [f32],
    /// Each sequence's place among the states, if that is not its own number.
    pub(crate) slots: Option<&'d [u32]>,
    pub(crate) sequences: usize,
    pub(crate) tokens: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    /// One that passes [`takes_head_size`](super::takes_head_size).
    pub(crate) size: usize,
}

impl DeltaRule<'_> {
    /// Computes one thread's share.
    pub(crate) fn run(&self, isa: Isa, worker: &mut Worker) {
        with_simd!(isa, |s| self.run_with(s, worker))
    }

    fn run_with<S: Lanes>(&self, s: S, worker: &mut Worker) {
        let Self { sequences, tokens, heads, size, .. } = *self;
        let mut outputs = vec![[0.0; ROWS]; tokens];
        for task in worker.tasks(sequences * heads) {
            let (sequence, head) = (task / heads, task % heads);
            let slot = self.slots.map_or(sequence, |slots| slots[sequence] as usize);
            for first in (0..size).step_by(ROWS) {
                let before = &self.states[((slot * heads + head) * size + first) * size..][..ROWS * size];
                let start = (sequences * tokens * heads + task * size + first) * size;
                // SAFETY: this head of this sequence is this task's.
                let state = unsafe { worker.result(start..start + ROWS * size) };
                state.copy_from_slice(before);
                s.enter(
                    #[inline(always)]
                    || self.scan(s, [sequence, head, first], state, before.as_ptr_range().end, &mut outputs),
                );
                for (token, values) in outputs.iter().enumerate() {
                    let start = ((sequence * tokens + token) * heads + head) * size + first;
                    // SAFETY: as for the state.
                    unsafe { worker.result(start..start + ROWS) }.copy_from_slice(values);
                }
            }
        }
    }

    /// Takes [`ROWS`] rows of a head's `state`, from its row `first`, through the tokens. The rows after them lie at `next`.
    #[inline(always)]
    fn scan<S: Lanes>(
        &self,
        s: S,
        [sequence, head, first]: [usize; 3],
        state: &mut [f32],
        next: *const f32,
        outputs: &mut [[f32; ROWS]],
    ) {
        let (size, key_head, scale) = (self.size, head % self.key_heads, (self.size as f32).sqrt().recip());
        let key = |token: usize| &self.k.from(sequence, token.min(self.tokens - 1), key_head)[..size];
        let mut recalled = [[0.0; 4]; ROWS / 4];
        for (recalled, rows) in recalled.iter_mut().zip(state.chunks_exact(4 * size)) {
            *recalled = recall(s, rows, key(0));
        }
        for (token, outputs) in outputs.iter_mut().enumerate() {
            let gate = (sequence * self.tokens + token) * self.heads + head;
            let (decay, beta) = (self.log_decay[gate].exp(), self.beta[gate]);
            let vectors = [key(token), &self.q.from(sequence, token, key_head)[..size], key(token + 1)];
            let values = &self.v.from(sequence, token, head)[first..][..ROWS];
            // Tokens lie too far apart for the processor to fetch them ahead by itself.
            let later = (token + 3).min(self.tokens - 1);
            s.prefetch(self.v.from(sequence, later, head)[first..].as_ptr().cast());
            for (group, rows) in state.chunks_exact_mut(4 * size).enumerate() {
                for at in (group * 16..size).step_by(ROWS / 4 * 16) {
                    s.prefetch(self.k.from(sequence, later, key_head)[at..].as_ptr().cast());
                    s.prefetch(self.q.from(sequence, later, key_head)[at..].as_ptr().cast());
                }
                for at in (0..4 * size).step_by(16).take_while(|_| token == 0) {
                    s.prefetch(next.wrapping_add(group * 4 * size + at).cast());
                }
                let mut deltas = [0.0; 4];
                for row in 0..4 {
                    deltas[row] = (values[4 * group + row] - decay * recalled[group][row]) * beta;
                }
                let answers;
                [answers, recalled[group]] = update(s, rows, decay, deltas, vectors);
                for row in 0..4 {
                    outputs[4 * group + row] = answers[row] * scale;
                }
            }
        }
    }
}

/// The products of four rows with a key.
#[inline(always)]
fn recall<S: Lanes>(s: S, rows: &[f32], key: &[f32]) -> [f32; 4] {
    let mut sums = [s.splat(0.0); 4];
    for (sum, row) in sums.iter_mut().zip(rows.chunks_exact(key.len())) {
        for (values, key) in row.chunks_exact(S::LANES).zip(key.chunks_exact(S::LANES)) {
            *sum = s.mul_add(s.load(values), s.load(key), *sum);
        }
    }
    s.sum_each(sums)
}

/// Makes four rows `decay * row + delta * key`, and gives their products with the query and with the next key.
#[inline(always)]
fn update<S: Lanes>(s: S, rows: &mut [f32], decay: f32, deltas: [f32; 4], vectors: [&[f32]; 3]) -> [[f32; 4]; 2] {
    let size = vectors[0].len();
    let (key, query, next_key) = (vectors[0], &vectors[1][..size], &vectors[2][..size]);
    let (mut answers, mut recalled) = ([s.splat(0.0); 4], [s.splat(0.0); 4]);
    // Two rows at a time leave their sums in AVX2's registers.
    for pair in 0..2 {
        let (first, second) = rows[2 * pair * size..][..2 * size].split_at_mut(size);
        let mut both = [first, &mut second[..size]];
        for vector in 0..size / S::LANES {
            let span = vector * S::LANES..(vector + 1) * S::LANES;
            let (key, query) = (s.load(&key[span.clone()]), s.load(&query[span.clone()]));
            let next_key = s.load(&next_key[span.clone()]);
            for (which, values) in both.iter_mut().enumerate() {
                let (row, values) = (2 * pair + which, &mut values[span.clone()]);
                let updated = s.mul_add(key, s.splat(deltas[row]), s.mul(s.load(values), s.splat(decay)));
                s.store(updated, values);
                answers[row] = s.mul_add(updated, query, answers[row]);
                recalled[row] = s.mul_add(updated, next_key, recalled[row]);
            }
        }
    }
    [s.sum_each(answers), s.sum_each(recalled)]
}
