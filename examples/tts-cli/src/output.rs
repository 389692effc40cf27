//! Where the audio goes while it is generated: a file, stdout, the sound card, or one of the first two and the card.

use std::io::{self, IsTerminal, Stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggml_audio::{AudioFile, AudioStream, Format};

use crate::args::Args;

enum Saved {
    File(AudioFile),
    Stdout(AudioStream<Stdout>),
}

pub struct Output {
    saved: Option<Saved>,
    #[cfg(feature = "play")]
    player: Option<ggml_audio::Player>,
    pub sample_rate: u32,
}

impl Output {
    /// Refuses what [`Self::open`] would, before there is a model.
    pub fn check(args: &Args) -> Result<()> {
        // A pipe's reader would take a trial for the whole stream.
        let is_pipe =
            args.audio_path().is_some_and(|path| path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()));
        if is_pipe { Ok(()) } else { Self::open(args, 24_000).map(drop) }
    }

    pub fn open(args: &Args, model_rate: u32) -> Result<Self> {
        let format = args.audio_path().map(Format::from_path).transpose()?.unwrap_or(Format::Wav);
        let sample_rate = args.sample_rate.unwrap_or(format.nearest_rate(model_rate));
        let save = |path: &Path| {
            if !args.writes_to_stdout() {
                return Ok(Saved::File(AudioFile::create_sparing(path, format, sample_rate, &args.inputs())?));
            }
            ensure!(!io::stdout().is_terminal(), "stdout is a terminal: pipe the audio to a player, or name a file");
            Ok(Saved::Stdout(AudioStream::new(io::stdout(), format, sample_rate)?))
        };
        Ok(Self {
            saved: args.audio_path().map(save).transpose()?,
            #[cfg(feature = "play")]
            player: args.play.then(|| ggml_audio::Player::new(sample_rate)).transpose()?,
            sample_rate,
        })
    }

    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        match &mut self.saved {
            Some(Saved::File(file)) => file.write(samples)?,
            Some(Saved::Stdout(stream)) => stream.write(samples)?,
            None => {}
        }
        // In tenths of a second, as the player makes us wait, and Ctrl-C should not.
        #[cfg(feature = "play")]
        if let Some(player) = &mut self.player {
            let parts = samples.chunks(self.sample_rate as usize / 10);
            parts.take_while(|_| ggml_models::Cancel::check().is_ok()).try_for_each(|part| player.write(part))?;
        }
        Ok(())
    }

    /// Ends speech that was interrupted. It gives the file that has it, which is never one that existed.
    pub fn keep_fragment(self) -> Result<Option<PathBuf>> {
        match self.saved {
            Some(Saved::File(file)) => Ok(file.keep_fragment()?),
            _ => self.finish().map(|()| None),
        }
    }

    /// Completes what is saved, and unless a signal has come waits for it to be played.
    pub fn finish(self) -> Result<()> {
        match self.saved {
            Some(Saved::File(file)) => file.finish()?,
            Some(Saved::Stdout(stream)) => _ = stream.finish()?,
            None => {}
        }
        #[cfg(feature = "play")]
        if let Some(player) = self.player.filter(|_| ggml_models::Cancel::check().is_ok()) {
            player.finish()?;
        }
        Ok(())
    }
}
