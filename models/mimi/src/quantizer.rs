//! The split residual quantiser: a semantic and an acoustic chain of codebooks, which both start from the latent.

use std::collections::HashSet;

use ggml_rs::{Graph, HostTensor, Index, Loader, Matrix, Result, Table, Tensor, Weight};

use crate::config::Config;

/// The least that an entry counts as having been used.
const LEAST_USAGE: f32 = 1e-5;

#[derive(Debug)]
struct Codebook {
    entries: Table,
    /// The same memory, for products with every entry.
    products: Matrix,
    /// `-|entry|² / 2`. With it added, the largest product is that of the nearest entry.
    offsets: Weight,
}

impl Codebook {
    fn load(loader: &Loader, config: &Config, [sums, usage]: [String; 2]) -> Result<Self> {
        let (size, width) = (config.codebook_size, config.code_width);
        let mut values = loader.read(&sums, [size, width])?.to_f32()?;
        for (entry, usage) in values.chunks_mut(width).zip(loader.read(&usage, [size])?.to_f32()?) {
            entry.iter_mut().for_each(|value| *value /= usage.max(LEAST_USAGE));
        }
        // A GPU's argmax gives any of equal scores, so an entry that repeats an earlier one is put out of reach.
        let mut seen = HashSet::new();
        let offset = |entry: &[f32]| {
            let is_first = seen.insert(entry.iter().map(|value| value.to_bits()).collect::<Vec<_>>());
            let square: f64 = entry.iter().map(|&value| f64::from(value).powi(2)).sum();
            if is_first { (square / -2.0) as f32 } else { f32::MIN }
        };
        let offsets: Vec<_> = values.chunks(width).map(offset).collect();
        let offsets = Weight::new(loader.device(), HostTensor::from_f32(&sums, [size], &offsets)?)?;
        let values = HostTensor::from_f32(sums, [size, width], &values)?;
        let (entries, products) = Table::tied(loader.device(), values)?;
        Ok(Self { entries, products, offsets })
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
    codebook_size: usize,
}

impl Quantizer {
    pub(crate) fn load(loader: &Loader, config: &Config) -> Result<Self> {
        let chains = [Chain::load(loader, config, 0)?, Chain::load(loader, config, 1)?];
        Ok(Self { chains, codebook_size: config.codebook_size })
    }

    pub(crate) fn codebook_size(&self) -> usize {
        self.codebook_size
    }

    /// `[.., width]` to the first `count` codes, `[.., count]`. They are NaN in a frame whose scores are not finite.
    pub(crate) fn encode<'g>(&self, latent: Tensor<'g>, count: usize) -> Tensor<'g> {
        let mut codes = Vec::new();
        let mut total = None;
        for chain in &self.chains {
            let mut residual = chain.projections.as_ref().map_or(latent, |[inward, _]| latent.linear(inward));
            for codebook in chain.codebooks.iter().take(count - codes.len()) {
                let products = residual.linear(&codebook.products);
                total = Some(total.map_or(products, |total| total + products));
                let nearest = (products + &codebook.offsets).argmax(-1);
                codes.push(nearest.float());
                residual = residual - latent.graph().look_up(&codebook.entries, nearest).reshape(residual.shape());
            }
        }
        let codes = codes.into_iter().reduce(|all, code| all.concat(code, -1));
        let (codes, total) = codes.zip(total).expect("a runner has at least one codebook");
        // An argmax hides a NaN, which adding zero times the products brings back.
        codes + total.sum(-1) * 0.0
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
