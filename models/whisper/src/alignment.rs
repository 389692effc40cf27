//! When each token was said: dynamic time warping over the attention of the alignment heads.

use std::ops::Range;

use ggml_common::Result;

use crate::config::Config;
use crate::runner::Runner;

const MEDIAN_WIDTH: usize = 7;

/// For each token at `positions`, the one of the first `frames` of the audio at which it ends and the next begins.
pub(crate) fn align(
    runner: &mut Runner,
    config: &Config,
    positions: Range<usize>,
    frames: usize,
) -> Result<Vec<usize>> {
    let mut scores = vec![0.0; positions.len() * frames];
    for &head in &config.alignment_heads {
        let rows = runner.attention(head, positions.clone())?.chunks(config.audio_positions);
        let mut weights: Vec<f32> = rows.flat_map(|row| &row[..frames]).copied().collect();
        standardize_columns(&mut weights, frames);
        for (scores, weights) in scores.chunks_mut(frames).zip(weights.chunks(frames)) {
            scores.iter_mut().zip(median_filtered(weights)).for_each(|(score, weight)| *score += weight);
        }
    }
    Ok(first_columns_of_best_path(&scores, frames))
}

fn standardize_columns(matrix: &mut [f32], columns: usize) {
    let count = (matrix.len() / columns) as f64;
    let mut moments = vec![[0.0; 2]; columns];
    for row in matrix.chunks(columns) {
        for ([mean, square], &value) in moments.iter_mut().zip(row) {
            *mean += f64::from(value) / count;
            *square += f64::from(value).powi(2) / count;
        }
    }
    for [mean, square] in &mut moments {
        *square = (*square - *mean * *mean).max(0.0).sqrt();
    }
    for row in matrix.chunks_mut(columns) {
        for (&[mean, deviation], value) in moments.iter().zip(row) {
            *value = if deviation > 0.0 { ((f64::from(*value) - mean) / deviation) as f32 } else { 0.0 };
        }
    }
}

/// Both ends are mirrored.
fn median_filtered(row: &[f32]) -> Vec<f32> {
    const REACH: usize = MEDIAN_WIDTH / 2;
    if row.len() <= REACH {
        return row.to_vec();
    }
    let (before, after) = (row[1..=REACH].iter().rev(), row.iter().rev().skip(1).take(REACH));
    let padded: Vec<f32> = before.chain(row).chain(after).copied().collect();
    let median = |window: &[f32]| {
        let mut sorted: [f32; MEDIAN_WIDTH] = std::array::from_fn(|at| window[at]);
        sorted.sort_unstable_by(f32::total_cmp);
        sorted[REACH]
    };
    padded.windows(MEDIAN_WIDTH).map(median).collect()
}

/// The path goes from the first cell to the last, by steps down, right or both, and has the highest sum.
fn first_columns_of_best_path(scores: &[f32], columns: usize) -> Vec<usize> {
    let rows = scores.len() / columns;
    // The rows and columns by which each cell is past the one before it on its best path.
    let mut steps = Vec::with_capacity(scores.len());
    let mut above = vec![f32::NEG_INFINITY; columns + 1];
    above[0] = 0.0;
    for row in scores.chunks(columns) {
        let mut sums = vec![f32::NEG_INFINITY; columns + 1];
        for (column, score) in row.iter().enumerate() {
            let (diagonal, up, left) = (above[column], above[column + 1], sums[column]);
            let (best, step) = match () {
                () if diagonal >= up && diagonal > left => (diagonal, [1u8, 1]),
                () if up > left => (up, [1, 0]),
                () => (left, [0, 1]),
            };
            sums[column + 1] = best + score;
            steps.push(step);
        }
        above = sums;
    }
    let (mut firsts, mut row, mut column) = (vec![0; rows], rows, columns);
    while row > 0 && column > 0 {
        firsts[row - 1] = column - 1;
        let [down, right] = steps[(row - 1) * columns + column - 1].map(usize::from);
        (row, column) = (row - down, column - right);
    }
    firsts
}
