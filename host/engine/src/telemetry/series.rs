//! Registering and removing Prometheus series.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{Registry, Result};

/// No guest may declare a metric with one of these beginnings.
pub(super) const HOST_PREFIXES: [&str; 6] =
    ["wasmfleet_", "controller_runtime_", "workqueue_", "rest_client_", "leader_election_", "process_"];

/// The buckets of a histogram of durations.
pub(super) fn seconds() -> Result<Vec<f64>> {
    prometheus::exponential_buckets(0.001, 2.5, 13)
}

pub(super) fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

/// A series' label values, by the labels' names.
pub(super) type Labels<'a> = HashMap<&'a str, &'a str>;

pub(super) fn retain<B: MetricVecBuilder>(series: &MetricVec<B>, stays: impl Fn(&Labels) -> bool) {
    for metric in series.collect().iter().flat_map(|family| family.get_metric()) {
        let labels: Labels = metric.get_label().iter().map(|label| (label.name(), label.value())).collect();
        if !stays(&labels) {
            let _gone_already = series.remove(&labels);
        }
    }
}

/// Removes the series of one Module, but for those that are to stay.
pub(super) fn forget_unless<B: MetricVecBuilder>(series: &MetricVec<B>, module: &str, stays: impl Fn(&Labels) -> bool) {
    retain(series, |labels| labels.get("module") != Some(&module) || stays(labels));
}

pub(super) fn forget<B: MetricVecBuilder>(all: &[&MetricVec<B>], module: &str) {
    for series in all {
        forget_unless(series, module, |_| false);
    }
}
