//! A call's input that the model has yet to hear, and what is dropped from it to keep up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ggml_models::moshi::{FRAME_SAMPLES, SAMPLE_RATE};

pub const FRAME: Duration = Duration::from_millis(1000 * FRAME_SAMPLES as u64 / SAMPLE_RATE as u64);
/// How far ahead of real time a client may send, beyond the lag.
const MAX_AHEAD: Duration = Duration::from_secs(60);

/// Where a frame stood in the client's stream, and when it came.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub number: u64,
    pub arrived: Instant,
}

/// How long a step is expected to take.
#[derive(Clone, Copy)]
pub struct StepTime {
    pub usual: Duration,
    pub worst: Duration,
}

struct Frame {
    stamp: Stamp,
    /// When a microphone would have heard it. That is before its arrival if the network held it up.
    spoken: Instant,
    samples: Vec<f32>,
}

pub struct Backlog {
    frames: VecDeque<Frame>,
    received: u64,
    last_spoken: Option<Instant>,
    max_lag: Duration,
}

impl Backlog {
    pub fn new(max_lag: Duration) -> Self {
        Self { frames: VecDeque::new(), received: 0, last_spoken: None, max_lag }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn push(&mut self, samples: Vec<f32>, arrived: Instant) {
        if self.length() >= self.max_lag + MAX_AHEAD {
            self.frames.pop_front();
        }
        let spoken = self.last_spoken.map_or(arrived, |last| arrived.min(last + FRAME));
        self.frames.push_back(Frame { stamp: Stamp { number: self.received, arrived }, spoken, samples });
        (self.received, self.last_spoken) = (self.received + 1, Some(spoken));
    }

    /// The frame to answer next. The oldest are dropped until both that frame and the newest can be answered in time, with
    /// one step to spare. The newest is never dropped.
    pub fn take(&mut self, now: Instant, step: StepTime) -> Option<(Stamp, Vec<f32>)> {
        loop {
            let oldest = self.frames.pop_front()?;
            let Some(newest) = self.frames.back() else { return Some((oldest.stamp, oldest.samples)) };
            let is_late = |frame: &Frame, wait: Duration| now - frame.stamp.arrived + wait > self.max_lag;
            // All of a stall's input could be answered at once, but the client would then play it that much later for good.
            let was_held_up = self.length() + FRAME > self.max_lag && now - oldest.spoken > self.max_lag;
            if !(was_held_up
                || is_late(&oldest, 2 * step.worst)
                || is_late(newest, step.usual * (self.frames.len() as u32 + 2)))
            {
                return Some((oldest.stamp, oldest.samples));
            }
        }
    }

    fn length(&self) -> Duration {
        FRAME * self.frames.len() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn play(count: u32, gap: Duration, expected: Duration, took: impl Fn(usize) -> Duration) -> (Vec<u64>, Duration) {
        answer((0..count).map(|number| gap * number), expected, took)
    }

    /// Gives frames, at these times, to a model whose steps take `took` and are expected to take `expected`. It returns the
    /// frames that were answered, and the worst lag.
    fn answer(
        times: impl Iterator<Item = Duration>,
        expected: Duration,
        took: impl Fn(usize) -> Duration,
    ) -> (Vec<u64>, Duration) {
        let (start, mut backlog, mut answered, mut worst) =
            (Instant::now(), Backlog::new(SECOND), Vec::new(), Duration::ZERO);
        let (mut now, mut arrivals) = (start, times.map(|time| start + time).peekable());
        let expected = StepTime { usual: expected, worst: expected };
        loop {
            while let Some(arrived) = arrivals.next_if(|&arrived| arrived <= now) {
                backlog.push(Vec::new(), arrived);
            }
            match (backlog.take(now, expected), arrivals.peek()) {
                (Some((stamp, _)), _) => {
                    now += took(answered.len());
                    worst = worst.max(now - stamp.arrived);
                    answered.push(stamp.number);
                }
                (None, Some(&next)) => now = next,
                (None, None) => return (answered, worst),
            }
        }
    }

    #[test]
    fn a_slow_model_stays_under_the_lag_for_ten_minutes_and_is_never_idle() {
        for step in [81, 107, 200, 450].map(Duration::from_millis) {
            let (answered, worst) = play(7500, FRAME, step, |at| if at % 50 == 49 { 2 * step } else { step });
            assert!(worst <= SECOND, "{worst:?} at {step:?}");
            assert!(answered.is_sorted() && answered.last() == Some(&7499));
            let busy = 1.02 * step.as_secs_f64() * answered.len() as f64;
            assert!((599.0..602.0).contains(&busy), "{busy} at {step:?}");
        }
    }

    #[test]
    fn a_model_that_keeps_up_loses_nothing_to_a_burst_or_a_pause() {
        let step = Duration::from_millis(10);
        assert_eq!(play(99, Duration::ZERO, step, |_| step).0, Vec::from_iter(0..99));
        assert_eq!(play(100, FRAME, step, |at| if at == 9 { SECOND } else { step }).0, Vec::from_iter(0..100));
    }

    #[test]
    fn a_stall_in_the_network_leaves_at_most_the_lag_to_play_and_a_pause_loses_nothing() {
        let step = Duration::from_millis(1);
        // Frames 10 to 72 arrive together. The last 13 were spoken within a second.
        let stalled = (0..100).map(|number| FRAME * if (10..72).contains(&number) { 72 } else { number });
        assert_eq!(answer(stalled, step, |_| step).0, Vec::from_iter((0..10).chain(60..100)));
        let paused = (0..100).map(|number| FRAME * (number / 5 * 5 + if number < 10 { 0 } else { 62 }));
        assert_eq!(answer(paused, step, |_| step).0, Vec::from_iter(0..100));
    }

    #[test]
    fn it_is_the_oldest_input_that_goes() {
        let step = Duration::from_millis(100);
        assert_eq!(play(50, Duration::ZERO, step, |_| step).0, Vec::from_iter(41..50));
        assert_eq!(play(50, Duration::ZERO, 2 * SECOND, |_| 2 * SECOND).0, [49]);
        // However fast the model is, a flood holds 61 s of memory.
        assert_eq!(play(5000, Duration::ZERO, Duration::ZERO, |_| Duration::ZERO).0, Vec::from_iter(5000 - 763..5000));
    }
}
