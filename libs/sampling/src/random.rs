//! Seeded random numbers.

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

/// Random numbers that a seed fixes on every platform and in every release.
#[derive(Debug)]
pub struct Random(ChaCha12Rng);

impl Random {
    /// `None` gives different numbers each time.
    pub fn new(seed: Option<u64>) -> Self {
        use std::hash::{BuildHasher, RandomState};
        Self(ChaCha12Rng::seed_from_u64(seed.unwrap_or_else(|| RandomState::new().hash_one(()))))
    }

    /// Uniform in `[0, 1)`.
    pub fn uniform(&mut self) -> f64 {
        self.0.random()
    }

    /// Normal with mean 0 and deviation 1, by the Box-Muller transform.
    pub fn normal(&mut self) -> f32 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        (radius * (std::f64::consts::TAU * self.uniform()).cos()) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_numbers_have_unit_variance() {
        let mut random = Random::new(Some(2));
        let values: Vec<f32> = (0..40_000).map(|_| random.normal()).collect();
        let moment = |power| values.iter().map(|value| value.powi(power)).sum::<f32>() / values.len() as f32;
        assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.03 && (moment(4) - 3.0).abs() < 0.2);
    }
}
