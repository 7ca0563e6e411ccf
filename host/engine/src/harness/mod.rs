//! The engine for `wasmfleet test`. Its caches, queue, grants, policies and writes are the host's own, but reconciles
//! run one at a time when the test says so, and timers run down only when it lets time go by.

mod clock;
mod fault_injector;
mod presets;
mod session;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;
use wasmfleet_clusters::{Cache, Clusters};
use wasmfleet_sandbox::{Guest, Sandbox};

use self::fault_injector::Asked;
pub use self::fault_injector::{Disturbance, Sent, Stubs};
pub use self::presets::{PresetPreview, preview_presets};
pub use self::session::Session;
use crate::admission::{WebhookServer, Webhooks};
use crate::api::{self, Module, RevisionSpec, Rule, Spec};
use crate::call::describe;
pub use crate::context::Verdict;
use crate::context::{HostContext, Options};
use crate::lifecycle::{crds, load_revision};
use crate::revision::{CompiledPoint, Description, Revision};

pub struct Harness {
    host: Arc<HostContext>,
    name: String,
    /// The revision with the Module's own config.
    revision: Arc<Revision>,
    asked: Asked,
    _webhooks: Webhooks,
}

impl Harness {
    /// Installs the guest's CRDs, and registers its webhooks.
    pub async fn new(
        clusters: Clusters,
        sandbox: Sandbox,
        options: Options,
        name: &str,
        spec: &RevisionSpec,
        guest: &Guest,
    ) -> Result<Self> {
        let host = HostContext::new(clusters, sandbox, options, CancellationToken::new())?;
        crds::install_own(host.clusters.local()).await?;
        let modules = host.module_api().await?;
        let module = modules.create(&json!({"metadata": {"name": name}, "spec": Spec::of(spec.clone())})).await;
        let module: Module = serde_json::from_value(module.context("the API server refuses the Module")?)?;
        let revision = load_revision::with_code(&host, name, spec, guest).await?;
        let asked = Asked::default();

        host.policies.declare(&module);
        let webhooks = Webhooks::new(WebhookServer::new(host.clone()), &module, tokio::sync::watch::channel(true).1);
        let registered = loop {
            match webhooks.state() {
                Some(registered) => break registered,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        };
        registered.map_err(|cause| anyhow!("cannot register the webhooks: {cause}"))?;
        Ok(Self { host, name: name.into(), revision, asked, _webhooks: webhooks })
    }

    pub fn description(&self) -> &Description {
        &self.revision.description
    }

    /// The caches of every cluster. They stay open from one session to the next.
    pub fn caches(&self) -> Vec<Arc<Cache>> {
        self.host.clusters.all().iter().flat_map(|cluster| cluster.caches()).collect()
    }

    /// Each single thing that the guest has asked to do so far, and whether it was allowed.
    pub fn asked(&self) -> Vec<(Rule, bool)> {
        self.asked.lock().iter().cloned().collect()
    }

    /// No reconcile runs before [`Session::step`].
    pub async fn start(
        &self,
        config: Option<&Map<String, Value>>,
        disturbance: Option<Disturbance>,
        stubs: Stubs,
    ) -> Result<Session<'_>> {
        let revision = match config {
            None => self.revision.clone(),
            Some(config) => {
                let spec = RevisionSpec { config: config.clone(), ..self.revision.spec.clone() };
                load_revision::with_code(&self.host, &self.name, &spec, &self.revision.guest).await?
            }
        };
        Session::start(self, revision, disturbance, stubs).await
    }

    /// The point of this name, as the guest itself or a builtin module declares it.
    async fn point(&self, name: &str) -> Result<Option<Arc<CompiledPoint>>> {
        if let Some(own) = self.revision.points.get(name) {
            return Ok(Some(own.clone()));
        }
        // Compiling takes seconds, so only the builtins whose bytes contain the name are asked.
        let mentions = |wasm: &[u8]| wasm.windows(name.len()).any(|bytes| bytes == name.as_bytes());
        for builtin in self.host.options.builtins.iter().filter(|builtin| mentions(builtin.wasm)) {
            let guest = self.host.sandbox.load(builtin.wasm).await?;
            let preset = self.host.options.presets.iter().find(|preset| preset.builtin == builtin.name);
            let config = preset.map(|preset| preset.config.clone()).unwrap_or_default();
            let points = describe(&guest, &config, api::Limits::default().per_call()?).await.unwrap_or_default().points;
            if let Some(point) = points.iter().find(|point| point.name == name) {
                return Ok(Some(Arc::new(point.compile()?)));
            }
        }
        Ok(None)
    }
}
