//! The member's side of membership: heartbeats while it is joined, and the word that it has left.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Node};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, Module, Next, ObjectMeta, Permission, Request, Result};

use super::report::Report;
use super::{AgentStatus, JOIN, JOINS, LEAVE, LEAVES, MemberSpec, Membership};
use crate::FleetApi;

/// It lasts as long as its cluster, so its uid tells two clusters apart.
const IDENTIFYING_NAMESPACE: &str = "kube-system";

#[derive(Serialize, Deserialize)]
pub struct InternalMemberCluster {
    pub metadata: ObjectMeta,
    pub spec: MemberSpec,
    #[serde(default)]
    pub status: InternalStatus,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct InternalStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agent_status: Vec<AgentStatus>,
    /// What the member says of its cluster, such as `resourceUsage`.
    #[serde(flatten)]
    pub findings: Map<String, Value>,
}

/// What went wrong in looking at the member's cluster. Its heartbeat is sent all the same.
#[derive(Default)]
pub struct Faults {
    /// Why the member is not healthy.
    pub health: Option<Error>,
    /// Why some findings could not be brought up to date.
    pub collection: Option<Error>,
}

/// A module with the permissions and metrics that [`reconcile`] needs.
pub fn module<'a>(fleet: &FleetApi, member: &Membership) -> Module<'a> {
    Module::new()
        .permit(Permission::to::<Node>(&["list"]))
        .permit(Permission::to::<Namespace>(&["get"]).named(IDENTIFYING_NAMESPACE))
        .permit(member.on_hub(fleet.internal_member_clusters.permission(&["list"])))
        .permit(member.on_hub(fleet.internal_member_clusters.permission(&["update"]).subresource("status")))
        .permit(member.on_hub(fleet.works.permission(&["list"])))
        .permit(member.on_hub(Permission::to_post_events()))
        .metric(JOINS)
        .metric(LEAVES)
}

/// `observe` brings the findings up to date for a heartbeat. The memo is the cluster's uid.
pub fn reconcile(
    fleet: &FleetApi,
    member: &Membership,
    request: Request<InternalMemberCluster>,
    observe: impl FnOnce(&ObjectMeta, &mut Map<String, Value>) -> Faults,
) -> Result<Next> {
    let Some(mut internal) = request.object else { return Ok(Next::wait()) };
    let period = Duration::from_secs(internal.spec.heartbeat_seconds().unsigned_abs().into());
    let mut report = Report::new(&internal.status.agent_status, Stamp::of(&internal.metadata));
    let mut findings = internal.status.findings.clone();
    let outcome = match internal.spec.state.as_str() {
        _ if internal.metadata.is_deleting() => return Ok(Next::wait()),
        JOIN => {
            let faults = observe(&internal.metadata, &mut findings);
            let cluster = request.memo.and_then(|memo| memo.as_str().map(String::from)).or_else(cluster_uid);
            report.heartbeat(faults.health.as_ref(), cluster.as_deref());
            let next = Next::after(jittered(period, wasmfleet_sdk::random::<1>()[0])).with_memo(cluster.into());
            faults.collection.map_or(Ok(next), Err)
        }
        LEAVE => {
            let released = works_are_released(fleet, member);
            report.leaving(&released);
            released.map(|_| Next::wait())
        }
        _ => return Ok(Next::wait()),
    };
    let status = InternalStatus { agent_status: report.agents.clone(), findings };
    if status != internal.status {
        internal.status = status;
        match member.api(fleet.internal_member_clusters).replace_status(&internal).send() {
            Err(error) if error.is_not_found() => return Ok(Next::wait()),
            written => written.map_err(|error| error.retry_within(period))?,
        }
    }
    report.announce(&member.api(fleet.internal_member_clusters), &internal.metadata);
    outcome.map_err(|error| error.retry_within(period))
}

/// Errors are ignored, because sending the heartbeat matters more than including the uid.
fn cluster_uid() -> Option<String> {
    Api::<Namespace>::all().live().get_view::<Metadata>(IDENTIFYING_NAMESPACE).ok()??.metadata.uid
}

/// The applier strips its finalizer on `Leave`. Until it has, the hub must not hear that the member has left, or it
/// could delete a Work whose finalizer would take the workload with it on a rejoin.
fn works_are_released(fleet: &FleetApi, member: &Membership) -> Result<bool> {
    let none_held = |works: Api<Value>| -> Result<bool> {
        Ok(!works.list_view::<Metadata>("")?.iter().any(|work| work.metadata.has_finalizer(fleet.work_finalizer)))
    };
    Ok(none_held(member.api(fleet.works))? && none_held(member.api(fleet.works).live())?)
}

/// Within 5% of the period, so that members which started together drift apart.
fn jittered(period: Duration, random: u8) -> Duration {
    period.mul_f64(0.95 + 0.1 * f64::from(random) / f64::from(u8::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_heartbeat_is_due_within_five_percent_of_the_period() {
        let seconds = |random| jittered(Duration::from_secs(100), random).as_secs_f64().round();
        assert_eq!([0, 128, 255].map(seconds), [95.0, 100.0, 105.0]);
    }
}
