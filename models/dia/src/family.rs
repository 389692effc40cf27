//! Finds Dia's codec, and applies the caller's rules.

use std::path::{Path, PathBuf};

use ggml_common::{LoadOptions, Result};
use ggml_dac::Dac;
use ggml_rs::Checkpoint;
use ggml_speech::{SpeechFamily, Tts};

use crate::layout::Layout;
use crate::{Dia, Release, Rules};

/// Dia as a [`SpeechFamily`].
#[derive(Debug, Default)]
pub struct Family {
    /// `None` is the codec in the model's GGUF, or else `descript/dac_44khz` from the Hub.
    pub codec: Option<PathBuf>,
    /// Overrides [`Rules::cross_rope`].
    pub cross_rope: Option<bool>,
    /// Overrides [`Rules::sampling`].
    pub sampling: Option<Release>,
}

impl Family {
    fn codec_for(&self, dia: &Path, options: &LoadOptions) -> Result<PathBuf> {
        let codec = match &self.codec {
            Some(name) => name,
            None if Dac::recognizes(&Checkpoint::open(dia)?) => dia,
            None => Path::new("descript/dac_44khz"),
        };
        ggml_files::locate(codec, &options.progress)
    }

    fn overridden(&self, mut rules: Rules) -> Rules {
        rules.cross_rope = self.cross_rope.unwrap_or(rules.cross_rope);
        rules.sampling = self.sampling.unwrap_or(rules.sampling);
        rules
    }
}

impl SpeechFamily for Family {
    fn name(&self) -> &str {
        "Dia"
    }

    fn hub_id(&self, short_name: &str) -> Option<String> {
        short_name.eq_ignore_ascii_case("dia").then(|| "nari-labs/Dia-1.6B-0626".into())
    }

    fn recognizes(&self, path: &Path) -> bool {
        Checkpoint::open(path).is_ok_and(|checkpoint| Layout::of(&checkpoint).is_ok())
    }

    fn load(&self, path: &Path, _: bool, options: &LoadOptions) -> Result<Box<dyn Tts>> {
        let options = &options.clone().on(options.resolve_device()?);
        let dia = match self.codec_for(path, options)? {
            codec if codec == path => Dia::load_with_its_codec(path, options)?,
            codec => Dia::load(path, Dac::load(codec, options)?, options)?,
        };
        let rules = self.overridden(dia.rules());
        Ok(Box::new(dia.with_rules(rules)))
    }

    fn convert(&self, path: &Path, _: bool, target: &Path, options: &LoadOptions) -> Result<Vec<String>> {
        crate::convert([path, &self.codec_for(path, options)?], target, |rules| self.overridden(rules), options)
    }
}
