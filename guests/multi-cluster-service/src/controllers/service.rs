//! From a MultiClusterService to its marker and Service Works.

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Next, Resource, Result};

use crate::keys::{self, CONFLICT, EXECUTION_FINALIZER, MCS_FINALIZER, MCS_ID};
use crate::manifest::Identity;
use crate::mcs::{
    CONSUMERS, Members, MultiClusterService, PROVIDERS, SERVICE_APPLIED, SLICES_DISPATCHED, SYNC_FAILED, outdated,
};
use crate::status;
use crate::store::{Wanted, store};
use crate::work::{self, Role, WAKE_ON, Work};

pub fn controller() -> Controller<'static> {
    Controller::new("multiclusterservice-controller", reconcile).wake_on(WAKE_ON)
}

fn reconcile(mut mcs: MultiClusterService) -> Result<Next> {
    let api = Api::<MultiClusterService>::namespaced(mcs.metadata.namespace());
    let result =
        if mcs.is_active() { claim(&api, &mut mcs).and_then(|()| propagate(&mcs)) } else { withdraw(&api, &mcs) };
    // A conflict is mended by the retry, and is no news.
    if result.as_ref().is_err_and(Error::is_conflict) {
        return result.map(|()| Next::wait());
    }
    if let Err(error) = &result {
        api.warning(&mcs.metadata, SYNC_FAILED, &error.to_string());
    }
    if mcs.is_active() {
        let (reason, message) = match &result {
            Ok(()) => ("ServiceAppliedSucceed", "The Service's Works are stored".into()),
            Err(error) => ("ServiceAppliedFailed", error.to_string()),
        };
        let mut next = mcs.status.clone();
        let moved = Stamp::of(&mcs.metadata).set(
            &mut next.conditions,
            SERVICE_APPLIED,
            result.is_ok().into(),
            reason,
            &message,
        );
        if status::write(&mcs, &mcs.status, &next)? && moved && result.is_ok() {
            api.normal(&mcs.metadata, "SyncServiceSucceed", &message);
        }
    }
    result.map(|()| Next::wait())
}

/// The finalizer and the ID come before any Work.
fn claim(api: &Api<MultiClusterService>, mcs: &mut MultiClusterService) -> Result<()> {
    api.add_finalizer(&mut mcs.metadata, MCS_FINALIZER)?;
    if id(mcs).is_none() {
        let metadata = json!({"resourceVersion": mcs.metadata.resource_version, "labels": {MCS_ID: keys::new_id()}});
        *mcs = api.merge_patch(mcs.metadata.name(), &json!({"metadata": metadata})).stored()?;
    }
    Ok(())
}

fn id(mcs: &MultiClusterService) -> Option<&str> {
    mcs.metadata.label(MCS_ID).filter(|id| !id.is_empty())
}

/// Without the dispatched ones, which go with their collected Work. An ID can be copied, so it proves nothing alone.
fn own_works(mcs: &MultiClusterService) -> Result<Vec<Work>> {
    let mut works = work::outlines(&Api::all(), &mcs.reference().selector())?;
    if let Some(id) = id(mcs) {
        let is_further = |work: &Work| {
            let Identity { namespace, name, .. } = Identity::of(work.manifest());
            (namespace, name) == (mcs.metadata.namespace(), mcs.metadata.name())
                && works.iter().all(|known| known.metadata.uid != work.metadata.uid)
        };
        let further: Vec<_> =
            work::outlines(&Api::all(), &format!("{MCS_ID}={id}"))?.into_iter().filter(is_further).collect();
        works.extend(further);
    }
    works.retain(|work| matches!(work.role(), Role::Marker | Role::Service | Role::Collected));
    Ok(works)
}

fn withdraw(api: &Api<MultiClusterService>, mcs: &MultiClusterService) -> Result<()> {
    work::remove(&own_works(mcs)?, || mcs.confirm())?;
    let mut next = mcs.status.clone();
    next.conditions.retain(|condition| ![SERVICE_APPLIED, SLICES_DISPATCHED].contains(&condition.type_.as_str()));
    if !mcs.metadata.is_deleting() && status::write(mcs, &mcs.status, &next)? {
        // The write has moved the resourceVersion on.
        let current = api.clone().cached().get(mcs.metadata.name())?.filter(|current| !current.is_active());
        return current.map_or(Ok(()), |current| api.remove_finalizer(&current.metadata, MCS_FINALIZER));
    }
    api.remove_finalizer(&mcs.metadata, MCS_FINALIZER)
}

fn propagate(mcs: &MultiClusterService) -> Result<()> {
    let (works, providers) = (own_works(mcs)?, mcs.members(PROVIDERS, &Api::all())?);
    let results = [sync_markers(mcs, &works, &providers), sync_service(mcs, &works, providers)];
    Error::gather(results.into_iter().filter_map(Result::err))
}

fn wanted(mcs: &MultiClusterService, cluster: &str, object: &Value, works: &[Work]) -> Wanted {
    Wanted::new(mcs.reference(), cluster, object, works).label(MCS_ID, id(mcs).unwrap_or_default())
}

fn sync_markers(mcs: &MultiClusterService, works: &[Work], providers: &Members) -> Result<()> {
    let mut object = serde_json::to_value(mcs)?;
    (object["apiVersion"], object["kind"]) =
        (json!(MultiClusterService::API_VERSION), json!(MultiClusterService::KIND));
    let markers: Vec<_> =
        mcs.usable(providers).into_iter().map(|provider| wanted(mcs, provider, &object, works).suppressed()).collect();
    let stored = store(&markers);

    let is_stale =
        |work: &&Work| work.role() != Role::Service && !providers.contains_key(work.cluster().unwrap_or_default());
    let confirm = || {
        mcs.confirm()?;
        if mcs.members(PROVIDERS, &Api::all().live())?.keys().eq(providers.keys()) {
            Ok(())
        } else {
            Err(outdated("list of Clusters"))
        }
    };
    stored.and(work::remove(works.iter().filter(is_stale), confirm))
}

fn targets(providers: Members, consumers: Members) -> Vec<String> {
    let both: Members = providers.into_iter().chain(consumers).collect();
    both.into_iter()
        .filter(|(_, member)| member.as_ref().is_some_and(|member| !member.metadata.is_deleting()))
        .map(|(name, _)| name)
        .collect()
}

fn sync_service(mcs: &MultiClusterService, works: &[Work], providers: Members) -> Result<()> {
    let (namespace, name) = (mcs.metadata.namespace(), mcs.metadata.name());
    let services = Api::untyped(Service::API_VERSION, Service::KIND).within(Some(namespace));
    let existing = works.iter().filter(|work| work.role() == Role::Service);
    let Some(service) = services.clone().wake_on(&["/spec", "/metadata/labels", "/metadata/annotations"]).get(name)?
    else {
        work::remove(existing, || services.live().get(name)?.map_or(Ok(()), |_| Err(outdated("Service"))))?;
        return Err(Error::new(format!("the hub has no Service {namespace}/{name}")));
    };

    let resolution = if service["metadata"]["annotations"][CONFLICT] == "abort" { "abort" } else { "overwrite" };
    let clusters = targets(providers, mcs.members(CONSUMERS, &Api::all())?);
    let copy = |cluster: &String| {
        wanted(mcs, cluster, &service, works).annotation(CONFLICT, resolution).finalizer(EXECUTION_FINALIZER)
    };
    let stored = store(&clusters.iter().map(copy).collect::<Vec<_>>());

    let confirm = || {
        mcs.confirm()?;
        let live = Api::all().live();
        if targets(mcs.members(PROVIDERS, &live)?, mcs.members(CONSUMERS, &live)?) == clusters {
            Ok(())
        } else {
            Err(outdated("list of Clusters"))
        }
    };
    stored.and(work::remove(
        existing.filter(|work| clusters.iter().all(|cluster| work.cluster() != Some(cluster))),
        confirm,
    ))
}
