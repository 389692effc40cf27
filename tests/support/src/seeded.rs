//! Weights made from a seed, bit for bit as `tests/oracles/seeded.py` makes them, so that fixtures need not hold any.

use std::collections::BTreeMap;
use std::path::Path;

use ggml_rs::HostTensor;
use serde::Deserialize;

/// Each tensor's shape, scale and offset.
#[derive(Deserialize)]
struct Recipe {
    seed: u64,
    tensors: BTreeMap<String, (Vec<usize>, f32, f32)>,
}

/// `count` values spread evenly over `[-1, 1)`: SplitMix64, started from the seed and the FNV-1a hash of the name.
pub fn uniform(seed: u64, name: &str, count: usize) -> Vec<f32> {
    let start = name
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325 ^ seed, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let value = |index: u64| {
        let mut z = start.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (1..=count as u64).map(value).collect()
}

/// The F32 tensors of a recipe file, by name.
pub fn weights(recipe: &Path) -> BTreeMap<String, HostTensor> {
    let Recipe { seed, tensors } = crate::read_json(recipe);
    let make = |(name, (shape, scale, offset)): (String, (Vec<usize>, f32, f32))| {
        let values: Vec<f32> =
            uniform(seed, &name, shape.iter().product()).iter().map(|u| u * scale + offset).collect();
        (name.clone(), HostTensor::from_f32(name, shape, &values).unwrap())
    };
    tensors.into_iter().map(make).collect()
}
