//! The split residual quantiser: a semantic and an acoustic chain of codebooks, which both start from the latent.

use ggml_rs::{Graph, HostTensor, Index, Loader, Matrix, Result, Table, Tensor, Weight};

use crate::config::Config;

/// The least that an entry counts as having been used.
const LEAST_USAGE: f32 = 1e-5;

/// Scaled by this, a score that trails the best by 1e-10 gets nothing from a softmax.
const SHARPNESS: f32 = (1u64 << 40) as f32;

#[derive(Debug)]
struct Codebook {
    entries: Table,
    /// The same memory, for products with every entry.
    products: Matrix,
    /// `-|entry|² / 2`. With it added, the largest product is that of the nearest entry.
    offsets: Weight,
    /// `[code_width, size]`, for a one-hot row to pick from.
    columns: Matrix,
}

impl Codebook {
    fn load(loader: &Loader, config: &Config, [sums, usage]: [String; 2]) -> Result<Self> {
        let (size, width) = (config.codebook_size, config.code_width);
        let mut values = loader.read(&sums, [size, width])?.to_f32()?;
        for (entry, usage) in values.chunks_mut(width).zip(loader.read(&usage, [size])?.to_f32()?) {
            entry.iter_mut().for_each(|value| *value /= usage.max(LEAST_USAGE));
        }
        let offset = |entry: &[f32]| (entry.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / -2.0) as f32;
        let offsets = vector(loader, &sums, values.chunks(width).map(offset))?;
        let values = HostTensor::from_f32(sums, [size, width], &values)?;
        let columns = loader.upload_matrix(values.clone().permute([1, 0])?)?;
        let (entries, products) = Table::tied(loader.device(), values)?;
        Ok(Self { entries, products, offsets, columns })
    }
}

/// Each codebook quantises what those before it left over.
#[derive(Debug)]
struct Chain {
    /// Into the codebooks' space, and back. There are none if it is as wide as the latent.
    projections: Option<[Matrix; 2]>,
    codebooks: Vec<Codebook>,
}

impl Chain {
    fn load(
        loader: &Loader,
        config @ &Config { layout, width, code_width, .. }: &Config,
        chain: usize,
    ) -> Result<Self> {
        let own = loader.at(layout.chain(chain));
        let projections = if width != code_width || own.shape("input_proj.weight").is_some() {
            let inward = own.matrix("input_proj.weight", [code_width, width])?;
            Some([inward, own.matrix("output_proj.weight", [width, code_width])?])
        } else {
            None
        };
        let codebook = |index| Codebook::load(loader, config, layout.codebook(chain, index));
        Ok(Self { projections, codebooks: (0..config.codebooks[chain]).map(codebook).collect::<Result<_>>()? })
    }
}

#[derive(Debug)]
pub(crate) struct Quantizer {
    chains: [Chain; 2],
    /// Each entry's code.
    codes: Weight,
    /// Falls sharply from the first entry to the last.
    precedence: Weight,
}

impl Quantizer {
    pub(crate) fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let size = config.codebook_size;
        Ok(Self {
            chains: [Chain::load(loader, config, 0)?, Chain::load(loader, config, 1)?],
            codes: vector(loader, "codes", (0..size).map(|code| code as f32))?,
            precedence: vector(loader, "precedence", (0..size).map(|code| (size - code) as f32 * SHARPNESS))?,
        })
    }

    pub(crate) fn codebook_size(&self) -> usize {
        self.codes.shape()[0]
    }

    /// `[.., width]` to the first `count` codes, `[.., count]`.
    pub(crate) fn encode<'g>(&self, latent: Tensor<'g>, count: usize) -> Tensor<'g> {
        let mut codes = Vec::new();
        for chain in &self.chains {
            let mut residual = chain.projections.as_ref().map_or(latent, |[inward, _]| latent.linear(inward));
            for codebook in chain.codebooks.iter().take(count - codes.len()) {
                let nearest = self.first_largest(residual.linear(&codebook.products) + &codebook.offsets);
                codes.push((nearest * &self.codes).sum(-1));
                residual = residual - nearest.linear(&codebook.columns);
            }
        }
        codes.into_iter().reduce(|all, code| all.concat(code, -1)).expect("a runner has at least one codebook")
    }

    /// An argmax as one-hot rows, which keeps the whole search on the device: a graph cannot index by what it computed.
    /// The first softmax shares its weight among the best scores, and the second gives it all to the first of them.
    fn first_largest<'g>(&self, scores: Tensor<'g>) -> Tensor<'g> {
        ((scores * SHARPNESS).softmax() * &self.precedence).softmax()
    }

    /// The codes from each of the first codebooks, to `[frames, width]`.
    pub(crate) fn decode<'g>(&self, g: Graph<'g>, codes: Vec<Index<'g>>) -> Tensor<'g> {
        let mut codes = codes.into_iter();
        let latents = self.chains.iter().filter_map(|chain| {
            let entries = chain.codebooks.iter().zip(&mut codes).map(|(book, codes)| g.look_up(&book.entries, codes));
            let sum = entries.reduce(|sum, entry| sum + entry)?;
            Some(chain.projections.as_ref().map_or(sum, |[_, outward]| sum.linear(outward)))
        });
        latents.reduce(|semantic, acoustic| semantic + acoustic).expect("a runner has at least one codebook")
    }
}

fn vector(loader: &Loader, name: &str, values: impl Iterator<Item = f32>) -> Result<Weight> {
    let values: Vec<f32> = values.collect();
    Weight::new(loader.device(), HostTensor::from_f32(name, [values.len()], &values)?)
}
