//! The metrics that guests declare. They are served under their exact names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts};
use serde::{Deserialize, Serialize};

use super::metrics::HOST_PREFIXES;
use crate::primary::Key;

const MOST_SERIES: usize = 2000;
const MOST_LABELS: usize = 8;
const MOST_BUCKETS: usize = 64;
const LONGEST_LABEL_VALUE: usize = 256;
const LONGEST_NAME: usize = 256;
const LONGEST_HELP: usize = 2048;
/// Of all the lines that one module adds to a scrape.
const MOST_SCRAPED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metric {
    pub name: String,
    pub r#type: MetricType,
    pub help: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricType {
    Counter,
    Gauge,
    Histogram,
}

enum Values {
    Counter(CounterVec),
    Gauge(GaugeVec),
    Histogram(HistogramVec),
}

impl Metric {
    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(!HOST_PREFIXES.iter().any(|prefix| self.name.starts_with(prefix)), "the name is reserved for the host");
        ensure!(self.labels.len() <= MOST_LABELS, "it has more than {MOST_LABELS} labels");
        ensure!(self.buckets.len() <= MOST_BUCKETS, "it has more than {MOST_BUCKETS} buckets");
        let names_fit = self.labels.iter().chain([&self.name]).all(|name| name.len() <= LONGEST_NAME);
        ensure!(names_fit, "its name and those of its labels may have {LONGEST_NAME} bytes");
        let help_fits = self.help.len() <= LONGEST_HELP && self.help.split('\n').all(super::is_plain);
        ensure!(help_fits, "its help may have {LONGEST_HELP} bytes, and no control characters");
        // Buckets are only checked when the first series is made.
        if let Values::Histogram(histogram) = self.values()? {
            histogram.get_metric_with_label_values(&self.labels)?;
        }
        Ok(())
    }

    /// About how much one series adds to a scrape.
    fn scraped_bytes(&self, labels: &[String]) -> usize {
        let buckets = if self.buckets.is_empty() { prometheus::DEFAULT_BUCKETS.len() } else { self.buckets.len() };
        let lines = if self.r#type == MetricType::Histogram { buckets + 3 } else { 1 };
        lines * (self.name.len() + self.labels.iter().chain(labels).map(|text| text.len() + 2).sum::<usize>() + 24)
    }

    fn values(&self) -> Result<Values> {
        let (options, labels) =
            (Opts::new(&self.name, &self.help), self.labels.iter().map(String::as_str).collect::<Vec<_>>());
        Ok(match self.r#type {
            MetricType::Counter => Values::Counter(CounterVec::new(options, &labels)?),
            MetricType::Gauge => Values::Gauge(GaugeVec::new(options, &labels)?),
            MetricType::Histogram => Values::Histogram(HistogramVec::new(
                HistogramOpts::from(options).buckets(self.buckets.clone()),
                &labels,
            )?),
        })
    }
}

struct Family {
    declaration: Metric,
    values: Values,
    /// Each series, with the key that last set it.
    series: Mutex<HashMap<Vec<String>, Option<Key>>>,
    scraped_bytes: AtomicUsize,
}

/// Revisions that declare a metric alike share it, so it counts on across a swap.
#[derive(Default)]
pub(crate) struct MetricFamilies(Mutex<Vec<Weak<Family>>>);

impl MetricFamilies {
    pub fn declare(&self, metrics: &[Metric]) -> Result<GuestMetrics> {
        let mut families = self.0.lock();
        families.retain(|family| family.strong_count() > 0);
        let mut declare = |metric: &Metric| {
            if let Some(shared) = families.iter().filter_map(Weak::upgrade).find(|family| family.declaration == *metric)
            {
                return Ok(shared);
            }
            let family = Arc::new(Family {
                declaration: metric.clone(),
                values: metric.values()?,
                series: Mutex::default(),
                scraped_bytes: 0.into(),
            });
            families.push(Arc::downgrade(&family));
            Ok(family)
        };
        metrics.iter().map(&mut declare).collect::<Result<_>>().map(GuestMetrics)
    }

    /// Of two declarations under one name the older is served, since a clash would spoil the whole scrape.
    pub fn gather(&self) -> Vec<MetricFamily> {
        let mut names = HashSet::new();
        let live = self.0.lock().iter().filter_map(Weak::upgrade).collect::<Vec<_>>();
        let collected = live.iter().filter(|family| names.insert(&family.declaration.name)).flat_map(|family| {
            match &family.values {
                Values::Counter(values) => values.collect(),
                Values::Gauge(values) => values.collect(),
                Values::Histogram(values) => values.collect(),
            }
        });
        let by_name: BTreeMap<_, _> = collected.map(|family| (family.name().to_owned(), family)).collect();
        by_name.into_values().filter(|family| !family.get_metric().is_empty()).collect()
    }
}

/// One revision's metrics.
pub(crate) struct GuestMetrics(Vec<Arc<Family>>);

impl GuestMetrics {
    pub fn measure(&self, key: Option<&Key>, name: &str, labels: &[String], value: f64) -> Result<()> {
        let family = self
            .0
            .iter()
            .find(|family| family.declaration.name == name)
            .with_context(|| format!("{name} is not declared"))?;
        ensure!(
            labels.len() == family.declaration.labels.len(),
            "{name} has the labels {:?}",
            family.declaration.labels
        );
        ensure!(
            labels.iter().all(|label| label.len() <= LONGEST_LABEL_VALUE),
            "a label of {name} is longer than {LONGEST_LABEL_VALUE} bytes"
        );
        ensure!(
            value.is_finite() && (value >= 0.0 || family.declaration.r#type != MetricType::Counter),
            "{name} cannot take {value}"
        );
        let mut series = family.series.lock();
        if !series.contains_key(labels) {
            ensure!(series.len() < MOST_SERIES, "{name} has {MOST_SERIES} series already");
            ensure!(labels.iter().all(|label| super::is_plain(label)), "a label of {name} holds a control character");
            let used: usize = self.0.iter().map(|family| family.scraped_bytes.load(Ordering::Relaxed)).sum();
            ensure!(used < MOST_SCRAPED_BYTES, "the module's metrics fill {} MiB already", MOST_SCRAPED_BYTES >> 20);
            family.scraped_bytes.fetch_add(family.declaration.scraped_bytes(labels), Ordering::Relaxed);
        }
        series.insert(labels.to_vec(), key.cloned());
        match &family.values {
            Values::Counter(values) => values.get_metric_with_label_values(labels)?.inc_by(value),
            Values::Gauge(values) => values.get_metric_with_label_values(labels)?.set(value),
            Values::Histogram(values) => values.get_metric_with_label_values(labels)?.observe(value),
        }
        Ok(())
    }

    /// Removes the gauges that `key` set.
    pub fn forget(&self, key: &Key) {
        for family in &self.0 {
            if let Values::Gauge(values) = &family.values {
                family.series.lock().retain(|labels, owner| {
                    let goes = owner.as_ref() == Some(key) && values.remove_label_values(labels).is_ok();
                    if goes {
                        family.scraped_bytes.fetch_sub(family.declaration.scraped_bytes(labels), Ordering::Relaxed);
                    }
                    !goes
                });
            }
        }
    }
}
