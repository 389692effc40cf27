//! The calls' metrics.

use std::time::Duration;

use prometheus::{Counter, IntCounter, IntCounterVec, IntGauge, Result};

use crate::metrics::TaskMetrics;

#[derive(Clone)]
pub struct CallMetrics {
    pub open: IntGauge,
    pub ended: IntCounterVec,
    pub dropped: IntCounter,
    frames: IntCounter,
    steps: IntCounter,
    busy: Counter,
}

impl CallMetrics {
    pub fn new(metrics: TaskMetrics) -> Result<Self> {
        Ok(Self {
            open: metrics.gauge("calls_open", "Calls that hold a place")?,
            ended: metrics.counters("calls_ended_total", "Calls that are over, or never began", "reason")?,
            dropped: metrics.counter("call_frames_dropped_total", "Frames of input that were dropped")?,
            frames: metrics.counter("call_frames_total", "Frames of input that the model heard")?,
            steps: metrics.counter("call_steps_total", "Steps of the batch of calls")?,
            busy: metrics.seconds("call_step_seconds_total", "Time in those steps")?,
        })
    }

    pub fn count_step(&self, frames: usize, time: Duration) {
        self.frames.inc_by(frames as u64);
        self.steps.inc();
        self.busy.inc_by(time.as_secs_f64());
    }
}
