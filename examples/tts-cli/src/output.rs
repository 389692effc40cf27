//! Where the audio goes while it is generated: a file, stdout, the sound card, or one of the first two and the card.

use std::io::{self, IsTerminal, Stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ggml_audio::{AudioFile, AudioStream, ChapterMark, Format};

use crate::args::Args;

enum Saved {
    File(AudioFile),
    Stdout(AudioStream<Stdout>),
}

pub struct Output {
    saved: Option<Saved>,
    #[cfg(feature = "play")]
    player: Option<ggml_audio::Player>,
    format: Format,
    #[cfg(feature = "play")]
    sample_rate: u32,
}

impl Output {
    /// The rate that was asked for, or else the nearest to the model's that the format has.
    pub fn rate(args: &Args, model_rate: u32) -> Result<u32> {
        Ok(args.sample_rate.unwrap_or(format(args.audio_path())?.nearest_rate(model_rate)))
    }

    pub fn open(args: &Args, path: Option<&Path>, sample_rate: u32) -> Result<Self> {
        let format = format(args.audio_path())?;
        let save = |path: &Path| {
            if !args.writes_to_stdout() {
                return Ok(Saved::File(AudioFile::create_sparing(path, format, sample_rate, &args.inputs())?));
            }
            ensure!(!io::stdout().is_terminal(), "stdout is a terminal: pipe the audio to a player, or name a file");
            Ok(Saved::Stdout(AudioStream::new(io::stdout(), format, sample_rate)?))
        };
        Ok(Self {
            saved: path.map(save).transpose()?,
            #[cfg(feature = "play")]
            player: args.play.then(|| ggml_audio::Player::new(sample_rate)).transpose()?,
            format,
            #[cfg(feature = "play")]
            sample_rate,
        })
    }

    /// The result is how many marks it can have.
    pub fn mark_chapter(&mut self, mark: ChapterMark) -> usize {
        let Some(Saved::File(file)) = &mut self.saved else { return 0 };
        file.mark_chapter(mark);
        self.format.max_chapters()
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

fn format(path: Option<&Path>) -> Result<Format> {
    Ok(path.map(Format::from_path).transpose()?.unwrap_or(Format::Wav))
}
