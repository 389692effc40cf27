//! Tells a client, and the log, how far behind its call is.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::backlog::FRAME;
use super::registry::{Answer, CallNumber};

const BETWEEN_NOTICES: Duration = Duration::from_secs(1);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

pub struct LagMeter {
    id: CallNumber,
    max_lag: Duration,
    is_always_wanted: bool,
    pub answered: u64,
    pub dropped: u64,
    client: Throttle,
    log: Throttle,
}

/// The count of dropped frames that was last given, and when.
#[derive(Default)]
struct Throttle(u64, Option<Instant>);

impl Throttle {
    /// Whether more frames were dropped since the last report, at least `pause` ago. If so, this counts as a report.
    fn is_due(&mut self, dropped: u64, pause: Duration) -> bool {
        let is_due = dropped > self.0 && self.1.is_none_or(|last| last.elapsed() >= pause);
        if is_due {
            *self = Self(dropped, Some(Instant::now()));
        }
        is_due
    }
}

impl LagMeter {
    pub fn new(id: CallNumber, max_lag: Duration, is_always_wanted: bool) -> Self {
        Self {
            id,
            max_lag,
            is_always_wanted,
            answered: 0,
            dropped: 0,
            client: Throttle::default(),
            log: Throttle::default(),
        }
    }

    /// Counts an answer, and gives the report that should go before it, if any.
    pub fn count(&mut self, answer: &Answer) -> Option<Value> {
        self.answered += 1;
        self.dropped = answer.to.number + 1 - self.answered;
        self.warn(BETWEEN_WARNINGS);
        // No other answer may come soon to carry the news.
        let pause = if answer.has_caught_up { Duration::ZERO } else { BETWEEN_NOTICES };
        (self.client.is_due(self.dropped, pause) || self.is_always_wanted).then(|| {
            json!({
                "lag": answer.to.arrived.elapsed().as_millis() as f64 / 1e3,
                "max_lag": self.max_lag.as_secs_f64(),
                "answered": seconds(self.answered),
                "dropped": seconds(self.dropped),
            })
        })
    }

    fn warn(&mut self, pause: Duration) {
        if self.log.is_due(self.dropped, pause) {
            let (id, most, dropped, all) =
                (self.id, self.max_lag, seconds(self.dropped), seconds(self.dropped + self.answered));
            tracing::warn!(
                "call {id} is behind: {dropped} s of its {all} s of input were dropped to keep the lag under {most:?}"
            );
        }
    }
}

impl Drop for LagMeter {
    fn drop(&mut self) {
        self.warn(Duration::ZERO);
    }
}

fn seconds(frames: u64) -> f64 {
    (u128::from(frames) * FRAME.as_millis()) as f64 / 1e3
}
