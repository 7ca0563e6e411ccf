//! Loading a revision. All that can fail happens here, while the one before it serves.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use wasmfleet_sandbox::{Guest, Limits, Stopped, digest};

use super::crds::{self, Installing};
use super::source::{self, Known};
use crate::api::{self, Attachment, Bound, Pin, Record, RevisionSpec};
use crate::engine::Shared;
use crate::grant::Grant;
use crate::policy::{CompiledPoint, Point};
use crate::primary::{Filter, check_grant};
use crate::telemetry::{GuestMetrics, PassMeter};
use crate::{Description, describe};

const ID_LENGTH: usize = 10;

pub(crate) struct Revision {
    /// A hash of the spec and the code, since a builtin's code changes with the host.
    pub id: String,
    pub spec: RevisionSpec,
    pin: Option<Pin>,
    pub within: Option<Bound>,
    pub config: String,
    pub guest: Guest,
    pub limits: Limits,
    pub grant: Grant,
    pub description: Description,
    /// One for each controller.
    pub filters: Vec<Filter>,
    pub meters: Vec<PassMeter>,
    pub metrics: GuestMetrics,
    pub points: HashMap<String, Arc<CompiledPoint>>,
}

#[derive(Clone, Debug)]
pub(crate) struct LoadFailure {
    /// For the `Ready` condition.
    pub reason: &'static str,
    pub message: String,
    /// Whether the same spec could load later.
    pub may_pass: bool,
}

pub(super) fn lasting(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { reason, message: format!("{error:#}"), may_pass: false }
}

pub(super) fn passing(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { may_pass: true, ..lasting(reason)(error) }
}

impl Revision {
    pub(super) async fn load(
        host: &Shared,
        module: &str,
        spec: &RevisionSpec,
        within: Option<Bound>,
        crds: Installing,
        known: &Known,
    ) -> Result<Arc<Self>, LoadFailure> {
        let limits = spec.limits.per_pass().map_err(lasting("InvalidSpec"))?;
        let grant = Grant::new(&spec.permissions, &spec.connections, &host.options.namespace)
            .map_err(lasting("InvalidSpec"))?
            .with_leases_in(host.options.election.as_ref().map(|election| election.namespace.clone()));
        Attachment::validate_all(&spec.policies).map_err(lasting("InvalidSpec"))?;
        let (guest, pin) = source::fetch(host, spec, known).await?;
        let description = describe(&guest, &spec.config, limits).await.map_err(|error| {
            // On a busy host, running out of time or memory need not be the guest's fault.
            let may_pass = matches!(error.downcast_ref(), Some(Stopped::OutOfTime { .. } | Stopped::NoRoom(_)));
            LoadFailure { may_pass, ..lasting("DescribeFailed")(error) }
        })?;
        let filters = description
            .controllers
            .iter()
            .map(Filter::new)
            .collect::<Result<_, _>>()
            .map_err(lasting("DescribeFailed"))?;
        let metrics = host.metrics.guests.declare(module, &description.metrics).map_err(lasting("DescribeFailed"))?;
        let meters = description.controllers.iter().map(|controller| Ok(host.metrics.meter(module, controller)?));
        let meters = meters.collect::<anyhow::Result<_>>().map_err(lasting("DescribeFailed"))?;
        description.check_attachments(&spec.policies).map_err(lasting("UnknownPolicy"))?;
        let compile = |point: &Point| {
            Ok((point.name.clone(), Arc::new(point.compile().with_context(|| format!("point {}", point.name))?)))
        };
        let points =
            description.points.iter().map(compile).collect::<anyhow::Result<_>>().map_err(lasting("DescribeFailed"))?;
        check_primaries(host, &description, &grant).await.map_err(lasting("PrimaryUnusable"))?;
        // Last, as the only step that changes anything.
        crds::install(host.clusters.local(), module, &description.crds, crds).await.map_err(passing("CRDFailed"))?;

        let config = serde_json::Value::from(spec.config.clone()).to_string();
        let hash = digest(serde_json::json!([spec, guest.digest]).to_string().as_bytes());
        let id = hash[hash.len() - ID_LENGTH..].to_owned();
        let grant = within.iter().fold(grant, Grant::within);
        Ok(Arc::new(Self {
            id,
            spec: spec.clone(),
            pin,
            within,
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

    /// With code that is at hand, for a test of it.
    pub async fn of(host: &Shared, module: &str, spec: &RevisionSpec, guest: &Guest) -> anyhow::Result<Arc<Self>> {
        let spec = RevisionSpec { source: api::Source::Stored { digest: guest.digest.clone() }, ..spec.clone() };
        let crds = Installing { policy: api::CrdPolicy::Create, may_be_older: false, dry_run: false };
        let known = Known { records: Vec::new(), guests: vec![guest.clone()] };
        Self::load(host, module, &spec, None, crds, &known).await.map_err(|failure| anyhow::anyhow!(failure.message))
    }

    /// As of now.
    pub(super) fn record(&self) -> Record {
        Record {
            id: self.id.clone(),
            digest: self.guest.digest.clone(),
            since: api::timestamp(),
            revision: self.spec.clone(),
            oci: self.pin.clone(),
            within: self.within.clone(),
            overview: self.description.overview.clone(),
        }
    }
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
