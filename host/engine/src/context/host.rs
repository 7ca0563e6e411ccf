//! What all Modules of a host share.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, Result};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::text::suggestion;
use wasmfleet_clusters::{Cache, Clusters, Kind, ObjectKey, Objects};
use wasmfleet_sandbox::Sandbox;

use super::options::Builtin;
use super::policies::Policies;
use super::{ModuleContext, Options};
use crate::api::{self, Identity, Module};
use crate::telemetry::{Events, Metrics, Spans};

/// What lives as long as the process.
pub(crate) struct HostContext {
    pub clusters: Clusters,
    pub sandbox: Sandbox,
    pub options: Options,
    pub metrics: Metrics,
    pub events: Events,
    pub policies: Policies,
    pub shutdown: CancellationToken,
    /// The Modules that this replica reconciles, by name.
    pub running: Mutex<HashMap<String, Weak<ModuleContext>>>,
    /// Modules with webhooks that this host found as it started, until it has tried to load them.
    pub starting: Mutex<HashSet<String>>,
    pub leading: watch::Sender<bool>,
    pub spans: Option<Spans>,
    has_panicked: AtomicBool,
    /// The host's user and groups, once its API server has reported them.
    pub account: OnceLock<Identity>,
    pub modules: OnceLock<Arc<Cache>>,
}

impl HostContext {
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

    pub fn has_panicked(&self) -> bool {
        self.has_panicked.load(Ordering::Acquire)
    }

    /// Spawns a task that the host cannot work without. If it panics, the host stops.
    pub fn spawn_critical<T>(
        self: &Arc<Self>,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<()> {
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

    pub fn builtin(&self, name: &str) -> Result<&'static Builtin> {
        let builtins = self.options.builtins;
        builtins.iter().find(|builtin| builtin.name == name).with_context(|| {
            let names: Vec<_> = builtins.iter().map(|builtin| builtin.name).collect();
            format!(
                "there is no builtin module {name:?}; this host has {}{}",
                names.join(", "),
                suggestion(name, &names)
            )
        })
    }
}
