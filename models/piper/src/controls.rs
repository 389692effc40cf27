//! How a sentence is delivered: its speaker, its pace and its noise.

use ggml_common::{Error, Result};
use ggml_sampling::Random;

/// Piper's settings, under Piper's names. Start from [`Piper::controls`](crate::Piper::controls).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Controls {
    /// How much the sound varies. Zero is not at all.
    pub noise_scale: f32,
    /// How much the durations vary. Zero is not at all.
    pub noise_w: f32,
    /// Multiplies every duration, so above 1 is slower.
    pub length_scale: f32,
    /// The id of the speaker, in a voice that has several. The first is 0.
    pub speaker: usize,
    /// Where the noise comes from.
    pub noise: Noise,
}

/// A source of standard normal numbers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Noise {
    /// Different each time.
    Fresh,
    /// Fixed by a seed.
    Seeded(u64),
    /// These values, over and over, to compare with another implementation. A sentence takes two for each id, then one
    /// for each latent channel of each frame.
    Given(Vec<f32>),
}

pub(crate) type Draws = Box<dyn Iterator<Item = f32> + Send>;

impl Controls {
    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |name, value, range| Err(Error::Request(format!("{name} is {value}, but must be {range}")));
        for (name, value) in [("noise_scale", self.noise_scale), ("noise_w", self.noise_w)] {
            if !(value.is_finite() && value >= 0.0) {
                return refuse(name, value, "a number from 0 up");
            }
        }
        if !(self.length_scale.is_finite() && self.length_scale > 0.0) {
            return refuse("length_scale", self.length_scale, "a number above 0");
        }
        match &self.noise {
            Noise::Given(values) if values.is_empty() || !values.iter().all(|value| value.is_finite()) => {
                Err(Error::Request("the given noise must be one or more finite numbers".into()))
            }
            _ => Ok(()),
        }
    }

    /// The noise, which never ends once [`Self::check`] has passed.
    pub(crate) fn draws(&self) -> Draws {
        let mut random = match self.noise {
            Noise::Fresh => Random::new(None),
            Noise::Seeded(seed) => Random::new(Some(seed)),
            Noise::Given(ref values) => return Box::new(values.clone().into_iter().cycle()),
        };
        Box::new(std::iter::repeat_with(move || random.normal()))
    }
}
