//! The metrics that guests declare. They are served under their exact names.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, GaugeVec, HistogramOpts, HistogramVec, Opts};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::guest_series::{Labels, ModuleId, SeriesIndex};
use super::series::HOST_PREFIXES;
use crate::util::key::Key;
use crate::util::text::is_plain;

const MAX_SERIES: usize = 2000;
const MAX_LABELS: usize = 8;
const MAX_BUCKETS: usize = 64;
const MAX_LABEL_VALUE_BYTES: usize = 256;
const MAX_NAME_LENGTH: usize = 256;
const MAX_HELP_BYTES: usize = 2048;
/// The most bytes that one module may add to a scrape.
const MAX_SCRAPED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Metric {
    pub name: String,
    pub r#type: MetricType,
    pub help: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<f64>,
    /// A key's new series replaces the one that it set before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub one_per_key: bool,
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
        ensure!(self.labels.len() <= MAX_LABELS, "it has more than {MAX_LABELS} labels");
        ensure!(self.buckets.len() <= MAX_BUCKETS, "it has more than {MAX_BUCKETS} buckets");
        ensure!(!self.one_per_key || self.r#type == MetricType::Gauge, "only a gauge takes onePerKey");
        let names_fit = self.labels.iter().chain([&self.name]).all(|name| name.len() <= MAX_NAME_LENGTH);
        ensure!(names_fit, "its name and those of its labels may have {MAX_NAME_LENGTH} bytes");
        let help_fits = self.help.len() <= MAX_HELP_BYTES && self.help.split('\n').all(is_plain);
        ensure!(help_fits, "its help may have {MAX_HELP_BYTES} bytes, and no control characters");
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
        let options = Opts::new(&self.name, &self.help);
        let labels = self.labels.iter().map(String::as_str).collect::<Vec<_>>();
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
    /// Values are added and removed under its lock.
    series: Mutex<SeriesIndex<Key>>,
    scraped_bytes: AtomicUsize,
}

impl Family {
    fn new(metric: &Metric) -> Result<Self> {
        Ok(Self {
            declaration: metric.clone(),
            values: metric.values()?,
            series: Mutex::new(SeriesIndex::new(metric.r#type == MetricType::Gauge)),
            scraped_bytes: 0.into(),
        })
    }

    /// Removes the values of the series that `choose` takes out of the index.
    fn remove(&self, choose: impl FnOnce(&mut SeriesIndex<Key>) -> Vec<Labels>) {
        let mut series = self.series.lock();
        for labels in choose(&mut series) {
            let _always_there = match &self.values {
                Values::Counter(values) => values.remove_label_values(&labels),
                Values::Gauge(values) => values.remove_label_values(&labels),
                Values::Histogram(values) => values.remove_label_values(&labels),
            };
            self.scraped_bytes.fetch_sub(self.declaration.scraped_bytes(&labels), Ordering::Relaxed);
        }
    }
}

/// One Module's part in a family. Its series go with the last of its revisions that declares the metric.
struct Share {
    module: String,
    id: ModuleId,
    family: Arc<Family>,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.family.remove(|series| series.forget_module(self.id));
    }
}

/// Revisions that declare a metric alike share it, so it counts on across a swap.
#[derive(Default)]
pub(crate) struct MetricFamilies {
    shares: Mutex<Vec<Weak<Share>>>,
    next_id: AtomicU64,
}

impl MetricFamilies {
    pub fn declare(&self, module: &str, metrics: &[Metric]) -> Result<GuestMetrics> {
        let mut shares = self.shares.lock();
        shares.retain(|share| share.strong_count() > 0);
        let mut declared = Vec::new();
        for metric in metrics {
            let alike: Vec<_> =
                shares.iter().filter_map(Weak::upgrade).filter(|share| share.family.declaration == *metric).collect();
            if let Some(own) = alike.iter().find(|share| share.module == module) {
                declared.push(own.clone());
                continue;
            }
            let family = match alike.first() {
                Some(other) => other.family.clone(),
                None => Arc::new(Family::new(metric)?),
            };
            let id = self.next_id.fetch_add(1, Ordering::Relaxed);
            let share = Arc::new(Share { module: module.into(), id, family });
            shares.push(Arc::downgrade(&share));
            declared.push(share);
        }
        Ok(GuestMetrics(declared))
    }

    /// The oldest first, and each once for every Module that declares it.
    fn families(&self) -> Vec<Arc<Family>> {
        self.shares.lock().iter().filter_map(Weak::upgrade).map(|share| share.family.clone()).collect()
    }

    pub fn expire(&self, now: Instant) {
        for family in self.families() {
            family.remove(|series| series.expire(now));
        }
    }

    /// Of two declarations under one name the older is served, since a clash would spoil the whole scrape.
    pub fn gather(&self) -> Vec<MetricFamily> {
        let mut names = HashSet::new();
        let live = self.families();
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
pub(crate) struct GuestMetrics(Vec<Arc<Share>>);

impl GuestMetrics {
    pub fn measure(&self, key: Option<&Key>, name: &str, labels: &[String], value: f64) -> Result<()> {
        let share = self.0.iter().find(|share| share.family.declaration.name == name);
        let share = share.with_context(|| format!("{name} is not declared"))?;
        let family = &share.family;
        let now = Instant::now();
        ensure!(
            labels.len() == family.declaration.labels.len(),
            "{name} has the labels {:?}",
            family.declaration.labels
        );
        ensure!(
            labels.iter().all(|label| label.len() <= MAX_LABEL_VALUE_BYTES),
            "a label of {name} is longer than {MAX_LABEL_VALUE_BYTES} bytes"
        );
        ensure!(
            value.is_finite() && (value >= 0.0 || family.declaration.r#type != MetricType::Counter),
            "{name} cannot take {value}"
        );
        if let Some(key) = key
            && family.declaration.one_per_key
        {
            family.remove(|series| series.supersede(share.id, key, labels));
        }
        let mut series = family.series.lock();
        while !series.contains(labels) {
            ensure!(labels.iter().all(|label| is_plain(label)), "a label of {name} holds a control character");
            // Making room takes the locks of other families, so this one's is let go of meanwhile.
            if series.len() >= MAX_SERIES {
                let has_room = MutexGuard::unlocked(&mut series, || replace_one(std::slice::from_ref(share), now));
                ensure!(has_room, "{name} has {MAX_SERIES} series already");
            } else if self.scraped_bytes() >= MAX_SCRAPED_BYTES {
                let has_room = MutexGuard::unlocked(&mut series, || replace_one(&self.0, now));
                ensure!(has_room, "the module's metrics fill {} MiB already", MAX_SCRAPED_BYTES >> 20);
            } else {
                family.scraped_bytes.fetch_add(family.declaration.scraped_bytes(labels), Ordering::Relaxed);
                break;
            }
        }
        series.note_use(labels, share.id, key, now);
        match &family.values {
            Values::Counter(values) => values.get_metric_with_label_values(labels)?.inc_by(value),
            Values::Gauge(values) => values.get_metric_with_label_values(labels)?.set(value),
            Values::Histogram(values) => values.get_metric_with_label_values(labels)?.observe(value),
        }
        Ok(())
    }

    fn scraped_bytes(&self) -> usize {
        self.0.iter().map(|share| share.family.scraped_bytes.load(Ordering::Relaxed)).sum()
    }

    /// The gauges that `key` set go at once. Its other series stay until they expire, or their room is needed.
    pub fn forget(&self, key: &Key) {
        let now = Instant::now();
        for share in &self.0 {
            share.family.remove(|series| series.forget_key(share.id, key, now));
        }
    }
}

/// Removes the series that would be missed least, and says whether there was one that may go.
fn replace_one(shares: &[Arc<Share>], now: Instant) -> bool {
    let candidates = shares.iter().filter_map(|share| {
        let (reason, labels) = share.family.series.lock().most_replaceable(now)?;
        Some((reason, labels, &share.family))
    });
    let Some((_, labels, family)) = candidates.min_by_key(|(reason, ..)| *reason) else { return false };
    family.remove(|series| series.remove(&labels));
    true
}
