//! The whole network.

use std::sync::Arc;

use ggml_rs::{Device, HostTensor, Loader, Result, Session, Weight};

use crate::config::Config;
use crate::decoder::Decoder;
use crate::encoder::Encoder;
use crate::layout::Layout;
use crate::weights::Weights;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) config: Config,
    pub(crate) device: Device,
    pub(crate) encoder: Arc<Encoder>,
    pub(crate) decoder: Arc<Decoder>,
    /// For each layer, cross-attention's output in the unconditional row.
    pub(crate) blanks: Vec<Weight>,
    /// Whether its device's attention does, with caches of this type.
    pub(crate) skips_hidden_keys: bool,
}

impl Model {
    pub(crate) fn load(loader: &Loader, layout: Layout, config: Config) -> Result<Self> {
        loader.check_room(Layout::role)?;
        let encoder = Encoder::load(&Weights::of_stack(loader, layout, "encoder", config.encoder), config.encoder)?;
        let decoder = Decoder::load(&Weights::of_stack(loader, layout, "decoder", config.decoder), &config)?;
        let (device, encoder, decoder) = (loader.device().clone(), Arc::new(encoder), Arc::new(decoder));
        let skips_hidden_keys = device.capabilities().skips_hidden_keys && !decoder.is_f32();
        let mut model = Self { config, device, encoder, decoder, blanks: Vec::new(), skips_hidden_keys };
        model.blanks = model.attend_to_blank()?;
        Ok(model)
    }

    /// Guidance compares against a text of zero bytes. All its positions encode alike, so attending to it gives one
    /// vector in each layer, whatever the query and the length.
    fn attend_to_blank(&self) -> Result<Vec<Weight>> {
        let (encoder, decoder, mut session) = (self.encoder.clone(), self.decoder.clone(), Session::new(&self.device)?);
        let mut plan = session.plan((), move |g, ()| {
            let zero = g.constant_indices([0]);
            let text = encoder.forward(g, zero, zero);
            decoder.layers.iter().map(|layer| layer.cross.output_for_one(text).output()).collect::<Vec<_>>()
        })?;
        let (out, shape) = (plan.run(&mut session, (), |_, _| {})?, [1, 1, self.config.decoder.width]);
        let upload = |&output| Weight::new(&self.device, HostTensor::from_f32("blank text", shape, out.get(output)?)?);
        out.io.iter().map(upload).collect()
    }
}
