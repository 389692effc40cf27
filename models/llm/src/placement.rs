//! Sharing a model's layers out among the members of a group of devices.

use std::ops::Range;

use ggml_rs::{Device, Result};

/// Consecutive layers for each device that gets any, in order. There is at least one.
#[derive(Debug)]
pub(crate) struct Placement(Vec<(Device, Range<usize>)>);

impl Placement {
    pub(crate) fn by_free_memory(device: &Device, layers: usize) -> Result<Self> {
        let members = device.members();
        let free = members.iter().map(|member| Ok(member.memory()?.available)).collect::<Result<Vec<_>>>()?;
        let shares = members.into_iter().zip(in_proportion(layers, &free));
        Ok(Self(shares.filter(|(_, layers)| !layers.is_empty()).collect()))
    }

    pub(crate) fn shares(&self) -> &[(Device, Range<usize>)] {
        &self.0
    }

    pub(crate) fn first(&self) -> &Device {
        &self.0[0].0
    }

    pub(crate) fn last(&self) -> &Device {
        &self.0[self.0.len() - 1].0
    }
}

/// Cuts `0..count` into a range for each size. Where every size is zero, the ranges are equal.
fn in_proportion(count: usize, sizes: &[u64]) -> Vec<Range<usize>> {
    let sizes = || sizes.iter().map(|&size| u128::from(size.max(1)));
    let (total, mut so_far, mut start) = (sizes().sum::<u128>(), 0, 0);
    let next = |size| {
        so_far += size;
        let end = ((so_far * count as u128 + total / 2) / total) as usize;
        std::mem::replace(&mut start, end)..end
    };
    sizes().map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_sizes_and_cover_every_layer() {
        assert_eq!(in_proportion(32, &[24 << 30, 8 << 30]), [0..24, 24..32]);
        assert_eq!(in_proportion(10, &[1, 1, 1]), [0..3, 3..7, 7..10]);
        assert_eq!(in_proportion(4, &[0, u64::MAX, 0]), [0..0, 0..4, 4..4]);
        assert_eq!(in_proportion(4, &[0, 0]), [0..2, 2..4]);
    }
}
