//! Copies each collected Work to a dispatched Work for every consumer, and removes both kinds when their source has
//! gone.

use std::time::Duration;

use fleet_rules::json::{items, items_mut};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Metadata, Next, Result};

use crate::keys::{
    DISPATCH_FINALIZER, DISPATCHER, EXECUTION_FINALIZER, MCS_ID, MCS_NAME, MEMBERS_OWN, SERVICE_NAME, SLICE_MANAGER,
    SOURCE,
};
use crate::manifest::Identity;
use crate::mcs::{MultiClusterService, Reference, SLICES_DISPATCHED, outdated};
use crate::member::{Cluster, Member};
use crate::member_object::MembersOwn;
use crate::shared_service::SharedService;
use crate::sides::Side;
use crate::store::{Wanted, store};
use crate::work::{self, Role, TRIGGER_FIELDS, Work, works_of};
use crate::{Config, status};

pub const SUCCEEDED: &str = "EndpointSliceSyncSucceed";
pub const FAILED: &str = "EndpointSliceSyncFailed";

pub fn controller(config: &Config) -> Controller<'_> {
    Controller::new("endpointslice-dispatch-controller", |work| reconcile(config, work))
        .selector(&format!("{MCS_NAME},!{MCS_ID}"))
        .finalizer(DISPATCH_FINALIZER)
        .wake_on(TRIGGER_FIELDS)
}

fn reconcile(config: &Config, work: Work) -> Result<Next> {
    let Some(cluster) = work.cluster() else { return Ok(Next::wait()) };
    match (work.role(), Reference::on(&work.metadata)) {
        (Role::Dispatched { provider }, Some(_)) => remove_if_orphaned(&work, provider)?,
        (Role::Collected, Some(mcs)) if !work.metadata.is_deleting() => match cause(mcs, cluster, false)? {
            Some(mcs) => {
                let grace_left = grace_left(cluster, config.unready_grace_period.0)?;
                let is_lost = grace_left.is_some_and(|left| left.is_zero()) && has_another_provider(&mcs, cluster)?;
                dispatch_and_report(work.clone(), cluster, &mcs, is_lost)?;
                return Ok(grace_left.filter(|left| !left.is_zero()).map_or(Next::wait(), Next::after));
            }
            None => work::remove([&work], || cause(mcs, cluster, true)?.map_or(Ok(()), |_| Err(outdated("marker"))))?,
        },
        _ if work.metadata.has_finalizer(DISPATCH_FINALIZER) => withdraw(&work, cluster)?,
        _ => {}
    }
    Ok(Next::wait())
}

/// The MultiClusterService, if it is active and the provider has its marker.
fn cause(mcs: Reference, provider: &str, live: bool) -> Result<Option<MultiClusterService>> {
    let (works, services) =
        if live { (works_of(provider).live(), Api::all().live()) } else { (works_of(provider), Api::all()) };
    let markers = work::outlines(&works, &format!("{},{MCS_ID}", mcs.selector()))?;
    let is_marked = markers.iter().any(|work| work.role() == Role::Marker && !work.metadata.is_deleting());
    let active = mcs.active(services)?;
    Ok(if is_marked { active } else { None })
}

/// Returns what is left of an unready provider's grace period, or None while it is ready.
fn grace_left(provider: &str, grace: Duration) -> Result<Option<Duration>> {
    let since = Api::<Cluster>::all().get_view::<Member>(provider)?.and_then(|member| member.unready_since());
    let unready_for =
        |since| Duration::try_from(wasmfleet_sdk::now_precisely().duration_since(since)).unwrap_or_default();
    Ok(since.map(|since| grace.saturating_sub(unready_for(since))))
}

/// Whether a ready provider has a ready endpoint. It may be only the hub that cannot reach a provider, so the last
/// endpoints are never given up.
fn has_another_provider(mcs: &MultiClusterService, than: &str) -> Result<bool> {
    for (name, member) in mcs.members(Side::Providers, &Api::all())? {
        if name != than && member.is_some_and(|member| member.is_ready()) {
            let works = works_of(&name).wake_on(&["/spec"]).list(&mcs.reference().selector())?;
            let collected = works.iter().filter(|work| work.role() == Role::Collected && !work.metadata.is_deleting());
            let mut endpoints = collected.flat_map(|work| items(&work.manifest()["endpoints"]));
            if endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Removes a dispatched Work whose collected Work has gone. The finalizer makes this rare: it takes a write of unknown
/// outcome, or someone removing the finalizer.
fn remove_if_orphaned(dispatched: &Work, provider: &str) -> Result<()> {
    let is_collected = |works: Api<Work>| {
        let collected = works.get_view::<Metadata>(dispatched.metadata.name())?;
        Ok::<_, Error>(collected.is_some_and(|collected| Reference::on(&collected.metadata).is_some()))
    };
    if is_collected(works_of(provider))? || is_collected(works_of(provider).live())? {
        return Ok(());
    }
    work::remove([dispatched], || Ok(()))
}

fn copies(collected: &Work, provider: &str) -> Result<Vec<Work>> {
    let mut works = match Reference::on(&collected.metadata) {
        Some(mcs) => work::outlines(&Api::all().cached(), &mcs.selector())?,
        None => work::outlines(&Api::all().live_where(&format!("metadata.name={}", collected.metadata.name())), "")?,
    };
    works.retain(|work| work.metadata.name == collected.metadata.name && work.role() == Role::Dispatched { provider });
    Ok(works)
}

fn withdraw(collected: &Work, provider: &str) -> Result<()> {
    let confirm = || {
        let live = works_of(provider).live().get_view::<Metadata>(collected.metadata.name())?;
        let is_same = live.is_some_and(|live| live.metadata.resource_version == collected.metadata.resource_version);
        if is_same { Ok(()) } else { Err(outdated("collected Work")) }
    };
    work::remove(&copies(collected, provider)?, confirm)?;
    Api::<Work>::all().remove_finalizer(&collected.metadata, DISPATCH_FINALIZER)
}

/// The result stays on the collected Work, so that one slice's success cannot hide another's failure.
fn dispatch_and_report(mut collected: Work, provider: &str, mcs: &MultiClusterService, is_lost: bool) -> Result<()> {
    Api::<Work>::all().add_finalizer(&mut collected.metadata, DISPATCH_FINALIZER)?;
    let result = dispatch(&collected, provider, mcs, is_lost);
    let (reason, message) = match &result {
        Ok(()) => (SUCCEEDED, String::new()),
        Err(error) => (FAILED, error.to_string()),
    };
    let mut next = collected.status.clone();
    // The condition has no observedGeneration, so that a change of endpoints causes no status write.
    Stamp { now: wasmfleet_sdk::now(), generation: None }.set(
        &mut next.conditions,
        SLICES_DISPATCHED,
        result.is_ok().into(),
        reason,
        &message,
    );
    status::write(&collected, &collected.status, &next)?;
    // A mistake in the spec is the user's to correct, and no failure of the module.
    result.or_else(|error| if error.is_terminal() { Ok(()) } else { Err(error) })
}

fn dispatch(collected: &Work, provider: &str, mcs: &MultiClusterService, is_lost: bool) -> Result<()> {
    let consumers_by = |clusters| {
        let mut consumers = mcs.members(Side::Consumers, &clusters)?;
        consumers.remove(provider);
        Ok::<_, Error>(consumers)
    };
    let consumers = consumers_by(Api::all())?;
    let confirm = || {
        mcs.confirm()?;
        if consumers_by(Api::all().live())?.keys().eq(consumers.keys()) {
            Ok(())
        } else {
            Err(outdated("list of Clusters"))
        }
    };
    let copies = copies(collected, provider)?;
    let removed =
        work::remove(copies.iter().filter(|work| !consumers.contains_key(work.cluster().unwrap_or_default())), confirm);
    // This cluster is no longer a provider, and its marker is about to be removed. Until then, a consumer that the same
    // edit added must get none of its endpoints.
    if !mcs.selects(Side::Providers, provider) {
        return removed;
    }

    if !Identity::of(collected.manifest()).is_complete() {
        return Err(Error::new("the collected slice has no name"));
    }
    let mut slice = imported(collected.manifest(), provider, mcs.metadata.name());
    if !items(&mcs.spec["ports"]).is_empty() {
        // Without the Service, nothing tells which of the slice's ports are meant.
        let Some(service) = SharedService::of(mcs)? else { return removed };
        service.keep_shared_ports(&mut slice)?;
    }
    if is_lost {
        for endpoint in items_mut(&mut slice, "/endpoints") {
            endpoint["conditions"]["ready"] = json!(false);
            endpoint["conditions"]["serving"] = json!(false);
        }
    }
    let copy = |consumer| {
        let members_own = if mcs.selects(Side::Providers, consumer) { MembersOwn::Use } else { MembersOwn::Refuse };
        Wanted::new(mcs.reference(), consumer, &slice, &[])
            .named(collected.metadata.name())
            .annotation(SOURCE, provider)
            .annotation(MEMBERS_OWN, members_own.name())
            .finalizer(EXECUTION_FINALIZER)
    };
    store(&mcs.usable(&consumers).into_iter().map(copy).collect::<Vec<_>>()).and(removed)
}

fn imported(slice: &Value, provider: &str, service: &str) -> Value {
    let mut copy = slice.clone();
    copy["metadata"]["name"] = json!(format!("{provider}-{}", Identity::of(slice).name));
    copy["metadata"]["labels"] = json!({SERVICE_NAME: service, SLICE_MANAGER: DISPATCHER});
    copy["metadata"]["annotations"] = json!({SOURCE: provider});
    copy
}
