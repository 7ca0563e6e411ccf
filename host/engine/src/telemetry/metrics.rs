//! The host's own series. Those of passes have controller-runtime's names.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};
use wasmfleet_clusters::Clusters;

use super::MetricFamilies;
use crate::pass::Outcome;

/// No guest may declare a metric with one of these beginnings.
pub(super) const HOST_PREFIXES: [&str; 5] =
    ["wasmfleet_", "controller_runtime_", "workqueue_", "rest_client_", "leader_election_"];

pub(crate) struct Metrics {
    registry: Registry,
    pub guests: MetricFamilies,
    passes: IntCounterVec,
    errors: IntCounterVec,
    seconds: HistogramVec,
    stopped: IntCounterVec,
    slowed: IntCounterVec,
    loads: IntCounterVec,
    depth: IntGaugeVec,
    ready: IntGaugeVec,
    watches: IntGauge,
    cached: IntGauge,
    connections: IntGauge,
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let seconds = HistogramOpts::new("controller_runtime_reconcile_time_seconds", "How long passes take.")
            .buckets(prometheus::exponential_buckets(0.001, 2.5, 13)?);
        Ok(Self {
            guests: MetricFamilies::default(),
            passes: counter(
                "controller_runtime_reconcile_total",
                "Passes, by result.",
                &["module", "controller", "result"],
            )?,
            errors: counter(
                "controller_runtime_reconcile_errors_total",
                "Passes that failed.",
                &["module", "controller"],
            )?,
            seconds: registered(&registry, HistogramVec::new(seconds, &["module", "controller"]))?,
            stopped: counter(
                "wasmfleet_stopped_passes_total",
                "Passes that trapped or met a limit.",
                &["module", "cause"],
            )?,
            slowed: counter(
                "wasmfleet_slowed_passes_total",
                "Passes put off because the key keeps waking itself.",
                &["module"],
            )?,
            loads: counter(
                "wasmfleet_revision_loads_total",
                "Attempts to load a revision, by result.",
                &["module", "result"],
            )?,
            depth: gauge("workqueue_depth", "Keys that wait for a pass, by module.", &["name"])?,
            ready: gauge("wasmfleet_module_ready", "Whether the spec's own revision serves.", &["module"])?,
            watches: registered(&registry, IntGauge::new("wasmfleet_watches", "Open watches."))?,
            cached: registered(&registry, IntGauge::new("wasmfleet_cached_objects", "Objects in the cache."))?,
            connections: registered(
                &registry,
                IntGauge::new("wasmfleet_remote_connections", "Open connections made from Secrets."),
            )?,
            registry,
        })
    }

    pub fn count_pass(&self, module: &str, controller: &str, outcome: &Outcome, took: Duration) {
        let result = match outcome {
            Outcome::Succeeded(success) if success.again_in_ms.is_some() => "requeue_after",
            Outcome::Succeeded(_) => "success",
            Outcome::Failed(_) | Outcome::Stopped(_) => "error",
        };
        self.passes.with_label_values(&[module, controller, result]).inc();
        self.errors.with_label_values(&[module, controller]).inc_by((result == "error").into());
        self.seconds.with_label_values(&[module, controller]).observe(took.as_secs_f64());
        if let Outcome::Stopped(stopped) = outcome {
            self.stopped.with_label_values(&[module, stopped.label()]).inc();
        }
    }

    pub fn count_slowed(&self, module: &str) {
        self.slowed.with_label_values(&[module]).inc();
    }

    pub fn count_load(&self, module: &str, loaded: bool) {
        self.loads.with_label_values(&[module, if loaded { "success" } else { "error" }]).inc();
    }

    pub fn observe_module(&self, module: &str, ready: bool, depth: usize) {
        self.ready.with_label_values(&[module]).set(ready.into());
        self.depth.with_label_values(&[module]).set(depth as i64);
    }

    pub fn forget_module(&self, module: &str) {
        for gauge in [&self.ready, &self.depth] {
            let _never_set = gauge.remove_label_values(&[module]);
        }
    }

    /// In the Prometheus text format.
    pub fn render(&self, clusters: &Clusters) -> Result<String> {
        let sizes: Vec<_> = clusters.all().iter().map(|cluster| cluster.size()).collect();
        self.watches.set(sizes.iter().map(|(watches, _)| *watches as i64).sum());
        self.cached.set(sizes.iter().map(|(_, objects)| *objects as i64).sum());
        self.connections.set(clusters.remote_count() as i64);
        TextEncoder::new().encode_to_string(&[self.registry.gather(), self.guests.gather()].concat())
    }
}
