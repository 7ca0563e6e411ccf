//! The host's own series. Their labels are Modules, controllers, policies and named clusters, and never keys.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder,
    exponential_buckets,
};
use wasmfleet_sandbox::Stopped;

use super::guest_metrics::MetricFamilies;
use super::reconcile_metrics::{MetricsAlias, QueueSeries, ReconcileMeter, ReconcileSeries};
use super::scraped::{HostState, Scraped};
use super::series::{Labels, forget, forget_unless, registered, retain, seconds};
use crate::api::{ADMISSION, Attachment, Status, Truth};

pub(crate) struct Metrics {
    registry: Registry,
    pub guests: MetricFamilies,
    reconciles: Arc<ReconcileSeries>,
    queues: QueueSeries,
    scraped: Mutex<Scraped>,
    /// The series of aliases by prefix, kept for as long as a revision uses them.
    aliases: Mutex<BTreeMap<String, Weak<ReconcileSeries>>>,
    stopped: IntCounterVec,
    slowed: IntCounterVec,
    loads: IntCounterVec,
    swaps: IntCounterVec,
    rollbacks: IntCounterVec,
    reviews: IntCounterVec,
    review_seconds: HistogramVec,
    webhooks: IntCounterVec,
    webhook_seconds: HistogramVec,
    memory: HistogramVec,
    ready: IntGaugeVec,
    conditions: IntGaugeVec,
    contested: IntGaugeVec,
    dropped_spans: IntCounter,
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
        let histogram = |name: &str, help: &str, labels: &[&str], buckets| {
            registered(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels))
        };
        Ok(Self {
            guests: MetricFamilies::default(),
            reconciles: Arc::new(ReconcileSeries::new("controller_runtime", &["module", "controller"])?),
            queues: QueueSeries::new(&registry)?,
            scraped: Mutex::new(Scraped::new(&registry)?),
            aliases: Mutex::default(),
            stopped: counter(
                "wasmfleet_stopped_passes_total",
                "Reconciles that trapped or met a limit.",
                &["module", "cause"],
            )?,
            slowed: counter(
                "wasmfleet_slowed_passes_total",
                "Reconciles put off because the key keeps triggering itself.",
                &["module"],
            )?,
            loads: counter(
                "wasmfleet_revision_loads_total",
                "Attempts to load a revision, by result.",
                &["module", "result"],
            )?,
            swaps: counter("wasmfleet_swaps_total", "Times that one revision took another's place.", &["module"])?,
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
            review_seconds: histogram(
                "wasmfleet_policy_review_seconds",
                "How long reviews take.",
                &["module", "policy", "point"],
                seconds()?,
            )?,
            webhooks: counter(
                "controller_runtime_webhook_requests_total",
                "Admission requests that were answered.",
                &["module", "webhook", "code"],
            )?,
            webhook_seconds: histogram(
                "controller_runtime_webhook_latency_seconds",
                "How long they take.",
                &["module", "webhook"],
                seconds()?,
            )?,
            memory: histogram(
                "wasmfleet_guest_memory_bytes",
                "The memory that a reconcile or a review grew to.",
                &["module"],
                exponential_buckets(f64::from(1 << 20), 2.0, 13)?,
            )?,
            ready: gauge(
                "wasmfleet_module_ready",
                "Whether the spec's own revision serves. Only the replica that runs it says.",
                &["module"],
            )?,
            conditions: gauge(
                "wasmfleet_module_unmet_condition",
                "1 for each of the Module's conditions that is false.",
                &["module", "condition", "reason"],
            )?,
            contested: gauge(
                "wasmfleet_module_contested",
                "Whether this host selects a Module that another runs.",
                &["module"],
            )?,
            dropped_spans: registered(
                &registry,
                IntCounter::new("wasmfleet_dropped_spans_total", "Spans that the collector was too slow for."),
            )?,
            registry,
        })
    }

    pub fn meter(&self, module: &str, controller: &str, alias: Option<&MetricsAlias>) -> Result<ReconcileMeter> {
        let mut reconciles = vec![(self.reconciles.clone(), vec![module.into(), controller.into()])];
        if let Some(alias) = alias {
            let mut aliases = self.aliases.lock();
            aliases.retain(|_, series| series.strong_count() > 0);
            let known = aliases.get(&alias.prefix).and_then(Weak::upgrade);
            let series =
                known.map_or_else(|| ReconcileSeries::new(&alias.prefix, &["controller"]).map(Arc::new), Ok)?;
            aliases.insert(alias.prefix.clone(), Arc::downgrade(&series));
            reconciles.push((series, vec![alias.controller.clone()]));
        }
        Ok(ReconcileMeter::new(reconciles, self.queues.clone(), [module, controller, controller].map(Into::into)))
    }

    /// Starts the Module's counters at zero, so that a first event shows as a rise.
    pub fn serve(&self, module: &str) {
        for cause in ["trap", "memory", "timeout"] {
            self.stopped.with_label_values(&[module, cause]).inc_by(0);
        }
        for reason in ["failures", "deletions"] {
            self.rollbacks.with_label_values(&[module, reason]).inc_by(0);
        }
        for counter in [&self.slowed, &self.swaps] {
            counter.with_label_values(&[module]).inc_by(0);
        }
    }

    pub fn count_stopped(&self, module: &str, stopped: &Stopped) {
        self.stopped.with_label_values(&[module, stopped.label()]).inc();
    }

    pub fn count_swap(&self, module: &str, is_swap: bool) {
        self.swaps.with_label_values(&[module]).inc_by(is_swap.into());
    }

    pub fn count_rollback(&self, module: &str, reason: &str) {
        self.rollbacks.with_label_values(&[module, reason]).inc();
    }

    pub fn count_review(
        &self,
        module: &str,
        Attachment { name, point, .. }: &Attachment,
        verdict: &str,
        took: Duration,
    ) {
        self.reviews.with_label_values(&[module, name, point, "failed"]).inc_by(0);
        self.reviews.with_label_values(&[module, name, point, verdict]).inc();
        self.review_seconds.with_label_values(&[module, name, point]).observe(took.as_secs_f64());
    }

    pub fn count_webhook(&self, module: &str, webhook: &str, took: Duration) {
        self.webhooks.with_label_values(&[module, webhook, "200"]).inc();
        self.webhook_seconds.with_label_values(&[module, webhook]).observe(took.as_secs_f64());
    }

    pub fn count_slowed(&self, module: &str) {
        self.slowed.with_label_values(&[module]).inc();
    }

    pub fn count_load(&self, module: &str, loaded: bool) {
        self.loads.with_label_values(&[module, if loaded { "success" } else { "error" }]).inc();
    }

    pub fn count_dropped_span(&self) {
        self.dropped_spans.inc();
    }

    pub fn observe_memory(&self, module: &str, bytes: usize) {
        self.memory.with_label_values(&[module]).observe(bytes as f64);
    }

    pub fn observe_module(&self, module: &str, ready: bool, status: &Status) {
        self.ready.with_label_values(&[module]).set(ready.into());
        self.contested.with_label_values(&[module]).set(0);
        let unmet = || status.conditions.iter().filter(|condition| condition.status == Truth::False);
        for condition in unmet() {
            self.conditions.with_label_values(&[module, &condition.r#type, &condition.reason]).set(1);
        }
        forget_unless(&self.conditions, module, |labels| {
            unmet().any(|unmet| labels["condition"] == unmet.r#type && labels["reason"] == unmet.reason)
        });
    }

    pub fn observe_standby(&self, module: &str, is_contested: bool) {
        let _never_set = self.ready.remove_label_values(&[module]);
        forget(&[&self.conditions], module);
        self.contested.with_label_values(&[module]).set(is_contested.into());
    }

    pub fn forget_module(&self, module: &str) {
        forget(&[&self.ready, &self.conditions, &self.contested], module);
        forget(
            &[&self.stopped, &self.slowed, &self.loads, &self.swaps, &self.rollbacks, &self.reviews, &self.webhooks],
            module,
        );
        forget(&[&self.review_seconds, &self.webhook_seconds, &self.memory], module);
        self.reconciles.forget(module);
        self.queues.forget(module);
    }

    /// Removes the series of policies that are no longer attached, and those that a review brought back by ending
    /// after its Module had stopped.
    /// `attached` gives the attachments of a Module at a point.
    pub fn forget_detached(&self, attached: impl Fn(&str, &str) -> Vec<Attachment>, is_known: impl Fn(&str) -> bool) {
        let has_policy = |labels: &Labels| {
            attached(labels["module"], labels["point"]).iter().any(|policy| policy.name == labels["policy"])
        };
        let has_webhook = |labels: &Labels| {
            let module = labels["module"];
            attached(module, ADMISSION).iter().any(|policy| policy.webhook_name(module) == labels["webhook"])
        };
        retain(&self.reviews, has_policy);
        retain(&self.review_seconds, has_policy);
        retain(&self.webhooks, has_webhook);
        retain(&self.webhook_seconds, has_webhook);
        retain(&self.memory, |labels| is_known(labels["module"]));
    }

    /// In the Prometheus text format.
    pub fn render(&self, host: &HostState) -> Result<String> {
        // The lock is held to the end, since another scrape would reset the gauges.
        let scraped = self.scraped.lock();
        scraped.refresh(host, &self.queues);
        let aliases =
            self.aliases.lock().values().filter_map(Weak::upgrade).flat_map(|series| series.collect()).collect();
        let mut families = [self.registry.gather(), self.reconciles.collect(), aliases, self.guests.gather()].concat();
        let mut names = HashSet::new();
        // A guest's metric may have an alias's name, and a clash would spoil the whole scrape.
        families.retain(|family| !family.get_metric().is_empty() && names.insert(family.name().to_owned()));
        TextEncoder::new().encode_to_string(&families)
    }
}
