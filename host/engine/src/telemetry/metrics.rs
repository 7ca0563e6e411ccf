//! The host's own series.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder};
use wasmfleet_clusters::Clusters;
use wasmfleet_sandbox::Stopped;

use super::pass_metrics::PassSeries;
use super::{MetricFamilies, PassMeter};
use crate::api::Attachment;
use crate::description::Controller;

/// No guest may declare a metric with one of these beginnings.
pub(super) const HOST_PREFIXES: [&str; 5] =
    ["wasmfleet_", "controller_runtime_", "workqueue_", "rest_client_", "leader_election_"];

pub(crate) struct Metrics {
    registry: Registry,
    pub guests: MetricFamilies,
    passes: Arc<PassSeries>,
    /// By prefix, for as long as a revision uses them.
    aliases: Mutex<BTreeMap<String, Weak<PassSeries>>>,
    stopped: IntCounterVec,
    slowed: IntCounterVec,
    loads: IntCounterVec,
    rollbacks: IntCounterVec,
    reviews: IntCounterVec,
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
        Ok(Self {
            guests: MetricFamilies::default(),
            passes: Arc::new(PassSeries::new("controller_runtime", &["module", "controller"])?),
            aliases: Mutex::default(),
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
            rollbacks: counter(
                "wasmfleet_rollbacks_total",
                "Revisions that failed their probation.",
                &["module", "reason"],
            )?,
            reviews: counter(
                "wasmfleet_policy_reviews_total",
                "Reviews, by verdict.",
                &["module", "policy", "point", "verdict"],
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

    pub fn meter(&self, module: &str, controller: &Controller) -> Result<PassMeter> {
        let mut meter = PassMeter(vec![(self.passes.clone(), vec![module.into(), controller.name.clone()])]);
        if let Some(alias) = &controller.metrics_alias {
            let mut aliases = self.aliases.lock();
            aliases.retain(|_, series| series.strong_count() > 0);
            let known = aliases.get(&alias.prefix).and_then(Weak::upgrade);
            let series = known.map_or_else(|| PassSeries::new(&alias.prefix, &["controller"]).map(Arc::new), Ok)?;
            aliases.insert(alias.prefix.clone(), Arc::downgrade(&series));
            meter.0.push((series, vec![alias.controller.clone()]));
        }
        Ok(meter)
    }

    pub fn count_stopped(&self, module: &str, stopped: &Stopped) {
        self.stopped.with_label_values(&[module, stopped.label()]).inc();
    }

    pub fn count_rollback(&self, module: &str, reason: &str) {
        self.rollbacks.with_label_values(&[module, reason]).inc();
    }

    pub fn count_review(&self, module: &str, attachment: &Attachment, verdict: &str) {
        self.reviews.with_label_values(&[module, &attachment.name, &attachment.point, verdict]).inc();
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
        let aliases =
            self.aliases.lock().values().filter_map(Weak::upgrade).flat_map(|series| series.collect()).collect();
        let (mut families, mut names) =
            ([self.registry.gather(), self.passes.collect(), aliases, self.guests.gather()].concat(), HashSet::new());
        // A guest's metric may have an alias's name, and a clash would spoil the whole scrape.
        families.retain(|family| !family.get_metric().is_empty() && names.insert(family.name().to_owned()));
        TextEncoder::new().encode_to_string(&families)
    }
}
