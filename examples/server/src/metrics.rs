//! Metrics for Prometheus. No label holds anything that a client wrote.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus::core::Collector;
use prometheus::{
    Counter, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result, TEXT_FORMAT,
    TextEncoder, exponential_buckets,
};

use crate::error::{ApiError, ApiResult};

pub struct Metrics {
    registry: Registry,
    responses: IntCounterVec,
    delays: HistogramVec,
    pub body_bytes: IntGauge,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("ggml".into()), None)?;
        let responses = IntCounterVec::new(Opts::new("http_responses_total", "Responses begun"), &["route", "status"])?;
        let delays = HistogramOpts::new("http_first_byte_seconds", "Time from a request's headers to its response's");
        let delays = HistogramVec::new(delays.buckets(exponential_buckets(0.005, 2.0, 15)?), &["route"])?;
        let body_bytes = IntGauge::new("http_body_bytes", "The memory of the large request bodies in flight")?;
        let metrics = Self { registry, responses, delays, body_bytes };
        metrics.add(metrics.body_bytes.clone())?;
        metrics.add(metrics.responses.clone())?;
        metrics.add(metrics.delays.clone())?;
        Ok(metrics)
    }

    /// The metrics of the worker that does `task`.
    pub fn of(&self, task: &'static str) -> TaskMetrics<'_> {
        TaskMetrics { all: self, task }
    }

    /// The response to `/metrics`.
    pub fn show(&self) -> ApiResult<Response> {
        let text = TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(ApiError::internal)?;
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
    }

    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.registry.register(Box::new(collector.clone())).map(|()| collector)
    }
}

#[derive(Clone, Copy)]
pub struct TaskMetrics<'m> {
    all: &'m Metrics,
    pub task: &'static str,
}

impl TaskMetrics<'_> {
    pub fn gauge(self, name: &str, help: &str) -> Result<IntGauge> {
        self.all.add(IntGauge::with_opts(self.options(name, help))?)
    }

    pub fn counter(self, name: &str, help: &str) -> Result<IntCounter> {
        self.all.add(IntCounter::with_opts(self.options(name, help))?)
    }

    /// One for each value of `label`.
    pub fn counters(self, name: &str, help: &str, label: &str) -> Result<IntCounterVec> {
        self.all.add(IntCounterVec::new(self.options(name, help), &[label])?)
    }

    pub fn seconds(self, name: &str, help: &str) -> Result<Counter> {
        self.all.add(Counter::with_opts(self.options(name, help))?)
    }

    fn options(self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).const_label("task", self.task)
    }
}

pub async fn count(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let response = next.run(request).await;
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    metrics.responses.with_label_values(&[route, response.status().as_str()]).inc();
    metrics.delays.with_label_values(&[route]).observe(started.elapsed().as_secs_f64());
    response
}
