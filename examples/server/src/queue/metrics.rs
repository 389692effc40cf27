//! A queue's metrics.

use prometheus::{Counter, IntCounter, IntGauge};

use crate::metrics::TaskMetrics;

pub struct JobMetrics {
    pub running: IntGauge,
    pub waiting: IntGauge,
    pub finished: IntCounter,
    pub cancelled: IntCounter,
    pub failed: IntCounter,
    pub paused: IntCounter,
    pub steps: IntCounter,
    pub busy: Counter,
}

impl JobMetrics {
    pub fn new(metrics: TaskMetrics) -> prometheus::Result<Self> {
        Ok(Self {
            running: metrics.gauge("jobs_running", "Jobs in the batch")?,
            waiting: metrics.gauge("jobs_waiting", "Jobs in the queue, or paused")?,
            finished: metrics.counter("jobs_finished_total", "Jobs that ran to their end")?,
            cancelled: metrics.counter("jobs_cancelled_total", "Jobs whose client left")?,
            failed: metrics.counter("jobs_failed_total", "Jobs that the model refused or failed")?,
            paused: metrics.counter("jobs_paused_total", "Times that a job lent its slot to another")?,
            steps: metrics.counter("steps_total", "Steps of the batch")?,
            busy: metrics.seconds("step_seconds_total", "Time in those steps")?,
        })
    }
}
