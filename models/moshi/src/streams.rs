//! A call's 17 streams of tokens, and the delays between them.
//!
//! A frame holds the tokens of one moment. The network reads columns instead: column `c` has each stream's token from
//! frame `c - delay`, and a step on it predicts the model's own part of column `c + 1`. Frame 0 is all start tokens.

use std::array::from_fn;

use crate::config::Config;
use crate::frame::{Codes, MAX_DELAY, OWN, STREAMS, Tokens, delay_of};

/// From the oldest frame that a column reads to the one after it.
const KEPT: usize = MAX_DELAY + 2;

/// Column `at` of the frames that `frame` gives by their number.
pub(crate) fn column<'f>(config: &Config, at: usize, frame: impl Fn(usize) -> &'f Tokens) -> Tokens {
    from_fn(|stream| match at.saturating_sub(delay_of(stream, config.delay)) {
        0 => config.start_token(stream),
        number => frame(number)[stream],
    })
}

/// The latest frames of a call that is past its prompt.
#[derive(Clone, Debug)]
pub(crate) struct Streams {
    frames: [Tokens; KEPT],
    /// The frames that the prompt gave, which drawn tokens do not replace.
    given: usize,
    /// The column of the next step.
    position: usize,
}

impl Streams {
    /// The first step reads the column of the prompt's last frame. So after a prompt, as in PersonaPlex's own code,
    /// the user is heard one step later than without one.
    pub(crate) fn after(prompt: &[Tokens]) -> Self {
        let mut frames = [[0; STREAMS]; KEPT];
        for (number, frame) in prompt.iter().enumerate() {
            frames[number % KEPT] = *frame;
        }
        Self { frames, given: prompt.len(), position: prompt.len().saturating_sub(1) }
    }

    /// Takes the user's next frame, and gives the column to step on. Until [`Self::advance`], another may replace it.
    pub(crate) fn hear(&mut self, config: &Config, user: &Codes) -> Tokens {
        self.frames[(self.position + self.given.min(1)) % KEPT][OWN..].copy_from_slice(user);
        column(config, self.position, |number| &self.frames[number % KEPT])
    }

    /// Takes what the step drew, and gives the model's part of the frame that this completes.
    pub(crate) fn advance(&mut self, config: &Config, drawn: &[u32; OWN]) -> Option<[u32; OWN]> {
        self.position += 1;
        for (stream, &token) in drawn.iter().enumerate() {
            if let Some(number) = self.position.checked_sub(delay_of(stream, config.delay)).filter(|&n| n >= self.given)
            {
                self.frames[number % KEPT][stream] = token;
            }
        }
        let whole = self.position.checked_sub(config.delay).filter(|&number| number > 0)?;
        Some(from_fn(|stream| self.frames[whole % KEPT][stream]))
    }
}
