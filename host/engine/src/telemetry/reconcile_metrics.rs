//! controller-runtime's series about reconciles: under its prefix, and under those that controllers ask for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, Result};
use serde::{Deserialize, Serialize};

use super::series::{HOST_PREFIXES, forget, registered, seconds};
use crate::util::text::is_plain;

const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];
/// controller-runtime gives a queue its controller's name twice.
pub(super) const QUEUE_LABELS: [&str; 3] = ["module", "controller", "name"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricsAlias {
    pub prefix: String,
    pub controller: String,
}

impl MetricsAlias {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let name = format!("{}_", self.prefix);
        ensure!(!HOST_PREFIXES.iter().any(|prefix| name.starts_with(prefix)), "the prefix is reserved for the host");
        ensure!(self.prefix.len().max(self.controller.len()) <= 128, "its names may have 128 bytes at most");
        ensure!(is_plain(&self.controller), "its controller holds a control character");
        Ok(ReconcileSeries::new(&self.prefix, &["controller"]).map(drop)?)
    }
}

pub(super) struct ReconcileSeries {
    total: IntCounterVec,
    errors: IntCounterVec,
    terminal: IntCounterVec,
    panics: IntCounterVec,
    seconds: HistogramVec,
    active: IntGaugeVec,
    max_concurrent: IntGaugeVec,
    /// How many loaded revisions have a controller with these labels.
    users: Mutex<HashMap<Vec<String>, usize>>,
}

impl ReconcileSeries {
    pub fn new(prefix: &str, labels: &[&str]) -> Result<Self> {
        let options = |name: &str, help: &str| Opts::new(format!("{prefix}_{name}"), help);
        let took = HistogramOpts::from(options("reconcile_time_seconds", "How long reconciles take."));
        Ok(Self {
            total: IntCounterVec::new(
                options("reconcile_total", "Reconciles, by result."),
                &[labels, &["result"]].concat(),
            )?,
            errors: IntCounterVec::new(options("reconcile_errors_total", "Reconciles that failed."), labels)?,
            terminal: IntCounterVec::new(
                options("terminal_reconcile_errors_total", "Those that asked for no retry."),
                labels,
            )?,
            panics: IntCounterVec::new(options("reconcile_panics_total", "Those that were stopped."), labels)?,
            seconds: HistogramVec::new(took.buckets(seconds()?), labels)?,
            active: IntGaugeVec::new(options("active_workers", "Reconciles under way."), labels)?,
            max_concurrent: IntGaugeVec::new(
                options("max_concurrent_reconciles", "Reconciles that may execute at once."),
                labels,
            )?,
            users: Mutex::default(),
        })
    }

    pub fn collect(&self) -> Vec<MetricFamily> {
        [
            self.total.collect(),
            self.errors.collect(),
            self.terminal.collect(),
            self.panics.collect(),
            self.seconds.collect(),
            self.active.collect(),
            self.max_concurrent.collect(),
        ]
        .concat()
    }

    pub fn forget(&self, module: &str) {
        forget(&[&self.total, &self.errors, &self.terminal, &self.panics], module);
        forget(&[&self.active, &self.max_concurrent], module);
        forget(&[&self.seconds], module);
    }

    fn remove(&self, labels: &[String]) {
        for result in RESULTS {
            let _never_used = self.total.remove_label_values(&with_result(labels, result));
        }
        for counter in [&self.errors, &self.terminal, &self.panics] {
            let _never_used = counter.remove_label_values(labels);
        }
        for gauge in [&self.active, &self.max_concurrent] {
            let _never_used = gauge.remove_label_values(labels);
        }
        let _never_used = self.seconds.remove_label_values(labels);
    }
}

#[derive(Clone)]
pub(super) struct QueueSeries {
    pub adds: IntCounterVec,
    retries: IntCounterVec,
    waiting: HistogramVec,
    working: HistogramVec,
}

impl QueueSeries {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter =
            |name: &str, help: &str| registered(registry, IntCounterVec::new(Opts::new(name, help), &QUEUE_LABELS));
        let histogram = |name: &str, help: &str| {
            registered(registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(seconds()?), &QUEUE_LABELS))
        };
        Ok(Self {
            adds: counter("workqueue_adds_total", "Keys that were queued, counted as their reconciles start.")?,
            retries: counter("workqueue_retries_total", "Failed reconciles that are tried again.")?,
            waiting: histogram("workqueue_queue_duration_seconds", "How long keys wait for their reconcile.")?,
            working: histogram("workqueue_work_duration_seconds", "How long reconciles take.")?,
        })
    }

    pub fn forget(&self, module: &str) {
        forget(&[&self.adds, &self.retries], module);
        forget(&[&self.waiting, &self.working], module);
    }

    fn remove(&self, labels: &[String]) {
        for counter in [&self.adds, &self.retries] {
            let _never_used = counter.remove_label_values(labels);
        }
        for histogram in [&self.waiting, &self.working] {
            let _never_used = histogram.remove_label_values(labels);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReconcileResult {
    Success,
    RequeueAfter,
    Error,
    TerminalError,
    /// The guest trapped, or met a limit.
    Stopped,
}

/// One controller's series under each of its names. They go with the last revision that has the controller.
pub(crate) struct ReconcileMeter {
    /// The first has the Module's name and the controller's, and a further one is an alias.
    reconciles: Vec<(Arc<ReconcileSeries>, Vec<String>)>,
    queues: QueueSeries,
    queue: [String; 3],
}

impl Drop for ReconcileMeter {
    fn drop(&mut self) {
        for (index, (series, labels)) in self.reconciles.iter().enumerate() {
            // The lock is held to the end, so that a revision which is loaded meanwhile does not lose its series.
            let mut users = series.users.lock();
            let Some(count) = users.get_mut(labels) else { continue };
            *count -= 1;
            if *count == 0 {
                users.remove(labels);
                series.remove(labels);
                if index == 0 {
                    self.queues.remove(&self.queue);
                }
            }
        }
    }
}

impl ReconcileMeter {
    pub(super) fn new(
        reconciles: Vec<(Arc<ReconcileSeries>, Vec<String>)>,
        queues: QueueSeries,
        queue: [String; 3],
    ) -> Self {
        for (series, labels) in &reconciles {
            *series.users.lock().entry(labels.clone()).or_default() += 1;
        }
        Self { reconciles, queues, queue }
    }

    /// Starts the series at zero, so that a first failure shows as a rise.
    pub fn serve(&self, concurrency: usize) {
        for (series, labels) in &self.reconciles {
            for result in RESULTS {
                series.total.with_label_values(&with_result(labels, result)).inc_by(0);
            }
            for counter in [&series.errors, &series.terminal, &series.panics] {
                counter.with_label_values(labels).inc_by(0);
            }
            series.active.with_label_values(labels).add(0);
            series.max_concurrent.with_label_values(labels).set(concurrency as i64);
        }
        for counter in [&self.queues.adds, &self.queues.retries] {
            counter.with_label_values(&self.queue).inc_by(0);
        }
    }

    /// `waited` is the key's time in the queue.
    pub fn start(&self, waited: Duration) {
        self.queues.adds.with_label_values(&self.queue).inc();
        self.queues.waiting.with_label_values(&self.queue).observe(waited.as_secs_f64());
        for (series, labels) in &self.reconciles {
            series.active.with_label_values(labels).inc();
        }
    }

    pub fn finish(&self, result: ReconcileResult, took: Duration) {
        let label = match result {
            ReconcileResult::Success => "success",
            ReconcileResult::RequeueAfter => "requeue_after",
            ReconcileResult::Error | ReconcileResult::TerminalError | ReconcileResult::Stopped => "error",
        };
        let is_retried = matches!(result, ReconcileResult::Error | ReconcileResult::Stopped);
        self.queues.retries.with_label_values(&self.queue).inc_by(is_retried.into());
        self.queues.working.with_label_values(&self.queue).observe(took.as_secs_f64());
        for (series, labels) in &self.reconciles {
            series.terminal.with_label_values(labels).inc_by((result == ReconcileResult::TerminalError).into());
            series.panics.with_label_values(labels).inc_by((result == ReconcileResult::Stopped).into());
            series.active.with_label_values(labels).dec();
            series.total.with_label_values(&with_result(labels, label)).inc();
            series.errors.with_label_values(labels).inc_by((label == "error").into());
            series.seconds.with_label_values(labels).observe(took.as_secs_f64());
        }
    }
}

fn with_result<'a>(labels: &'a [String], result: &'a str) -> Vec<&'a str> {
    labels.iter().map(String::as_str).chain([result]).collect()
}
