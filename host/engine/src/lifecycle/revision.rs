//! Loading a revision. All that can fail happens here, while the one before it serves.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use wasmfleet_sandbox::{Guest, Limits, LoadError, digest};

use super::{crds, stored_code};
use crate::api::{CrdPolicy, RevisionSpec, SOURCE_UNAVAILABLE, Source};
use crate::engine::Shared;
use crate::grant::Grant;
use crate::primary::{Filter, check_grant};
use crate::telemetry::{GuestMetrics, PassMeter};
use crate::{Description, describe};

const ID_LENGTH: usize = 10;

pub(crate) struct Revision {
    /// A hash of the spec and the code, since a builtin's code changes with the host.
    pub id: String,
    pub spec: RevisionSpec,
    pub config: String,
    pub guest: Guest,
    pub limits: Limits,
    pub grant: Grant,
    pub description: Description,
    /// One for each controller.
    pub filters: Vec<Filter>,
    pub meters: Vec<PassMeter>,
    pub metrics: GuestMetrics,
}

#[derive(Clone, Debug)]
pub(crate) struct LoadFailure {
    /// For the `Ready` condition.
    pub reason: &'static str,
    pub message: String,
    /// Whether the same spec could load later.
    pub may_pass: bool,
}

fn lasting(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { reason, message: format!("{error:#}"), may_pass: false }
}

fn passing(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { may_pass: true, ..lasting(reason)(error) }
}

impl Revision {
    /// `serving` lends its compiled code if the source is the same.
    pub async fn load(
        host: &Shared,
        module: &str,
        spec: &RevisionSpec,
        crds: CrdPolicy,
        serving: Option<&Self>,
    ) -> Result<Arc<Self>, LoadFailure> {
        let limits = spec.limits.per_pass().map_err(lasting("InvalidSpec"))?;
        let grant = Grant::new(&spec.permissions, &spec.connections, &host.options.namespace)
            .map_err(lasting("InvalidSpec"))?;
        let guest = match serving.filter(|serving| serving.spec.source == spec.source) {
            Some(serving) => serving.guest.clone(),
            None => compile(host, &spec.source).await?,
        };
        let description = describe(&guest, &spec.config, limits).await.map_err(|error| {
            // On a busy host, running out of time need not be the guest's fault.
            let may_pass = matches!(error.downcast_ref(), Some(wasmfleet_sandbox::Stopped::OutOfTime { .. }));
            LoadFailure { may_pass, ..lasting("DescribeFailed")(error) }
        })?;
        let filters = description
            .controllers
            .iter()
            .map(Filter::new)
            .collect::<Result<_, _>>()
            .map_err(lasting("DescribeFailed"))?;
        let metrics = host.metrics.guests.declare(&description.metrics).map_err(lasting("DescribeFailed"))?;
        let meters = description.controllers.iter().map(|controller| Ok(host.metrics.meter(module, controller)?));
        let meters = meters.collect::<anyhow::Result<_>>().map_err(lasting("DescribeFailed"))?;
        check_primaries(host, &description, &grant).await.map_err(lasting("PrimaryUnusable"))?;
        // Last, as the only step that changes anything.
        crds::install(host.clusters.local(), module, &description.crds, crds).await.map_err(passing("CRDFailed"))?;

        let config = serde_json::Value::from(spec.config.clone()).to_string();
        let hash = digest(serde_json::json!([spec, guest.digest]).to_string().as_bytes());
        let id = hash[hash.len() - ID_LENGTH..].to_owned();
        Ok(Arc::new(Self {
            id,
            spec: spec.clone(),
            config,
            guest,
            limits,
            grant,
            description,
            filters,
            meters,
            metrics,
        }))
    }
}

async fn compile(host: &Shared, source: &Source) -> Result<Guest, LoadFailure> {
    let loaded = match source {
        Source::Builtin(name) => host.sandbox.load(host.builtin(name).map_err(lasting(SOURCE_UNAVAILABLE))?).await,
        Source::Stored { digest } => {
            let wasm =
                stored_code::download(host.clusters.local(), digest).await.map_err(passing(SOURCE_UNAVAILABLE))?;
            host.sandbox.load(&wasm).await
        }
    };
    loaded.map_err(|error| match error {
        LoadError::Compiler(_) => passing("CompilerFailed")(error.into()),
        _ => lasting("InvalidComponent")(anyhow!("the code cannot run: {error}")),
    })
}

/// Refuses a revision that could never get a key. A kind that cannot be looked up now is checked when it can.
async fn check_primaries(host: &Shared, description: &Description, grant: &Grant) -> anyhow::Result<()> {
    for controller in &description.controllers {
        let context = || format!("controller {}", controller.name);
        let cluster = host.clusters.get(controller.cluster.as_deref()).with_context(context)?;
        if let Ok(resource) = cluster.resolve(&controller.primary, None).await {
            check_grant(grant, controller, &resource).with_context(context)?;
        }
    }
    Ok(())
}
