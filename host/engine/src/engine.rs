//! The host as a whole: start-up, one supervisor for each Module, and the drain.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Backoff, Cache, Clusters, Object, Scope, Selector, WatchQuota};
use wasmfleet_sandbox::Sandbox;

use crate::admission::Admission;
use crate::api::{self, Module, RevisionSpec};
use crate::lifecycle::{collect_unused_code, crds, supervise};
use crate::policy::Policies;
use crate::telemetry::{Events, Metrics};
use crate::{PresetModule, SourcePolicy, WebhookOptions};

const START_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };

/// A component inside the binary.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub name: &'static str,
    pub wasm: &'static [u8],
}

pub struct Options {
    /// Where the host's own Secrets and Leases are.
    pub namespace: String,
    /// Which Modules this host runs.
    pub module_selector: Selector,
    pub builtins: &'static [Builtin],
    pub presets: Vec<PresetModule>,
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
}

impl Shared {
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
    modules: OnceLock<Arc<Cache>>,
}

type ModuleSender = watch::Sender<Option<Arc<Module>>>;

impl Engine {
    /// Once `shutdown` is cancelled, no pass starts.
    pub fn new(clusters: Clusters, sandbox: Sandbox, options: Options, shutdown: CancellationToken) -> Result<Self> {
        let host = Shared {
            clusters,
            sandbox,
            options,
            metrics: Metrics::new()?,
            events: Events::default(),
            policies: Policies::default(),
            admission: Admission::default(),
            shutdown,
        };
        Ok(Self { host: Arc::new(host), modules: OnceLock::new() })
    }

    /// Ready means that the host sees its Modules. A broken module or another cluster has no say in it.
    pub fn readiness(&self) -> Result<()> {
        ensure!(!self.host.shutdown.is_cancelled(), "shutting down");
        Ok(self.modules.get().context("the Modules are not being watched yet; the log says why")?.check()?)
    }

    pub fn metrics(&self) -> Result<String> {
        Ok(self.host.metrics.render(&self.host.clusters)?)
    }

    /// Runs until the shutdown, and returns when the passes, writes and Events under way have ended.
    /// An API server that is down is waited for. Only a preset that cannot work is an error.
    pub async fn run(&self) -> Result<()> {
        let Some(modules) = self.host.shutdown.run_until_cancelled(self.start()).await.transpose()? else {
            return Ok(());
        };
        let (sender, mut changes) = mpsc::unbounded_channel();
        let _subscription = self.modules.get_or_init(|| modules).follow(move |change, _| {
            let _stopped = sender.send((change.key.name().to_owned(), change.new.clone()));
        });
        let _collector = AbortOnDropHandle::new(tokio::spawn(collect_unused_code(self.host.clone())));
        let mut batch = Vec::new();

        let (mut latest, mut supervisors) = (HashMap::<String, ModuleSender>::new(), JoinSet::new());
        let start = |supervisors: &mut JoinSet<String>, name: String, sender: &ModuleSender| {
            supervisors.spawn(futures::FutureExt::map(supervise(self.host.clone(), sender.subscribe()), |()| name));
        };
        loop {
            tokio::select! {
                biased;
                () = self.host.shutdown.cancelled() => break,
                // A Module that was made again waits for its predecessor's drain, so that no key runs in both.
                Some(ended) = supervisors.join_next() => {
                    let name = ended.context("a module's supervisor failed")?;
                    match latest.get(&name).filter(|sender| sender.borrow().is_some()) {
                        Some(sender) => start(&mut supervisors, name, sender),
                        None => drop(latest.remove(&name)),
                    }
                }
                // All at once, so that at start-up every policy is attached before any pass runs.
                _ = changes.recv_many(&mut batch, usize::MAX) => {
                    let declared: Vec<_> = batch.drain(..).filter_map(|(name, object)| Some((self.declare(&name, object)?, name))).collect();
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
        supervisors.join_all().await;
        self.host.events.flush().await;
        Ok(())
    }

    /// The Module if it is this host's to run. The outer None means that there is no news.
    fn declare(&self, name: &str, object: Option<Arc<Object>>) -> Option<Option<Arc<Module>>> {
        let Some(object) =
            object.filter(|object| !object.deleting && self.host.options.module_selector.matches(object))
        else {
            self.host.policies.forget(name);
            return Some(None);
        };
        let module = serde_json::from_str::<Module>(&object.to_json())
            .inspect_err(
                |cause| tracing::error!(module = name, %cause, "cannot read the Module, so it runs on as it was"),
            )
            .ok()?;
        self.host.policies.declare(&module);
        Some(Some(Arc::new(module)))
    }

    async fn start(&self) -> Result<Arc<Cache>> {
        let presets =
            futures::future::try_join_all(self.host.options.presets.iter().map(|preset| preset.revision(&self.host)))
                .await?;
        let (mut failures, mut reported) = (0, String::new());
        loop {
            let cause = match self.prepare_cluster(&presets).await {
                Ok(modules) => return Ok(modules),
                Err(error) => format!("{error:#}"),
            };
            if cause != reported {
                tracing::error!(cause, "cannot start yet, and will keep trying");
            }
            (failures, reported) = (failures + 1, cause);
            START_BACKOFF.wait(failures).await;
        }
    }

    async fn prepare_cluster(&self, presets: &[RevisionSpec]) -> Result<Arc<Cache>> {
        let cluster = self.host.clusters.local();
        crds::install_own(cluster).await?;
        let modules = cluster.objects(api::API_VERSION, api::KIND, None).await?;
        for (preset, revision) in self.host.options.presets.iter().zip(presets) {
            preset
                .ensure(&modules, revision)
                .await
                .with_context(|| format!("cannot create the Module {}", preset.name))?;
        }
        let cache = cluster.cache(modules.resource(), Scope::default(), &WatchQuota::default())?;
        cluster.settle(&cache).await;
        Ok(cache.check().map(|()| cache)?)
    }
}
