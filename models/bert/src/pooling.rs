//! From the outputs of a text's tokens to one vector.

use std::ops::Range;

/// Which of a text's tokens make its vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The mean of all, `[CLS]` and `[SEP]` included.
    Mean,
    /// The first, which is `[CLS]`.
    Cls,
    /// The last, which is `[SEP]`.
    Last,
}

impl Pooling {
    /// `mean`, `cls` or `last`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::Cls => "cls",
            Self::Last => "last",
        }
    }

    /// The one token that stands for a text's `tokens`, if one does.
    pub(crate) fn token(self, tokens: Range<usize>) -> Option<usize> {
        match self {
            Self::Mean => None,
            Self::Cls => Some(tokens.start),
            Self::Last => Some(tokens.end - 1),
        }
    }
}

/// `[rows, width]` to `[width]`.
pub(crate) fn mean(rows: &[f32], width: usize) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for row in rows.chunks_exact(width) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    let count = (rows.len() / width) as f32;
    sums.into_iter().map(|sum| sum / count).collect()
}

/// Scales to unit length, as PyTorch's `normalize` does.
pub(crate) fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}
