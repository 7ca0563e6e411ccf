//! The host as a whole: start-up, one supervisor for each Module, and the drain.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::{Backoff, Cache, Clusters, Reads, Scope, WatchQuota};
use wasmfleet_sandbox::Sandbox;

use crate::admission::WebhookServer;
use crate::context::{HostContext, ModuleContext, Options};
use crate::lifecycle::presets::Presets;
use crate::lifecycle::{
    answer_inquiries, collect_unused_code, crds, election, own_identity, run_housekeeping, server_version,
    supervise_all,
};
use crate::queue::Position;
use crate::telemetry::{HostState, QueueLoad};

const START_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };

pub struct Engine {
    host: Arc<HostContext>,
    has_seen_modules: AtomicBool,
}

impl Engine {
    /// Once `shutdown` is cancelled, no reconcile starts.
    pub fn new(clusters: Clusters, sandbox: Sandbox, options: Options, shutdown: CancellationToken) -> Result<Self> {
        Ok(Self {
            host: HostContext::new(clusters, sandbox, options, shutdown)?,
            has_seen_modules: AtomicBool::new(false),
        })
    }

    /// Ready means that the host sees its Modules, has tried to load those that the API server will call it for, and
    /// knows of no cache that is out of date. A broken module, or another cluster that is down, has no say in it.
    ///
    /// A stale cache of a cluster from a Secret is only returned as a note, or whoever runs that cluster could take
    /// this host's webhooks out of service.
    pub fn readiness(&self) -> Result<Vec<String>> {
        ensure!(!self.host.shutdown.is_cancelled(), "shutting down");
        match self.host.modules.get() {
            Some(modules) if self.has_seen_modules.load(Ordering::Acquire) => modules.check()?,
            _ => bail!("the Modules are not being watched yet; the log says why"),
        }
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
        let host = &self.host;
        let running: Vec<_> = host.running.lock().values().filter_map(Weak::upgrade).collect();
        Ok(host.metrics.render(&HostState {
            clusters: &host.clusters,
            compilations: host.sandbox.compilations(),
            lease: host.options.election.as_ref().and_then(|election| election.leases.first()).map(String::as_str),
            is_leading: host.is_leading(),
            queues: running.iter().flat_map(|module| queue_loads(module)).collect(),
        })?)
    }

    /// Runs until the shutdown, and returns when the reconciles, writes and Events under way have ended.
    /// An API server that is down is waited for. One that is too old, a preset that cannot work and a panic are errors.
    pub async fn run(&self) -> Result<()> {
        let Some((modules, presets)) = self.host.shutdown.run_until_cancelled(self.start()).await.transpose()? else {
            return Ok(());
        };
        // The election is a task of its own, so that nothing else that the host does delays a renewal.
        let host = self.host.clone();
        let drained = CancellationToken::new();
        let until = drained.clone();
        let taking_part = self.host.spawn_critical(async move { election::take_part(&host, until).await });
        // Webhooks are answered to the very end, since the API server may still be sending reviews here.
        let server = WebhookServer::new(self.host.clone());
        let presets_due = Notify::new();
        tokio::select! {
            () = self.serve(modules, server.clone()) => {}
            never = self.keep_own_crds(&presets_due) => match never {},
            never = presets.keep(&presets_due) => match never {},
        }
        drained.cancel();
        taking_part.await.context("the election failed")?;
        ensure!(!self.host.has_panicked(), "the host has panicked; the log says where");
        Ok(())
    }

    /// Restores the host's CRDs while it leads. The presets are ensured once in each term, and again when they may have
    /// been deleted along with their CRD.
    async fn keep_own_crds(&self, presets_due: &Notify) -> Infallible {
        let mut leading = self.host.leading.subscribe();
        loop {
            let _never_closed = leading.wait_for(|leads| *leads).await.is_ok();
            // With no election, start-up has already created the presets.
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

    async fn serve(&self, modules: Arc<Cache>, server: Arc<WebhookServer>) {
        let _collector = self.host.spawn_critical(collect_unused_code(self.host.clone()));
        let _answerer = self.host.spawn_critical(answer_inquiries(self.host.clone()));
        let _housekeeper = self.host.spawn_critical(run_housekeeping(self.host.clone()));
        supervise_all(&self.host, modules, server, &self.has_seen_modules).await;
        self.host.events.flush().await;
        if let Some(spans) = &self.host.spans {
            spans.flush().await;
        }
    }

    async fn start(&self) -> Result<(Arc<Cache>, Presets<'_>)> {
        let mut presets = Presets::describe(&self.host).await?;
        let mut failures = 0;
        let mut reported = String::new();
        loop {
            let cause = match self.prepare_cluster(&mut presets).await {
                Ok(modules) => return Ok((modules, presets)),
                Err(error) if error.is::<server_version::TooOld>() => return Err(error),
                Err(error) => format!("{error:#}"),
            };
            if cause != reported {
                tracing::error!(cause, "cannot start yet, and will keep trying");
            }
            failures += 1;
            reported = cause;
            START_BACKOFF.wait(failures).await;
        }
    }

    async fn prepare_cluster(&self, presets: &mut Presets<'_>) -> Result<Arc<Cache>> {
        let cluster = self.host.clusters.local();
        server_version::check(cluster, self.host.clusters.settings().request_timeout).await?;
        crds::install_own(cluster).await?;
        // The identity is only used to offer RBAC in `deploy` and to let webhooks lapse, so the host can do without it.
        if let Ok(identity) = own_identity(cluster).await {
            self.host.account.get_or_init(|| identity);
        }
        if self.host.is_leading() {
            presets.ensure_local(&Reads::untracked()).await?;
            let _tried_again_and_logged_later = presets.ensure_remote(&Reads::untracked()).await;
        }
        let modules = self.host.module_api().await?;
        let cache = cluster.cache(modules.resource(), Scope::default(), &WatchQuota::default())?;
        cluster.settle(&cache).await;
        Ok(cache.check().map(|()| cache)?)
    }
}

fn queue_loads(module: &ModuleContext) -> Vec<QueueLoad> {
    let mut loads = HashMap::<String, QueueLoad>::new();
    let now = module.clock.now();
    module.queue.for_each_key(|key, position| {
        let running_since = match position {
            Position::Idle | Position::Timed(_) => return,
            Position::Queued => None,
            Position::Running(since) => Some(since),
        };
        let load = loads.entry(key.controller.name.clone()).or_default();
        match running_since {
            Some(since) => load.running.push(now.saturating_duration_since(since)),
            None => load.depth += 1,
        }
    });
    loads.into_iter().map(|(controller, load)| QueueLoad { module: module.name.clone(), controller, ..load }).collect()
}
