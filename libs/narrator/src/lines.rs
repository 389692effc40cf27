//! A script's sentences in phonemes, a little ahead of the audio.

use std::collections::VecDeque;
use std::ops::Range;

use ggml_common::Result;
use ggml_document::{Chapter, Gap, Passage, Reading, Script};
use ggml_phonemes::Given;
use ggml_rs::Cancel;
use ggml_speech::{Sentence, warn_once};

use crate::{Role, Synthesizer};

/// The bytes that are read at a time. So a short text's warnings are all known before its first audio.
const READ_AHEAD: usize = 4096;

/// A sentence that is yet to be said.
pub(crate) struct Line {
    pub(crate) sentence: Sentence,
    pub(crate) voice: usize,
    /// Each word's bytes in the written sentence, and its characters in the phonemes.
    pub(crate) words: Vec<(Range<usize>, Range<usize>)>,
    /// What comes before it.
    pub(crate) gap: Gap,
    pub(crate) chapter: Option<Chapter>,
}

pub(crate) struct Lines {
    script: Script,
    roles: Vec<Role>,
    voice: usize,
    ready: VecDeque<Line>,
    /// The gap and the chapter of passages that had nothing to say.
    silent: Passage,
    /// How many lines have been read, and from how many bytes.
    count: usize,
    bytes: usize,
}

impl Lines {
    pub(crate) fn new(script: Script, roles: Vec<Role>) -> Self {
        Self { script, roles, voice: 0, ready: VecDeque::new(), silent: Passage::default(), count: 0, bytes: 0 }
    }

    /// Makes sure of the next line and the one after it, if the script has them.
    pub(crate) fn read_ahead(&mut self, synthesizer: &impl Synthesizer, warnings: &mut Vec<String>) -> Result<()> {
        let enough = if self.ready.len() < 2 { self.bytes + READ_AHEAD } else { 0 };
        while self.ready.len() < 2 || self.bytes < enough {
            Cancel::check()?;
            let Some(mut passage) = self.script.next() else { break };
            passage.follow(std::mem::take(&mut self.silent));
            self.add(passage, synthesizer, warnings);
        }
        warnings.extend(self.script.take_warnings());
        Ok(())
    }

    pub(crate) fn pop(&mut self) -> Option<Line> {
        self.ready.pop_front()
    }

    /// What comes before the next line. At the end there is nothing, unless the text asks for a pause.
    pub(crate) fn gap(&self) -> Option<Gap> {
        self.ready.front().map(|line| line.gap).or(Some(self.silent.gap).filter(|gap| !gap.asked().is_zero()))
    }

    /// How many lines are left. For text that has not been read, it is an estimate.
    pub(crate) fn left(&self) -> usize {
        self.ready.len() + (self.script.bytes_left() as f64 * self.count as f64 / self.bytes.max(1) as f64) as usize
    }

    fn add<S: Synthesizer>(&mut self, mut passage: Passage, synthesizer: &S, warnings: &mut Vec<String>) {
        if let Some(speaker) = passage.turn.take() {
            self.voice = speaker % self.roles.len();
            if speaker != self.voice {
                let (tag, name) = (speaker + 1, &self.roles[self.voice].name);
                warn_once(warnings, format!("no voice was named for [S{tag}], so {name} speaks: name voices as a,b"));
            }
        }
        let Role { name, phonemizer } = &self.roles[self.voice];
        let given = passage.readings.iter().map(|(span, reading)| match reading {
            Reading::Respelling(text) => (span.clone(), Given::Respelling(text)),
            Reading::Phonemes(phonemes) => (span.clone(), Given::Phonemes(phonemes)),
        });
        let spoken = phonemizer.phonemize_with(&passage.text, &given.collect::<Vec<_>>());
        spoken.warnings.iter().for_each(|warning| warn_once(warnings, warning.to_string()));
        self.bytes += passage.text.len();

        for spoken in &spoken.sentences {
            let (phonemes, words) = spoken.aligned(S::NOTATION);
            let missing = synthesizer.missing(self.voice, phonemes);
            for symbol in &missing {
                warn_once(warnings, format!("{} lacks the phoneme {symbol:?}, so it is left out", S::NAME));
            }
            if !phonemes.chars().any(|symbol| symbol.is_alphabetic() && !missing.contains(&symbol)) {
                continue;
            }
            // A passage has a newline only in a broken word.
            let written = |end: usize| passage.text[spoken.written().start..end].replace('\n', "");
            let words = words
                .into_iter()
                .map(|word| (written(word.written.start).len()..written(word.written.end).len(), word.symbols));
            let mut sentence = Sentence::default();
            (sentence.written, sentence.text) = (written(spoken.written().end), spoken.text().into());
            (sentence.phonemes, sentence.voice) = (phonemes.into(), name.clone());
            let (gap, chapter) = (std::mem::take(&mut passage.gap), passage.chapter.take());
            self.ready.push_back(Line { sentence, voice: self.voice, words: words.collect(), gap, chapter });
            self.count += 1;
        }
        self.silent = passage;
    }
}
