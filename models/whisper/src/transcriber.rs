//! A recording of any length, a window at a time.

use ggml_common::{Error, Result};
use ggml_signal::Resampler;

use crate::windows::{SECOND, Window, Windows};
use crate::{
    Recognition, Recognizer, SAMPLE_RATE, Segment, TranscribeOptions, Transcript, Whisper, check_samples, duration_of,
    samples_in,
};

/// Transcribes a recording as it comes, in the memory of one window. The result does not depend on how it is divided.
#[derive(Debug)]
pub struct Transcriber {
    recognizer: Recognizer,
    recording: Recording,
    sample_rate: u32,
    options: TranscribeOptions,
}

impl Whisper {
    /// A transcriber of mono audio at `sample_rate` Hz.
    pub fn transcriber(&self, sample_rate: u32, options: &TranscribeOptions) -> Result<Transcriber> {
        let recording = Recording::new(self, sample_rate, options)?;
        Ok(Transcriber { recognizer: self.recognizer(), recording, sample_rate, options: options.clone() })
    }
}

impl Transcriber {
    /// Takes more samples, which lie in `[-1, 1]`, and gives the segments of each window that is now whole.
    /// After an error it is ready for another recording.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for piece in samples.chunks(self.sample_rate as usize) {
            if let Err(error) = self.recording.push(piece).and_then(|()| self.transcribe_into(&mut segments)) {
                return self.restart().and(Err(error));
            }
        }
        Ok(segments)
    }

    /// Ends the recording, and is ready for another. The result has the segments that [`Self::push`] has not given.
    pub fn finish(&mut self) -> Result<Transcript> {
        self.recording.end();
        let mut segments = Vec::new();
        let transcript = self.transcribe_into(&mut segments).map(|()| self.recording.transcript(segments));
        self.restart().and(transcript)
    }

    fn transcribe_into(&mut self, segments: &mut Vec<Segment>) -> Result<()> {
        while let Some(more) = self.recording.transcribe_window(&mut self.recognizer)? {
            segments.extend(more);
        }
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        self.recording = Recording::new(self.recognizer.whisper(), self.sample_rate, &self.options)?;
        Ok(())
    }
}

/// How far one recording has come. It holds no device memory, so many can share a [`Recognizer`].
#[derive(Debug)]
pub(crate) struct Recording {
    resampler: Resampler,
    windows: Windows,
    /// With the language, once that is detected.
    options: TranscribeOptions,
    /// In samples at the recording's own rate.
    received: u64,
}

impl Recording {
    pub(crate) fn new(whisper: &Whisper, sample_rate: u32, options: &TranscribeOptions) -> Result<Self> {
        options.check_for(whisper)?;
        Ok(Self {
            resampler: Resampler::new(sample_rate, SAMPLE_RATE).map_err(|why| Error::Request(why.to_string()))?,
            windows: Windows::new(whisper.window(), options.speech_only),
            options: options.clone(),
            received: 0,
        })
    }

    pub(crate) fn push(&mut self, samples: &[f32]) -> Result<()> {
        check_samples(samples, self.received)?;
        ggml_rs::Cancel::check()?;
        self.received += samples.len() as u64;
        self.windows.push(&self.resampler.push(samples));
        Ok(())
    }

    pub(crate) fn end(&mut self) {
        self.windows.push(&self.resampler.finish());
        self.windows.end();
    }

    /// The segments of the next window, or `None` if there is none yet. After an error it may be called again.
    pub(crate) fn transcribe_window(&mut self, recognizer: &mut Recognizer) -> Result<Option<Vec<Segment>>> {
        let Some(window) = self.windows.next() else { return Ok(None) };
        let recognition = recognizer.recognize(self.windows.samples(&window.span), &self.options)?;
        let (resume, whole_segments) = self.resume_after(&window, &recognition, recognizer.whisper());

        let start = duration_of(window.span.start);
        let mut segments: Vec<_> = recognition.segments.into_iter().take(whole_segments).collect();
        segments.iter_mut().for_each(|segment| segment.delay(start));
        if self.options.speech_only {
            segments.retain(|segment| self.windows.has_speech(samples_in(segment.start)..samples_in(segment.end)));
        }
        if !segments.is_empty() {
            self.options.language = Some(recognition.language);
        }
        self.windows.advance(resume);
        Ok(Some(segments))
    }

    /// Where the next window starts, and how many of this one's segments come before that.
    ///
    /// The model leaves a segment open if the window cut it, and may also stop early. Then the rest is heard again.
    fn resume_after(&self, window: &Window, recognition: &Recognition, whisper: &Whisper) -> (u64, usize) {
        let (vocabulary, segments) = (&whisper.vocabulary, &recognition.segments);
        let mut written = recognition.tokens.iter().rev().filter(|&&id| id != vocabulary.end);
        let mut is_timestamp = || written.next().is_some_and(|&id| id >= vocabulary.first_timestamp);
        let (is_closed, is_reopened) = (is_timestamp(), is_timestamp());
        let closed = segments.len().saturating_sub((!is_closed).into());
        let whole = (window.span.end, segments.len());
        let Some(last) = segments[..closed].last() else { return whole };

        let resume = window.span.start + samples_in(last.end);
        let unheard = window.span.end.saturating_sub(resume);
        let is_unfinished = match !is_closed || is_reopened {
            true => window.is_cut_short || unheard > SECOND / 2,
            false => self.options.speech_only && unheard > 2 * SECOND,
        };
        // A window must gain some ground, whatever the model writes.
        let has_gained = samples_in(last.end) >= whisper.window() as u64 / 30;
        if is_unfinished && has_gained { (resume, closed) } else { whole }
    }

    pub(crate) fn transcript(&self, segments: Vec<Segment>) -> Transcript {
        Transcript {
            language: self.options.language,
            is_translated: self.options.translate,
            duration: duration_of(self.windows.received()),
            segments,
        }
    }
}
