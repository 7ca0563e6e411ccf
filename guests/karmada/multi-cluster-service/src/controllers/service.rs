//! Creates the marker Works and Service Works of a MultiClusterService.

use fleet_rules::annotations::{ACCEPTED, EARLIER_RULES};
use fleet_rules::hub::authorship::Authors;
use fleet_rules::json::remove;
use fleet_rules::messages;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Controller, Error, MetaExt, Next, Resource, Result, View};

use crate::keys::{self, CONFLICT, EXECUTION_FINALIZER, MCS_FINALIZER, MCS_ID, MEMBERS_OWN};
use crate::manifest::Identity;
use crate::mcs::{Members, MultiClusterService, SERVICE_APPLIED, SLICES_DISPATCHED, SYNC_FAILED, outdated};
use crate::member_object::MembersOwn;
use crate::outcomes::Outcomes;
use crate::shared_service::{self, SharedService};
use crate::sides::{Side, Sides};
use crate::status;
use crate::store::{Wanted, store};
use crate::work::{self, APPLIED, Role, TRIGGER_FIELDS, Work};

#[derive(Deserialize)]
struct Outcome(Work);

impl View for Outcome {
    const FIELDS: &'static [&'static str] = &[
        "/metadata/generation",
        "/spec/workload/manifests/*/apiVersion",
        "/spec/workload/manifests/*/kind",
        "/status/conditions",
    ];
}

pub fn controller() -> Controller<'static> {
    Controller::new("multiclusterservice-controller", reconcile).wake_on(TRIGGER_FIELDS)
}

fn reconcile(mut mcs: MultiClusterService) -> Result<Next> {
    let api = Api::<MultiClusterService>::namespaced(mcs.metadata.namespace());
    let result = match mcs.refusal() {
        _ if !mcs.is_active() => withdraw(&api, &mcs),
        Some(refusal) => Err(refusal),
        None => ensure_metadata(&api, &mut mcs).and_then(|()| propagate(&mcs)),
    };
    // The retry resolves a conflict, so it is not reported.
    if result.as_ref().is_err_and(Error::is_conflict) {
        return result.map(|()| Next::wait());
    }
    if let Err(error) = &result {
        api.warning(&mcs.metadata, SYNC_FAILED, &error.to_string());
    }
    if mcs.is_active() {
        let (value, message) = match &result {
            Ok(()) => applied_condition(&mcs)?,
            Err(error) => (Status::False, error.to_string()),
        };
        let reason = match value {
            Status::True => "ServiceAppliedSucceed",
            Status::False => "ServiceAppliedFailed",
            Status::Unknown => "ServiceAppliedPending",
        };
        let mut next = mcs.status.clone();
        let moved = Stamp::of(&mcs.metadata).set(&mut next.conditions, SERVICE_APPLIED, value, reason, &message);
        let is_new_message =
            conditions::find(&mcs.status.conditions, SERVICE_APPLIED).is_none_or(|old| old.message != message);
        if status::write(&mcs, &mcs.status, &next)? {
            match value {
                Status::True if moved => api.normal(&mcs.metadata, "SyncServiceSucceed", &message),
                Status::False if is_new_message && result.is_ok() => api.warning(&mcs.metadata, SYNC_FAILED, &message),
                _ => {}
            }
        }
    }
    // A terminal error is for the user to correct, so it does not count as a failure of the module.
    result.or_else(|error| if error.is_terminal() { Ok(()) } else { Err(error) }).map(|()| Next::wait())
}

/// Computes `ServiceApplied` from the members' Works, once those are stored.
fn applied_condition(mcs: &MultiClusterService) -> Result<(Status, String)> {
    let mistakes = mcs.mistakes()?;
    if !mistakes.is_empty() {
        let names = messages::some(mistakes);
        let message = format!(
            "{names} matches no Cluster, so every member's Service and slices are held and not removed. Correct that, or take it out of the spec to remove them"
        );
        return Ok((Status::False, message));
    }
    let mut outcomes = Outcomes::default();
    for Outcome(work) in Api::<Work>::all().list_view(&format!("{},{MCS_ID}", mcs.reference().selector()))? {
        if work.role() == Role::Service {
            outcomes.add(&work, APPLIED);
        }
    }
    let mut members = mcs.members(Side::Providers, &Api::all())?;
    members.extend(mcs.members(Side::Consumers, &Api::all())?);
    outcomes.add_unready(&members);
    let unknown = members.iter().filter(|(_, member)| member.is_none());
    let mut warnings: Vec<_> = unknown.map(|(name, _)| format!("{name} matches no Cluster")).collect();
    if mcs.metadata.annotation(EARLIER_RULES).is_some() && !mcs.spec["ports"].is_null() {
        warnings.push("spec.ports applies from the next change of this object or of its Service".into());
    }
    let (value, message) = outcomes.problem().unwrap_or((Status::True, "Every member has the Service".into()));
    Ok((value, messages::with_warnings(&message, &warnings)))
}

/// Writes the finalizer, the ID and the accepted providers and consumers, which must exist before any Work does.
fn ensure_metadata(api: &Api<MultiClusterService>, mcs: &mut MultiClusterService) -> Result<()> {
    api.add_finalizer(&mut mcs.metadata, MCS_FINALIZER)?;
    let mut changes = json!({});
    if id(mcs).is_none() {
        changes["labels"] = json!({MCS_ID: keys::new_id()});
    }
    let (mut sides, mistakes) = (Sides::of(&mcs.spec), mcs.mistakes()?);
    // An edit with a mistake adds clusters but removes none. If there are no Works, as after the MultiClusterService
    // was inactive, there is nothing to protect.
    if let Some(accepted) = mcs.accepted()
        && !mistakes.is_empty()
        && !own_works(mcs)?.is_empty()
    {
        sides = sides.without(&mistakes).united(&accepted);
    }
    if mcs.accepted().as_ref() != Some(&sides) {
        changes["annotations"][ACCEPTED] = json!(serde_json::to_string(&sides)?);
    }
    let fingerprint = SharedService::of(mcs)?.map(|service| service.fingerprint());
    let earlier = match mcs.metadata.annotation(ACCEPTED) {
        None if own_works(mcs)?.iter().any(|work| work.role() == Role::Service) => fingerprint,
        None => None,
        Some(_) => fingerprint.filter(|now| mcs.metadata.annotation(EARLIER_RULES) == Some(now)),
    };
    if earlier.as_deref() != mcs.metadata.annotation(EARLIER_RULES) {
        changes["annotations"][EARLIER_RULES] = json!(earlier);
    }
    if changes != json!({}) {
        changes["resourceVersion"] = json!(mcs.metadata.resource_version);
        *mcs = api.merge_patch(mcs.metadata.name(), &json!({"metadata": changes})).stored()?;
    }
    Ok(())
}

fn id(mcs: &MultiClusterService) -> Option<&str> {
    mcs.metadata.label(MCS_ID).filter(|id| !id.is_empty())
}

/// Lists its Works, except the dispatched ones, which are removed with their collected Work. The ID label can be
/// copied, so it does not prove ownership alone.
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
    let (works, providers) = (own_works(mcs)?, mcs.members(Side::Providers, &Api::all())?);
    let results = [sync_markers(mcs, &works, &providers), sync_service(mcs, &works, providers)];
    Error::gather(results.into_iter().filter_map(Result::err))
}

fn wanted(mcs: &MultiClusterService, cluster: &str, object: &Value, works: &[Work]) -> Wanted {
    Wanted::new(mcs.reference(), cluster, object, works).label(MCS_ID, id(mcs).unwrap_or_default())
}

fn sync_markers(mcs: &MultiClusterService, works: &[Work], providers: &Members) -> Result<()> {
    let mut object = serde_json::to_value(mcs)?;
    remove(&mut object, "/metadata/annotations", &[ACCEPTED, EARLIER_RULES]);
    object["apiVersion"] = json!(MultiClusterService::API_VERSION);
    object["kind"] = json!(MultiClusterService::KIND);
    let markers: Vec<_> =
        mcs.usable(providers).into_iter().map(|provider| wanted(mcs, provider, &object, works).suppressed()).collect();
    let stored = store(&markers);

    let is_stale =
        |work: &&Work| work.role() != Role::Service && !providers.contains_key(work.cluster().unwrap_or_default());
    let confirm = || {
        mcs.confirm()?;
        if mcs.members(Side::Providers, &Api::all().live())?.keys().eq(providers.keys()) {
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
    let existing = works.iter().filter(|work| work.role() == Role::Service);
    let Some(service) = SharedService::of(mcs)? else {
        work::remove(existing, || {
            shared_service::api(mcs).live().get(name)?.map_or(Ok(()), |_| Err(outdated("Service")))
        })?;
        return Err(Error::new(format!("the hub has no Service {namespace}/{name}")));
    };
    let written = Authors::default().of(&service.object)?.ok_or_else(|| outdated("Service"))?;

    let clusters = targets(providers.clone(), mcs.members(Side::Consumers, &Api::all())?);
    let copy = |cluster: &String| {
        let is_provider = providers.contains_key(cluster);
        let members_own = if service.may_overwrite() {
            MembersOwn::Overwrite
        } else if is_provider {
            MembersOwn::Use
        } else {
            MembersOwn::Refuse
        };
        let work = if service.is_under_earlier_rules() && existing.clone().any(|work| work.cluster() == Some(cluster)) {
            // The Work keeps the resolution that it has, since that is also an annotation of the member's Service.
            wanted(mcs, cluster, &service.as_earlier_rules_had_it(), works)
        } else {
            let resolution = if service.may_overwrite() { "overwrite" } else { "abort" };
            wanted(mcs, cluster, &service.for_member(&written, is_provider)?, works).annotation(CONFLICT, resolution)
        };
        Ok(work.annotation(MEMBERS_OWN, members_own.name()).finalizer(EXECUTION_FINALIZER))
    };
    let stored = store(&clusters.iter().map(copy).collect::<Result<Vec<_>>>()?);

    let confirm = || {
        mcs.confirm()?;
        let live = Api::all().live();
        if targets(mcs.members(Side::Providers, &live)?, mcs.members(Side::Consumers, &live)?) == clusters {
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
