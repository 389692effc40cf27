//! What the assistant has said aloud, and how much of that the user has heard.

use std::time::Duration;

use ggml_models::text::floor_char_boundary;

/// A time, counted in two ways: a client that sends audio faster than it is spoken lives by its audio.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub clock: Duration,
    pub input: Duration,
}

impl Moment {
    /// When audio of `length` ends, if it is sent `now` to a client that is playing until this moment.
    pub fn then(self, now: Self, length: Duration) -> Self {
        Self { clock: self.clock.max(now.clock) + length, input: self.input.max(now.input) + length }
    }

    fn time_left(self, now: Self) -> Duration {
        self.clock.saturating_sub(now.clock).min(self.input.saturating_sub(now.input))
    }
}

#[derive(Clone, Default)]
pub struct Spoken {
    pub text: String,
    /// Times in the audio, each with the bytes of `text` that have been said by then. Both only grow.
    pub cues: Vec<(Duration, usize)>,
    /// Of the audio that was sent.
    pub length: Duration,
    /// Whether that has all of the text.
    pub is_whole: bool,
    /// When a client that plays it as it comes will have played it all.
    pub ends: Moment,
    /// Where it was cut off. The rest is kept, since the client may know better than our estimate.
    pub heard: Option<Duration>,
}

impl Spoken {
    /// Cuts it off where it is playing `now`, unless it has ended or been cut.
    pub fn interrupt(&mut self, now: Moment) -> Option<Duration> {
        let left = self.ends.time_left(now);
        (self.heard.is_none() && !left.is_zero()).then(|| *self.heard.insert(self.length.saturating_sub(left)))
    }

    /// The whole words that were heard. Between two cues, the text is taken to pass evenly.
    pub fn heard_text(&self) -> &str {
        let heard = self.heard.unwrap_or(self.length);
        if self.is_whole && heard == self.length {
            return &self.text;
        }
        let passed = self.cues.partition_point(|&(time, _)| time <= heard);
        let (from, said) = self.cues[..passed].last().copied().unwrap_or_default();
        let more = self.cues.get(passed).map_or(0, |&(to, end)| {
            ((heard - from).div_duration_f64(to - from) * end.saturating_sub(said) as f64) as usize
        });
        let unsure = self.text.get(said..floor_char_boundary(&self.text, said + more)).unwrap_or_default();
        self.text[..floor_char_boundary(&self.text, said + unsure.rfind(char::is_whitespace).unwrap_or(0))].trim_end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn only_words_that_have_ended_were_heard() {
        let cues = vec![(ms(400), 4), (ms(900), 9), (ms(1900), 29)];
        let mut spoken = Spoken { text: "Oui, thé is what we all like".into(), cues, ..Default::default() };
        let cases = [(0, ""), (399, ""), (400, "Oui,"), (899, "Oui,"), (900, "Oui, thé"), (1400, "Oui, thé is what")];
        for (time, text) in cases.into_iter().chain([(1900, "Oui, thé is what we all like")]) {
            spoken.heard = Some(ms(time));
            assert_eq!(spoken.heard_text(), text, "{time}");
        }
        // The response was cancelled before the rest was sent.
        (spoken.heard, spoken.length) = (None, ms(900));
        assert_eq!(spoken.heard_text(), "Oui, thé");
    }

    #[test]
    fn playback_waits_for_late_audio_and_follows_the_faster_clock() {
        let at = |clock, input| Moment { clock: ms(clock), input: ms(input) };
        // A second is sent at 1 s, and two more at 3 s, after a second with nothing to play.
        let ends = Moment::default().then(at(1000, 0), ms(1000)).then(at(3000, 0), ms(2000));
        let heard = |now| Spoken { length: ms(3000), ends, ..Default::default() }.interrupt(now);
        assert_eq!(heard(at(3500, 0)), Some(ms(1500)));
        assert_eq!(heard(at(3500, 2700)), Some(ms(2700)));
        assert_eq!(heard(at(5000, 0)), None);
    }
}
