//! The host as a whole: start-up, one supervisor for each Module, and the drain.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Backoff, Cache, Clusters, Kind, Object, ObjectKey, Objects, Scope, Selector, WatchQuota};
use wasmfleet_sandbox::Sandbox;

use crate::admission::Admission;
use crate::api::{self, Identity, Module, RevisionSpec};
use crate::housekeeping::keep_house;
use crate::journal::answer_inquiries;
use crate::lifecycle::authorization::own_identity;
use crate::lifecycle::{collect_unused_code, crds, supervise};
use crate::policy::Policies;
use crate::runner::Services;
use crate::server_version;
use crate::telemetry::{Events, Metrics, Spans};
use crate::{Election, LogLevels, PresetModule, SourcePolicy, Tracing, WebhookOptions};

const START_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };

/// A component inside the binary.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub name: &'static str,
    pub wasm: &'static [u8],
}

pub struct Options {
    /// Tells it from other hosts, and is the same for its replicas.
    pub name: String,
    /// How long another host that selects one of its Modules waits for it to answer, before it takes that.
    pub answers_within: Duration,
    pub election: Option<Election>,
    pub log_levels: LogLevels,
    pub tracing: Option<Tracing>,
    /// Where the host's own Secrets and Leases are.
    pub namespace: String,
    /// Which Modules this host runs.
    pub module_selector: Selector,
    pub builtins: &'static [Builtin],
    pub presets: Vec<PresetModule>,
    /// Cluster-scoped objects with a `spec`, which the presets install where the cluster takes them.
    pub preset_objects: Vec<serde_json::Value>,
    /// How often a permission that the host's RBAC lacks is asked about again.
    pub recheck_period: Duration,
    pub sources: SourcePolicy,
    /// How long stored code outlives the last revision that needs it.
    pub keep_unused_code: Duration,
    pub webhook: WebhookOptions,
}

/// What lives as long as the process.
pub(crate) struct Shared {
    pub clusters: Clusters,
    pub sandbox: Sandbox,
    pub options: Options,
    pub metrics: Metrics,
    pub events: Events,
    pub policies: Policies,
    pub admission: Admission,
    pub shutdown: CancellationToken,
    /// By the Module's name.
    pub running: Mutex<HashMap<String, Weak<Services>>>,
    /// Modules with webhooks that this host found as it started, until it has tried to load them.
    pub starting: Mutex<HashSet<String>>,
    pub leading: watch::Sender<bool>,
    pub spans: Option<Spans>,
    has_panicked: AtomicBool,
    account: OnceLock<Identity>,
    pub modules: OnceLock<Arc<Cache>>,
}

impl Shared {
    pub fn new(
        clusters: Clusters,
        sandbox: Sandbox,
        options: Options,
        shutdown: CancellationToken,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            clusters,
            sandbox,
            leading: watch::Sender::new(options.election.is_none()),
            spans: options.tracing.clone().map(Spans::new).transpose()?,
            options,
            metrics: Metrics::new()?,
            events: Events::default(),
            policies: Policies::default(),
            admission: Admission::default(),
            shutdown,
            running: Mutex::default(),
            starting: Mutex::default(),
            has_panicked: AtomicBool::new(false),
            account: OnceLock::new(),
            modules: OnceLock::new(),
        }))
    }

    /// Drains the host, and has it exit with an error.
    pub fn stop_after_panic(&self) {
        tracing::error!("the host has panicked, and stops");
        self.has_panicked.store(true, Ordering::Release);
        self.shutdown.cancel();
    }

    /// For a task without which the host would only seem to work.
    pub fn spawn_vital<T>(self: &Arc<Self>, task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<()> {
        let host = Arc::downgrade(self);
        AbortOnDropHandle::new(tokio::spawn(async move {
            if AssertUnwindSafe(task).catch_unwind().await.is_err()
                && let Some(host) = host.upgrade()
            {
                host.stop_after_panic();
            }
        }))
    }

    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }

    pub fn identity(&self) -> Identity {
        let account = self.account.get().cloned().unwrap_or_default();
        Identity {
            name: self.options.name.clone(),
            answers_within_seconds: self.options.answers_within.as_secs(),
            ..account
        }
    }

    pub async fn module_api(&self) -> wasmfleet_clusters::Result<Objects> {
        self.clusters.local().objects(api::API_VERSION, api::KIND, None).await
    }

    /// Whether this very Module exists, whoever selects it.
    pub fn still_has(&self, module: &Module) -> bool {
        let held =
            self.clusters.local().peek(&Kind::new(api::API_VERSION, api::KIND), &ObjectKey::new(None, module.name()));
        held.flatten().is_some_and(|held| Some(&*held.uid) == module.metadata.uid.as_deref())
    }

    pub fn builtin(&self, name: &str) -> Result<&'static [u8]> {
        let builtins = self.options.builtins;
        builtins.iter().find(|builtin| builtin.name == name).map(|builtin| builtin.wasm).with_context(|| {
            let names: Vec<_> = builtins.iter().map(|builtin| builtin.name).collect();
            format!("there is no builtin module {name:?}; this host has {}", names.join(", "))
        })
    }
}

pub struct Engine {
    host: Arc<Shared>,
    has_seen_modules: AtomicBool,
}

type ModuleSender = watch::Sender<Option<Arc<Module>>>;

impl Engine {
    /// Once `shutdown` is cancelled, no pass starts.
    pub fn new(clusters: Clusters, sandbox: Sandbox, options: Options, shutdown: CancellationToken) -> Result<Self> {
        Ok(Self { host: Shared::new(clusters, sandbox, options, shutdown)?, has_seen_modules: AtomicBool::new(false) })
    }

    /// Ready means that the host sees its Modules, has tried to load those that the API server will call it for, and
    /// knows of no cache that is out of date. A broken module, or another cluster that is down, has no say in it.
    ///
    /// A stale cache of a cluster from a Secret is only returned as a note, or whoever runs that cluster could take
    /// this host's webhooks out of service.
    pub fn readiness(&self) -> Result<Vec<String>> {
        ensure!(!self.host.shutdown.is_cancelled(), "shutting down");
        let modules = self.host.modules.get().filter(|_| self.has_seen_modules.load(Ordering::Acquire));
        modules.context("the Modules are not being watched yet; the log says why")?.check()?;
        if let Some(name) = self.host.starting.lock().iter().next() {
            bail!("the policies of {name} are being loaded");
        }
        let mut notes = Vec::new();
        for cluster in self.host.clusters.all() {
            let stale =
                cluster.caches().into_iter().filter(|cache| cache.is_stale()).find_map(|cache| cache.check().err());
            match stale {
                Some(cause) if cluster.is_from_secret() => notes.push(cause.to_string()),
                Some(cause) => return Err(cause.into()),
                None => {}
            }
        }
        Ok(notes)
    }

    pub fn metrics(&self) -> Result<String> {
        Ok(self.host.metrics.render(&self.host)?)
    }

    /// Runs until the shutdown, and returns when the passes, writes and Events under way have ended.
    /// An API server that is down is waited for. One that is too old, a preset that cannot work and a panic are errors.
    pub async fn run(&self) -> Result<()> {
        let Some((modules, presets)) = self.host.shutdown.run_until_cancelled(self.start()).await.transpose()? else {
            return Ok(());
        };
        // A task of its own, so that nothing else that the host does delays a renewal.
        let (host, drained) = (self.host.clone(), CancellationToken::new());
        let until = drained.clone();
        let taking_part = self.host.spawn_vital(async move { Election::take_part(&host, until).await });
        let presets_due = Notify::new();
        tokio::select! {
            () = self.supervise_all(modules) => {}
            never = self.keep_own_crds(&presets_due) => match never {},
            never = self.keep_presets(&presets, &presets_due) => match never {},
        }
        drained.cancel();
        taking_part.await.context("the election failed")?;
        ensure!(!self.host.has_panicked.load(Ordering::Acquire), "the host has panicked; the log says where");
        Ok(())
    }

    /// The presets are due once in each term, and when they may have gone with their CRD.
    async fn keep_own_crds(&self, presets_due: &Notify) -> Infallible {
        let mut leading = self.host.leading.subscribe();
        loop {
            let _never_closed = leading.wait_for(|leads| *leads).await.is_ok();
            // With no election, the start has seen to them.
            if self.host.options.election.is_some() {
                presets_due.notify_one();
            }
            loop {
                tokio::select! {
                    _ = leading.changed() => break,
                    () = crds::until_own_restored(self.host.clusters.local()) => presets_due.notify_one(),
                }
            }
        }
    }

    async fn keep_presets(&self, presets: &[RevisionSpec], due: &Notify) -> Infallible {
        loop {
            due.notified().await;
            let mut failures = 0;
            while self.host.is_leading()
                && let Err(error) = self.ensure_presets(presets).await
            {
                tracing::error!(cause = format!("{error:#}"), "cannot keep the presets yet");
                failures += 1;
                START_BACKOFF.wait(failures).await;
            }
        }
    }

    async fn supervise_all(&self, modules: Arc<Cache>) {
        let (sender, mut changes) = mpsc::unbounded_channel();
        let _subscription = self.host.modules.get_or_init(|| modules).follow(move |change, _| {
            let _stopped = sender.send((change.key.name().to_owned(), change.new.clone()));
        });
        let _collector = self.host.spawn_vital(collect_unused_code(self.host.clone()));
        let _answerer = self.host.spawn_vital(answer_inquiries(self.host.clone()));
        let _housekeeper = self.host.spawn_vital(keep_house(self.host.clone()));
        let mut batch = Vec::new();
        self.has_seen_modules.store(changes.is_empty(), Ordering::Release);

        let (mut latest, mut supervisors) = (HashMap::<String, ModuleSender>::new(), JoinSet::new());
        let start = |supervisors: &mut JoinSet<String>, name: String, sender: &ModuleSender| {
            supervisors.spawn(supervise(self.host.clone(), sender.subscribe()).map(|()| name));
        };
        loop {
            tokio::select! {
                biased;
                () = self.host.shutdown.cancelled() => break,
                // A Module that was made again waits for its predecessor's drain, so that no key runs in both.
                Some(ended) = supervisors.join_next() => {
                    let Ok(name) = ended else { break self.host.stop_after_panic() };
                    self.host.starting.lock().remove(&name);
                    match latest.get(&name).filter(|sender| sender.borrow().is_some()) {
                        Some(sender) => start(&mut supervisors, name, sender),
                        None => drop(latest.remove(&name)),
                    }
                }
                // All at once, so that at start-up every policy is attached before any pass runs.
                _ = changes.recv_many(&mut batch, usize::MAX) => {
                    let declared: Vec<_> = batch.drain(..).filter_map(|(name, object)| Some((self.declare(&name, object)?, name))).collect();
                    if !self.has_seen_modules.load(Ordering::Acquire) {
                        let has_webhooks = |module: &Arc<Module>| module.spec.revision.policies.iter().any(|attachment| attachment.point == api::ADMISSION);
                        self.host.starting.lock().extend(declared.iter().filter(|(ours, _)| ours.as_ref().is_some_and(has_webhooks)).map(|(_, name)| name.clone()));
                        self.has_seen_modules.store(true, Ordering::Release);
                    }
                    for (ours, name) in declared {
                        match latest.get(&name) {
                            Some(sender) => drop(sender.send_replace(ours)),
                            None if ours.is_some() => start(&mut supervisors, name.clone(), latest.entry(name).or_insert(watch::Sender::new(ours))),
                            None => {}
                        }
                    }
                }
            }
        }
        while let Some(ended) = supervisors.join_next().await {
            if ended.is_err() {
                self.host.stop_after_panic();
            }
        }
        self.host.events.flush().await;
        if let Some(spans) = &self.host.spans {
            spans.flush().await;
        }
    }

    /// The Module if it is this host's to run. The outer None means that there is no news.
    fn declare(&self, name: &str, object: Option<Arc<Object>>) -> Option<Option<Arc<Module>>> {
        let Some(object) = object.filter(|object| !object.deleting) else {
            self.host.policies.leave(name, Vec::new());
            return Some(None);
        };
        let module = Module::read(&object.to_json())
            .inspect_err(|cause| {
                tracing::error!(module = name, cause, "cannot read the Module, so it runs on as it was")
            })
            .ok()?;
        if !self.host.options.module_selector.matches(&object) {
            let is_stranded = module.status.host.as_ref().is_some_and(|holder| holder.name == self.host.options.name);
            self.host.policies.leave(name, if is_stranded { module.host_bound_policies() } else { Vec::new() });
            return Some(None);
        }
        self.host.policies.declare(&module);
        Some(Some(Arc::new(module)))
    }

    async fn start(&self) -> Result<(Arc<Cache>, Vec<RevisionSpec>)> {
        let presets =
            futures::future::try_join_all(self.host.options.presets.iter().map(|preset| preset.revision(&self.host)))
                .await?;
        let (mut failures, mut reported) = (0, String::new());
        loop {
            let cause = match self.prepare_cluster(&presets).await {
                Ok(modules) => return Ok((modules, presets)),
                Err(error) if error.is::<server_version::TooOld>() => return Err(error),
                Err(error) => format!("{error:#}"),
            };
            if cause != reported {
                tracing::error!(cause, "cannot start yet, and will keep trying");
            }
            (failures, reported) = (failures + 1, cause);
            START_BACKOFF.wait(failures).await;
        }
    }

    async fn ensure_presets(&self, presets: &[RevisionSpec]) -> Result<()> {
        for object in &self.host.options.preset_objects {
            crate::lifecycle::presets::ensure_object(self.host.clusters.local(), object).await?;
        }
        let modules = self.host.module_api().await?;
        for (preset, revision) in self.host.options.presets.iter().zip(presets) {
            preset
                .ensure(&modules, revision)
                .await
                .with_context(|| format!("cannot create the Module {}", preset.name))?;
        }
        Ok(())
    }

    async fn prepare_cluster(&self, presets: &[RevisionSpec]) -> Result<Arc<Cache>> {
        let cluster = self.host.clusters.local();
        server_version::check(cluster, self.host.clusters.settings().request_timeout).await?;
        crds::install_own(cluster).await?;
        // Only for `deploy` to offer RBAC with and for webhooks to lapse, so a server that will not say is no obstacle.
        if let Ok(identity) = own_identity(cluster).await {
            self.host.account.get_or_init(|| identity);
        }
        if self.host.is_leading() {
            self.ensure_presets(presets).await?;
        }
        let modules = self.host.module_api().await?;
        let cache = cluster.cache(modules.resource(), Scope::default(), &WatchQuota::default())?;
        cluster.settle(&cache).await;
        Ok(cache.check().map(|()| cache)?)
    }
}
