//! Loading a revision. All that can fail happens here, while the one before it serves.

use std::sync::Arc;

use anyhow::Context;
use wasmfleet_sandbox::{Guest, Stopped, digest};

use super::crds::{self, Installing};
use super::load_task::{LoadFailure, permanent, transient};
use super::source::{self, Known};
use crate::api::{self, Attachment, Bound, RevisionSpec};
use crate::call::describe;
use crate::context::HostContext;
use crate::grant::Grant;
use crate::revision::{Description, Filter, Point, Primary, Revision, check_grant};

const ID_LENGTH: usize = 10;

pub(super) async fn load(
    host: &HostContext,
    module: &str,
    spec: &RevisionSpec,
    within: Option<Bound>,
    crds: Installing,
    known: &Known,
) -> Result<Arc<Revision>, LoadFailure> {
    let limits = spec.limits.per_call().map_err(permanent("InvalidSpec"))?;
    let grant = Grant::new(&spec.permissions, &spec.connections, &host.options.namespace)
        .and_then(|grant| grant.with_http(&spec.http))
        .map_err(permanent("InvalidSpec"))?
        .with_leases_in(host.options.election.as_ref().map(|election| election.namespace.clone()));
    Attachment::validate_all(&spec.policies).map_err(permanent("InvalidSpec"))?;
    let (guest, pin) = source::fetch(host, spec, known).await?;
    let description = describe(&guest, &spec.config, limits).await.map_err(|error| {
        // On a busy host, running out of time or memory need not be the guest's fault.
        let is_transient = matches!(error.downcast_ref(), Some(Stopped::OutOfTime { .. } | Stopped::NoRoom(_)));
        LoadFailure { is_transient, ..permanent("DescribeFailed")(error) }
    })?;
    let filters = description
        .controllers
        .iter()
        .map(Filter::new)
        .collect::<Result<_, _>>()
        .map_err(permanent("DescribeFailed"))?;
    let metrics = host.metrics.guests.declare(module, &description.metrics).map_err(permanent("DescribeFailed"))?;
    let meters = description
        .controllers
        .iter()
        .map(|controller| Ok(host.metrics.meter(module, &controller.name, controller.metrics_alias.as_ref())?));
    let meters = meters.collect::<anyhow::Result<_>>().map_err(permanent("DescribeFailed"))?;
    description.check_attachments(&spec.policies).map_err(permanent("UnknownPolicy"))?;
    let compile = |point: &Point| {
        Ok((point.name.clone(), Arc::new(point.compile().with_context(|| format!("point {}", point.name))?)))
    };
    let points =
        description.points.iter().map(compile).collect::<anyhow::Result<_>>().map_err(permanent("DescribeFailed"))?;
    check_primaries(host, &description, &grant).await.map_err(permanent("PrimaryUnusable"))?;
    // This comes last, as the only step that changes anything.
    crds::install(host.clusters.local(), module, &description.crds, crds).await.map_err(transient("CRDFailed"))?;

    let config = serde_json::Value::from(spec.config.clone()).to_string();
    let hash = digest(serde_json::json!([spec, guest.digest]).to_string().as_bytes());
    let id = hash[hash.len() - ID_LENGTH..].to_owned();
    let grant = if let Some(bound) = &within { grant.within(bound) } else { grant };
    Ok(Arc::new(Revision {
        primaries: Primary::all_of(&description),
        id,
        spec: spec.clone(),
        pin,
        within,
        bounded: None,
        config,
        guest,
        limits,
        grant,
        description,
        filters,
        meters,
        metrics,
        points,
    }))
}

/// As [`load`], with code that is at hand in place of the spec's source.
pub(crate) async fn with_code(
    host: &HostContext,
    module: &str,
    spec: &RevisionSpec,
    guest: &Guest,
) -> anyhow::Result<Arc<Revision>> {
    let spec = RevisionSpec { source: api::Source::Stored { digest: guest.digest.clone() }, ..spec.clone() };
    let crds = Installing { policy: api::CrdPolicy::Create, may_be_older: false, dry_run: false };
    let known = Known { records: Vec::new(), guests: vec![guest.clone()] };
    load(host, module, &spec, None, crds, &known).await.map_err(|failure| anyhow::anyhow!(failure.message))
}

/// As [`load`], and installs no CRD.
pub(crate) async fn without_writing(
    host: &HostContext,
    module: &str,
    spec: &RevisionSpec,
) -> anyhow::Result<Arc<Revision>> {
    let crds = Installing { policy: api::CrdPolicy::Skip, may_be_older: false, dry_run: true };
    let known = Known { records: Vec::new(), guests: Vec::new() };
    load(host, module, spec, None, crds, &known).await.map_err(|failure| anyhow::anyhow!(failure.message))
}

/// Refuses a revision that could never get a key. A kind that cannot be looked up now is checked when it can.
async fn check_primaries(host: &HostContext, description: &Description, grant: &Grant) -> anyhow::Result<()> {
    for controller in &description.controllers {
        let context = || format!("controller {}", controller.name);
        let cluster = host.clusters.get(controller.cluster.as_deref()).with_context(context)?;
        if let Ok(resource) = cluster.resolve(&controller.primary, None).await {
            check_grant(controller, &resource, |permission| grant.check(permission)).with_context(context)?;
        }
    }
    Ok(())
}
