//! controller-runtime's series about passes: under its prefix, and under those that controllers ask for.

use std::time::Instant;

use anyhow::ensure;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Result};
use serde::{Deserialize, Serialize};

use super::metrics::HOST_PREFIXES;
use crate::pass::{Ended, Outcome};

const RESULTS: [&str; 4] = ["success", "error", "requeue", "requeue_after"];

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
        Ok(PassSeries::new(&self.prefix, &["controller"]).map(drop)?)
    }
}

pub(super) struct PassSeries {
    total: IntCounterVec,
    errors: IntCounterVec,
    seconds: HistogramVec,
    active: IntGaugeVec,
    most_active: IntGaugeVec,
}

impl PassSeries {
    pub fn new(prefix: &str, labels: &[&str]) -> Result<Self> {
        let options = |name: &str, help: &str| Opts::new(format!("{prefix}_{name}"), help);
        let seconds = HistogramOpts::from(options("reconcile_time_seconds", "How long passes take."));
        Ok(Self {
            total: IntCounterVec::new(
                options("reconcile_total", "Passes, by result."),
                &[labels, &["result"]].concat(),
            )?,
            errors: IntCounterVec::new(options("reconcile_errors_total", "Passes that failed."), labels)?,
            seconds: HistogramVec::new(seconds.buckets(prometheus::exponential_buckets(0.001, 2.5, 13)?), labels)?,
            active: IntGaugeVec::new(options("active_workers", "Passes under way."), labels)?,
            most_active: IntGaugeVec::new(
                options("max_concurrent_reconciles", "Passes that may execute at once."),
                labels,
            )?,
        })
    }

    pub fn collect(&self) -> Vec<MetricFamily> {
        [
            self.total.collect(),
            self.errors.collect(),
            self.seconds.collect(),
            self.active.collect(),
            self.most_active.collect(),
        ]
        .concat()
    }
}

/// One controller's series under each of its names.
pub(crate) struct PassMeter(pub(super) Vec<(std::sync::Arc<PassSeries>, Vec<String>)>);

impl PassMeter {
    /// Starts the series at zero, so that a first failure shows as a rise.
    pub fn serve(&self, concurrency: usize) {
        for (series, labels) in &self.0 {
            RESULTS.iter().for_each(|result| series.total.with_label_values(&with_result(labels, result)).inc_by(0));
            series.errors.with_label_values(labels).inc_by(0);
            series.active.with_label_values(labels).add(0);
            series.most_active.with_label_values(labels).set(concurrency as i64);
        }
    }

    pub async fn measure(&self, pass: impl Future<Output = Ended>) -> Ended {
        self.0.iter().for_each(|(series, labels)| series.active.with_label_values(labels).inc());
        let (began, ended) = (Instant::now(), pass.await);
        let result = match &ended.outcome {
            Outcome::Succeeded(success) if success.again_in_ms.is_some() => "requeue_after",
            Outcome::Succeeded(_) => "success",
            Outcome::Failed(_) | Outcome::Stopped(_) => "error",
        };
        for (series, labels) in &self.0 {
            series.active.with_label_values(labels).dec();
            series.total.with_label_values(&with_result(labels, result)).inc();
            series.errors.with_label_values(labels).inc_by((result == "error").into());
            series.seconds.with_label_values(labels).observe(began.elapsed().as_secs_f64());
        }
        ended
    }
}

fn with_result<'a>(labels: &'a [String], result: &'a str) -> Vec<&'a str> {
    labels.iter().map(String::as_str).chain([result]).collect()
}
