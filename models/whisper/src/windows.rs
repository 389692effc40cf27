//! Cuts a recording into windows that start and end with speech, and holds little more than one of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use ggml_signal::{SpeechDetector, SpeechEdge};

use crate::SAMPLE_RATE;

/// Lengths are in samples.
pub(crate) const SECOND: u64 = SAMPLE_RATE as u64;
/// What is kept before and after speech.
const LEAD: u64 = SECOND / 5;
const TRAIL: u64 = SECOND / 5;
/// A window may end in a pause of this length, and must end in a `GAP`, where the model might invent text.
const PAUSE: Duration = Duration::from_millis(200);
const GAP: u64 = 5 * SECOND;
/// The detector has settled all that is older than this.
const DELAY: u64 = SpeechDetector::LOOKBACK as u64 + LEAD;
/// It hears this much between decisions, which so do not depend on how the audio was divided.
const BLOCK: u64 = SECOND / 10;

/// A part of the recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) span: Range<u64>,
    /// Whether speech may go on past its end.
    pub(crate) is_cut_short: bool,
}

#[derive(Debug)]
pub(crate) struct Windows {
    length: u64,
    detector: Option<SpeechDetector>,
    /// The recording from `offset` on.
    samples: Vec<f32>,
    offset: u64,
    /// How far the detector has come.
    heard: u64,
    /// Speech that is yet to be transcribed, with its lead and trail. If it has not ended, the last ends at `u64::MAX`.
    speech: VecDeque<Range<u64>>,
    has_ended: bool,
}

impl Windows {
    /// Unless it `detects` speech, all of the recording counts as that.
    pub(crate) fn new(length: usize, detects: bool) -> Self {
        Self {
            length: length as u64,
            detector: detects.then(|| SpeechDetector::new(PAUSE)),
            samples: Vec::new(),
            offset: 0,
            heard: 0,
            speech: (!detects).then_some(0..u64::MAX).into_iter().collect(),
            has_ended: false,
        }
    }

    pub(crate) fn push(&mut self, samples: &[f32]) {
        self.samples.extend_from_slice(samples);
    }

    /// No more audio will come.
    pub(crate) fn end(&mut self) {
        self.has_ended = true;
    }

    /// The length of the recording so far.
    pub(crate) fn received(&self) -> u64 {
        self.offset + self.samples.len() as u64
    }

    /// The next window, once no later audio could change it. It stays the next until [`Self::advance`].
    pub(crate) fn next(&mut self) -> Option<Window> {
        loop {
            if let Some(window) = self.settled() {
                return Some(window);
            }
            let until = (self.heard + BLOCK).min(self.received());
            if until == self.heard || until < self.heard + BLOCK && !self.has_ended {
                self.forget();
                return None;
            }
            self.hear(until);
        }
    }

    pub(crate) fn samples(&self, span: &Range<u64>) -> &[f32] {
        &self.samples[(span.start - self.offset) as usize..(span.end - self.offset) as usize]
    }

    pub(crate) fn has_speech(&self, span: Range<u64>) -> bool {
        self.speech.iter().any(|speech| speech.start <= span.end && span.start < speech.end.min(self.received()))
    }

    /// All before `position` is transcribed. A trail that is left of some speech is not worth a window.
    pub(crate) fn advance(&mut self, position: u64) {
        self.speech.retain(|speech| speech.start >= position || speech.end > position + TRAIL);
        self.speech.iter_mut().for_each(|speech| speech.start = speech.start.max(position));
    }

    fn hear(&mut self, until: u64) {
        let block = &self.samples[(self.heard - self.offset) as usize..(until - self.offset) as usize];
        for edge in self.detector.as_mut().map(|detector| detector.push(block)).unwrap_or_default() {
            match (edge, self.speech.back_mut()) {
                (SpeechEdge::Start(at), last) => {
                    let earliest = last.map_or(self.offset, |last| last.end);
                    self.speech.push_back(at.saturating_sub(LEAD).max(earliest)..u64::MAX);
                }
                (SpeechEdge::End(at), Some(last)) => last.end = (at + TRAIL).max(last.start),
                (SpeechEdge::End(_), None) => {}
            }
        }
        self.speech.retain(|speech| !speech.is_empty());
        self.heard = until;
    }

    fn settled(&self) -> Option<Window> {
        let (start, received) = (self.speech.front()?.start, self.received());
        let is_all_heard = self.has_ended && self.heard == received;
        let limit = start + self.length;
        // The end of the last speech that fits whole.
        let mut end = None;
        for speech in &self.speech {
            let own_end = if is_all_heard { speech.end.min(received) } else { speech.end };
            if own_end > limit || end.is_some_and(|end| speech.start >= end + GAP) {
                break;
            }
            end = Some(own_end);
        }
        let is_before_gap = |end: u64| self.heard >= end + GAP + DELAY && !self.has_speech(end..end + GAP - 1);
        let is_settled = is_all_heard || self.heard >= limit + DELAY || end.is_some_and(is_before_gap);
        let window = Window { span: start..end.unwrap_or(limit), is_cut_short: end.is_none() };
        (is_settled && start < received).then_some(window)
    }

    fn forget(&mut self) {
        let needed = self.speech.front().map_or(self.heard.saturating_sub(DELAY), |speech| speech.start);
        let needed = needed.clamp(self.offset, self.heard);
        self.samples.drain(..(needed - self.offset) as usize);
        self.offset = needed;
    }
}

#[cfg(test)]
mod tests {
    use ggml_test_support::whisper::clip;

    use super::*;

    /// The windows of `audio`, in seconds, and the most samples that were ever held.
    fn cut(audio: &[f32], seconds: usize, detects: bool, piece: usize) -> (Vec<(f32, f32, bool)>, usize) {
        let (mut windows, mut all, mut held) = (Windows::new(seconds * SECOND as usize, detects), Vec::new(), 0);
        for piece in audio.chunks(piece).map(Some).chain([None]) {
            match piece {
                Some(piece) => windows.push(piece),
                None => windows.end(),
            }
            held = held.max(windows.samples.len());
            while let Some(Window { span, is_cut_short }) = windows.next() {
                assert_eq!(windows.samples(&span), &audio[span.start as usize..span.end as usize]);
                all.push((span.start as f32 / SECOND as f32, span.end as f32 / SECOND as f32, is_cut_short));
                windows.advance(span.end);
            }
        }
        (all, held)
    }

    /// The clip of 1.45 s, starting at each of these seconds.
    fn spoken_at(starts: &[usize], seconds: usize) -> Vec<f32> {
        let (mut audio, clip) = (vec![0.0; seconds * SECOND as usize], clip());
        starts.iter().for_each(|start| audio[start * SECOND as usize..][..clip.len()].copy_from_slice(&clip));
        audio
    }

    #[test]
    fn windows_hold_whole_utterances_and_end_at_gaps_however_the_audio_comes() {
        let audio = spoken_at(&[3, 6, 9, 12, 15, 25, 100], 120);
        let (windows, held) = cut(&audio, 10, true, 1000);
        let expected = [(3.0, 10.45), (12.0, 16.45), (25.0, 26.45), (100.0, 101.45)];
        assert_eq!(windows.len(), expected.len(), "{windows:?}");
        for (&(start, end, is_cut_short), (first, last)) in windows.iter().zip(expected) {
            assert!((first - 0.3..=first).contains(&start) && (end - last).abs() < 0.3 && !is_cut_short, "{windows:?}");
        }
        assert!(held < 12 * SECOND as usize, "{held}");
        for piece in [77, 16_001, usize::MAX] {
            assert_eq!(cut(&audio, 10, true, piece).0, windows);
        }
    }

    #[test]
    fn with_no_pause_or_no_detector_windows_are_full() {
        let (windows, held) = cut(&vec![0.0; 25 * SECOND as usize], 10, false, 1000);
        assert_eq!(windows, [(0.0, 10.0, true), (10.0, 20.0, true), (20.0, 25.0, false)]);
        assert!(held < 12 * SECOND as usize);
        let (windows, _) = cut(&spoken_at(&[1], 4), 1, true, 1000);
        assert!(matches!(windows[..], [(_, a, true), (b, _, _), ..] if a == b), "{windows:?}");
        assert_eq!(cut(&[], 10, false, 1).0, []);
    }
}
