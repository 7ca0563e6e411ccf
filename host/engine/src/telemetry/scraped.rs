//! The series that are worked out when they are scraped.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prometheus::core::Collector;
use prometheus::{Counter, Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result};
use wasmfleet_clusters::{Clusters, Relist};

use super::reconcile_metrics::{QUEUE_LABELS, QueueSeries};
use super::series::{Labels, registered};

/// What Linux counts CPU time in, on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

/// What a scrape needs to know of the host.
pub(crate) struct HostState<'a> {
    pub clusters: &'a Clusters,
    pub compilations: u64,
    /// None without an election.
    pub lease: Option<&'a str>,
    pub is_leading: bool,
    pub queues: Vec<QueueLoad>,
}

/// One controller's part of a work queue.
#[derive(Default)]
pub(crate) struct QueueLoad {
    pub module: String,
    pub controller: String,
    pub depth: i64,
    /// How long each running reconcile has taken so far.
    pub running: Vec<Duration>,
}

pub(super) struct Scraped {
    depth: IntGaugeVec,
    unfinished: GaugeVec,
    longest: GaugeVec,
    requests: IntCounterVec,
    leading: IntGaugeVec,
    clusters: IntGaugeVec,
    clusters_down: IntGaugeVec,
    watches: IntGauge,
    broken_watches: IntGauge,
    stale_watches: IntGaugeVec,
    relists: IntCounterVec,
    objects: IntGauge,
    bytes: IntGauge,
    connections: IntGauge,
    compilations: IntCounter,
    cpu: Counter,
    resident: IntGauge,
    descriptors: IntGauge,
}

impl Scraped {
    pub fn new(registry: &Registry) -> Result<Self> {
        let gauge = |name: &str, help: &str| registered(registry, IntGauge::new(name, help));
        let gauges = |name: &str, help: &str, labels: &[&str]| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let seconds =
            |name: &str, help: &str| registered(registry, GaugeVec::new(Opts::new(name, help), &QUEUE_LABELS));
        gauges("wasmfleet_build_info", "Always 1.", &["version"])?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let started = registered(registry, Gauge::new("process_start_time_seconds", "When the host started."))?;
        started.set(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64());
        let requests = Opts::new(
            "rest_client_requests_total",
            "Requests to API servers. The host is local, a cluster's name, or remote.",
        );
        let relists = Opts::new(
            "wasmfleet_relists_total",
            "Caches that were listed again. The reason is expired, went_back or missed_change.",
        );
        Ok(Self {
            depth: gauges("workqueue_depth", "Keys that wait for a reconcile.", &QUEUE_LABELS)?,
            unfinished: seconds(
                "workqueue_unfinished_work_seconds",
                "How long the reconciles under way have run, together.",
            )?,
            longest: seconds("workqueue_longest_running_processor_seconds", "How long the earliest of them has.")?,
            requests: registered(registry, IntCounterVec::new(requests, &["host", "method", "code"]))?,
            leading: gauges("leader_election_master_status", "Whether this replica holds the Lease.", &["name"])?,
            clusters: gauges("wasmfleet_clusters", "Clusters that the host has a connection for.", &["cluster"])?,
            clusters_down: gauges("wasmfleet_clusters_down", "Those of them that do not answer.", &["cluster"])?,
            watches: gauge("wasmfleet_watches", "Open watches.")?,
            broken_watches: gauge("wasmfleet_broken_watches", "Those of them that do not work.")?,
            stale_watches: gauges(
                "wasmfleet_stale_watches",
                "Watches whose cache has turned out to be wrong, and is being listed again.",
                &["cluster"],
            )?,
            relists: registered(registry, IntCounterVec::new(relists, &["cluster", "reason"]))?,
            objects: gauge("wasmfleet_cached_objects", "Objects in the cache.")?,
            bytes: gauge("wasmfleet_cached_bytes", "Their JSON, before equal parts are shared.")?,
            connections: gauge("wasmfleet_remote_connections", "Open connections made from Secrets.")?,
            compilations: registered(
                registry,
                IntCounter::new("wasmfleet_compilations_total", "Components that had to be compiled."),
            )?,
            cpu: registered(
                registry,
                Counter::new("process_cpu_seconds_total", "The CPU time of the host and its compilations."),
            )?,
            resident: gauge("process_resident_memory_bytes", "The host's memory.")?,
            descriptors: gauge("process_open_fds", "Its open files and connections.")?,
        })
    }

    pub fn refresh(&self, host: &HostState, queues: &QueueSeries) {
        self.queues(&host.queues, queues);
        self.clusters(host);
        self.process();
        self.compilations.inc_by(host.compilations.saturating_sub(self.compilations.get()));
        if let Some(lease) = host.lease {
            self.leading.with_label_values(&[lease]).set(host.is_leading.into());
        }
    }

    fn queues(&self, loads: &[QueueLoad], known: &QueueSeries) {
        self.depth.reset();
        self.unfinished.reset();
        self.longest.reset();
        for queue in known.adds.collect().iter().flat_map(|family| family.get_metric()) {
            let labels: Labels = queue.get_label().iter().map(|label| (label.name(), label.value())).collect();
            let _at_zero = (self.depth.with(&labels), self.unfinished.with(&labels), self.longest.with(&labels));
        }
        for QueueLoad { module, controller, depth, running } in loads {
            let labels = [module, controller, controller];
            self.depth.with_label_values(&labels).set(*depth);
            self.unfinished.with_label_values(&labels).set(running.iter().sum::<Duration>().as_secs_f64());
            self.longest.with_label_values(&labels).set(running.iter().max().map_or(0.0, Duration::as_secs_f64));
        }
    }

    fn clusters(&self, host: &HostState) {
        self.clusters.reset();
        self.clusters_down.reset();
        self.stale_watches.reset();
        let mut caches = Vec::new();
        for cluster in host.clusters.all() {
            self.clusters.with_label_values(&[cluster.label()]).inc();
            self.clusters_down.with_label_values(&[cluster.label()]).add(cluster.is_down().into());
            let stale = cluster.caches().iter().filter(|cache| cache.is_stale()).count();
            self.stale_watches.with_label_values(&[cluster.label()]).add(stale as i64);
            for reason in Relist::ALL {
                // An alert on an increase needs the series to be there beforehand.
                self.relists.with_label_values(&[cluster.label(), reason.label()]);
            }
            caches.extend(cluster.caches());
        }
        let sizes: Vec<_> = caches.iter().map(|cache| cache.size()).collect();
        self.watches.set(caches.len() as i64);
        self.broken_watches
            .set(caches.iter().filter(|cache| cache.check().is_err() && !cache.is_filling()).count() as i64);
        self.objects.set(sizes.iter().map(|(objects, _)| *objects as i64).sum());
        self.bytes.set(sizes.iter().map(|(_, bytes)| *bytes as i64).sum());
        self.connections.set(host.clusters.remote_count() as i64);
        let counts = host.clusters.settings().traffic.take();
        for ((cluster, reason), count) in counts.relists {
            self.relists.with_label_values(&[&*cluster, reason.label()]).inc_by(count);
        }
        for ((cluster, method, status), count) in counts.requests {
            let code = status.map_or("<error>".into(), |status| status.to_string());
            self.requests.with_label_values(&[&*cluster, method.as_str(), &code]).inc_by(count);
        }
    }

    fn process(&self) {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // From the third field on, since the second is a name that may hold anything.
        let fields: Vec<f64> = stat
            .rsplit(") ")
            .next()
            .unwrap_or_default()
            .split(' ')
            .map(|field| field.parse().unwrap_or_default())
            .collect();
        let ticks: f64 = fields.iter().skip(11).take(4).sum();
        self.cpu.inc_by((ticks / TICKS_PER_SECOND - self.cpu.get()).max(0.0));
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<i64>().ok());
        self.resident.set(kibibytes.unwrap_or_default() << 10);
        self.descriptors.set(std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count) as i64);
    }
}
