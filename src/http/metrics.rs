//! The Prometheus metrics. Every label takes a bounded set of values.

use std::time::Duration;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
    core::Collector, exponential_buckets,
};

use super::error::ApiError;
use crate::{
    batching::{BatchReport, Timings},
    llm::Usage,
    pipeline::Response,
};

/// What is read at each scrape.
pub(super) struct Levels {
    pub queue_depth: usize,
    pub llm_queue_depth: usize,
    pub requests: usize,
    pub is_ready: bool,
}

#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    request_duration: HistogramVec,
    queue_depth: IntGauge,
    batch_size: Histogram,
    stage_duration: HistogramVec,
    candidates: IntCounterVec,
    llm_queue_depth: IntGauge,
    llm_batch_size: Histogram,
    llm_tokens: IntCounterVec,
    llm_failures: IntCounterVec,
    in_flight: IntGauge,
    ready: IntGauge,
    resident_memory: IntGauge,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
            collector.and_then(|collector| registry.register(Box::new(collector.clone())).map(|()| collector))
        }
        let registry = Registry::new_custom(Some("paraphrased".into()), None)?;
        let counter =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let seconds = |name, help, label| {
            let options = HistogramOpts::new(name, help).buckets(exponential_buckets(0.005, 2.0, 17)?);
            register(&registry, HistogramVec::new(options, &[label]))
        };
        let sizes = |name, help| {
            register(
                &registry,
                Histogram::with_opts(HistogramOpts::new(name, help).buckets(exponential_buckets(1.0, 2.0, 13)?)),
            )
        };
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let metrics = Self {
            requests: counter("requests_total", "Requests; status 499 means the client left", &["route", "status"])?,
            request_duration: seconds("request_duration_seconds", "Time from a request's head to its reply", "route")?,
            queue_depth: gauge("queue_depth", "Samples and pairs to score that wait for the worker")?,
            batch_size: sizes("batch_size", "Samples and pairs to score in a batch")?,
            stage_duration: seconds(
                "stage_duration_seconds",
                "A batch's time in a stage, or a request's in the queue",
                "stage",
            )?,
            candidates: counter("candidates_total", "Samples kept, or dropped for a reason", &["outcome"])?,
            llm_queue_depth: gauge("llm_queue_depth", "Sentences that wait for the LLM or are being written")?,
            llm_batch_size: sizes("llm_batch_size", "Sentences in a step of the embedded LLM")?,
            llm_tokens: counter(
                "llm_tokens_total",
                "Tokens in the prompts and answers of finished requests",
                &["kind"],
            )?,
            llm_failures: counter(
                "llm_failures_total",
                "LLM requests that failed through no fault of their own",
                &["code"],
            )?,
            in_flight: gauge("requests_in_flight", "Admitted requests that have no reply yet")?,
            ready: gauge("ready", "1 while /ready answers 200")?,
            resident_memory: gauge("resident_memory_bytes", "The process's resident memory; 0 outside Linux")?,
            registry,
        };
        // A rate misses the first event of a series that did not start at zero, and alerts watch these.
        for route in ["/paraphrase", "/llm-paraphrase", "/score"] {
            for status in ["200", "429", "500", "504"] {
                metrics.requests.with_label_values(&[route, status]);
            }
        }
        metrics.llm_failures.with_label_values(&["llm_failed"]);
        metrics.record_llm_usage(Usage::default());
        Ok(metrics)
    }

    pub fn record_batch(&self, report: &BatchReport) {
        self.batch_size.observe(report.items as f64);
        report.timings.0.iter().for_each(|(stage, time)| self.record_stage(stage, *time));
    }

    pub fn record_llm_step(&self, report: &BatchReport) {
        self.llm_batch_size.observe(report.items as f64);
        report.timings.0.iter().for_each(|(stage, time)| self.record_stage(stage, *time));
    }

    pub(super) fn record_llm_usage(&self, usage: Usage) {
        for (kind, count) in [("prompt", usage.prompt), ("generated", usage.generated)] {
            self.llm_tokens.with_label_values(&[kind]).inc_by(count as u64);
        }
    }

    pub(super) fn record_llm_failure(&self, error: &ApiError) {
        if error.status.is_server_error() && error.detail.code != "loading" {
            self.llm_failures.with_label_values(&[error.detail.code]).inc();
        }
    }

    pub(super) fn record_request(&self, route: &str, status: u16, time: Duration) {
        self.requests.with_label_values(&[route, &status.to_string()]).inc();
        self.request_duration.with_label_values(&[route]).observe(time.as_secs_f64());
    }

    pub(super) fn record_wait(&self, timings: &Timings) {
        let waits = timings.0.iter().filter(|(stage, _)| *stage == "queue");
        waits.for_each(|(stage, time)| self.record_stage(stage, *time));
    }

    pub(super) fn record_response(&self, response: &Response) {
        self.record_wait(&response.timings);
        for (outcome, count) in response.dropped.counts().chain([("kept", response.kept)]) {
            self.candidates.with_label_values(&[outcome]).inc_by(count as u64);
        }
    }

    fn record_stage(&self, stage: &str, time: Duration) {
        self.stage_duration.with_label_values(&[stage]).observe(time.as_secs_f64());
    }

    pub(super) fn render(&self, levels: Levels) -> Result<String> {
        self.queue_depth.set(levels.queue_depth as i64);
        self.llm_queue_depth.set(levels.llm_queue_depth as i64);
        self.in_flight.set(levels.requests as i64);
        self.ready.set(levels.is_ready.into());
        self.resident_memory.set(resident_bytes().unwrap_or(0));
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(1024 * kilobytes.trim().parse::<i64>().ok()?)
}
