//! What the hub wants of this member. Leaving, or losing its record or its namespace, never removes a workload.

use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Context, Error, HostError, MetaExt, Metadata, ObjectMeta, Result, View};

use super::Applier;
use crate::json::{items, text};
use crate::membership::{JOIN, LEAVE, MemberSpec};
use crate::work::WorkId;

#[derive(PartialEq)]
pub enum MembershipState {
    Joined,
    Leaving,
    /// The InternalMemberCluster is missing or says something else, so nothing is touched.
    Unknown,
}

#[derive(Deserialize)]
struct DesiredState {
    metadata: ObjectMeta,
    spec: MemberSpec,
}

impl View for DesiredState {
    const FIELDS: &[&str] = &["/spec/state"];
}

pub fn state(applier: Applier) -> Result<MembershipState> {
    state_in(&applier.member.api(applier.fleet.internal_member_clusters), &applier.member.name)
}

pub fn live_state(applier: Applier) -> Result<MembershipState> {
    state_in(&applier.member.api(applier.fleet.internal_member_clusters).live(), &applier.member.name)
}

fn state_in(internals: &Api<Value>, name: &str) -> Result<MembershipState> {
    Ok(match internals.get_view::<DesiredState>(name)? {
        Some(desired) if desired.spec.state == LEAVE => MembershipState::Leaving,
        Some(desired) if desired.spec.state == JOIN && !desired.metadata.is_deleting() => MembershipState::Joined,
        _ => MembershipState::Unknown,
    })
}

/// Whether the Work is being deleted for its own sake, and not along with the member or the CRD of Works.
///
/// A namespace is emptied in no fixed order, so the InternalMemberCluster alone cannot tell. The Work is read last:
/// if it is still there, the answers before were about its namespace and not about a successor.
pub fn is_deletion_intended(applier: Applier, work: &ObjectMeta) -> Result<bool> {
    if all_works_are_terminating(applier)? {
        return Ok(false);
    }
    match live_state(applier)? {
        MembershipState::Joined => {
            let live = applier.works().live().get_view::<Metadata>(work.name())?.map(|live| live.metadata);
            Ok(live.is_some_and(|live| live.uid == work.uid && live.has_finalizer(applier.fleet.work_finalizer)))
        }
        MembershipState::Leaving => Ok(false),
        MembershipState::Unknown => {
            Err(Error::new("the InternalMemberCluster is gone, so the Work's objects stay for now"))
        }
    }
}

/// The member's Role can read neither its namespace nor the CRD, but either refuses new Works while it terminates.
fn all_works_are_terminating(applier: Applier) -> Result<bool> {
    let probe = json!({"metadata": {"generateName": "deletion-check-"}});
    let says_terminating = |error: &Error| match error.from_host() {
        Some(HostError::Api(refusal)) => {
            refusal.details.as_ref().is_some_and(|details| details.contains("NamespaceTerminating"))
                || refusal.message.contains("custom resource definition is terminating")
        }
        _ => false,
    };
    match applier.works().create(&probe).dry_run().send() {
        Err(error) if says_terminating(&error) => Ok(true),
        answer => answer.map(|()| false).context("cannot tell whether all of the member's Works are being deleted"),
    }
}

/// Returns the dropped objects that the live Work on the hub does not list either. A Work may change faster than it is
/// applied, so a newer generation must not delay the pruning.
pub fn confirm_dropped(applier: Applier, work: &ObjectMeta, mut dropped: Vec<WorkId>) -> Result<Vec<WorkId>> {
    let live = applier.works().live().get(work.name()).context("cannot confirm what has left the Work")?;
    let Some(live) = live.filter(|live| live["metadata"]["uid"] == work.uid()) else { return Ok(Vec::new()) };
    if live["metadata"]["generation"].as_i64() != work.generation {
        for manifest in items(&live["spec"]["workload"]["manifests"]) {
            // Its kind or namespace may be mistyped, and one with no name might be any object.
            let name = text(&manifest["metadata"]["name"]);
            let namespace = text(&manifest["metadata"]["namespace"]);
            let is_elsewhere =
                |id: &WorkId| !namespace.is_empty() && !id.namespace.is_empty() && id.namespace != namespace;
            dropped.retain(|id| !name.is_empty() && (id.name != name || is_elsewhere(id)));
        }
    }
    Ok(dropped)
}
