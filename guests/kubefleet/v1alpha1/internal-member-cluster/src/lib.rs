//! The member's side of membership: heartbeat, health and resources while it is joined, and the word that it has left.

mod report;
mod usage;

use std::time::Duration;

use fleet_api::{InternalMemberCluster, JOIN, JOINS, LEAVE, LEAVES, Membership, WORK_CLEANUP_FINALIZER, Work};
use k8s_openapi::api::core::v1::{Namespace, Node};
use serde::Deserialize;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Controller, MetaExt, Metadata, Module, Next, Permission, Request, Result};

use crate::report::{Finding, Report};

/// It lasts as long as its cluster, so its uid tells two clusters apart.
const IDENTIFYING_NAMESPACE: &str = "kube-system";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Config {
    member_name: Membership,
}

wasmfleet_sdk::export!(module);

fn module(Config { member_name: member }: &Config) -> Result<Module<'_>> {
    let controller =
        Controller::with_requests("internalmemberclusterv1alpha1-controller", |request| reconcile(member, request))
            .wake_on(&["/metadata/generation"])
            .event_source("v1alpha1InternalMemberClusterController");
    Ok(Module::new()
        .controller(member.watching_hub(controller))
        .permit(Permission::to::<Node>(&["list"]))
        .permit(Permission::to::<Namespace>(&["get"]).named(IDENTIFYING_NAMESPACE))
        .permit(member.on_hub(Permission::to::<InternalMemberCluster>(&["list"])))
        .permit(member.on_hub(Permission::to_replace_status::<InternalMemberCluster>()))
        .permit(member.on_hub(Permission::to::<Work>(&["list"])))
        .permit(member.on_hub(Permission::to_post_events()))
        .metric(JOINS)
        .metric(LEAVES))
}

/// The memo is the cluster's uid.
fn reconcile(member: &Membership, request: Request<InternalMemberCluster>) -> Result<Next> {
    let Some(internal) = request.object else { return Ok(Next::wait()) };
    let period = Duration::from_secs(internal.spec.heartbeat_seconds().unsigned_abs().into());
    let mut report = Report::new(&internal.status, Stamp::of(&internal.metadata));
    let outcome = match internal.spec.state.as_str() {
        _ if internal.metadata.is_deleting() => return Ok(Next::wait()),
        JOIN => {
            // The read is untracked, so a change to a Node is reported with the next heartbeat.
            let usage =
                Api::<Node>::all().cached().list_view("").and_then(|nodes| usage::sum(&nodes, &wasmfleet_sdk::now()));
            let cluster = request.memo.and_then(|memo| memo.as_str().map(String::from)).or_else(cluster_uid);
            report.heartbeat(&usage, cluster.as_deref());
            usage.map(|_| Next::after(jittered(period, wasmfleet_sdk::random::<1>()[0])).with_memo(cluster.into()))
        }
        LEAVE => {
            let released = works_are_released(member);
            report.leaving(&released);
            released.map(|_| Next::wait())
        }
        _ => return Ok(Next::wait()),
    };
    publish(member, internal, report).and(outcome).map_err(|error| error.retry_within(period))
}

/// Errors are ignored, because sending the heartbeat matters more than including the uid.
fn cluster_uid() -> Option<String> {
    Api::<Namespace>::all().live().get_view::<Metadata>(IDENTIFYING_NAMESPACE).ok()??.metadata.uid
}

/// work-applier strips its finalizer on `Leave`. Until it has, the hub must not hear that the member has left, or it
/// could delete a Work whose finalizer would take the workload with it on a rejoin.
fn works_are_released(member: &Membership) -> Result<bool> {
    let none_held = |works: Api<Work>| {
        Ok(!works.list_view::<Metadata>("")?.iter().any(|work| work.metadata.has_finalizer(WORK_CLEANUP_FINALIZER)))
    };
    none_held(member.api()).and_then(|released| if released { none_held(member.api().live()) } else { Ok(false) })
}

fn publish(member: &Membership, mut internal: InternalMemberCluster, report: Report) -> Result<()> {
    let internals = member.api::<InternalMemberCluster>();
    if report.status != internal.status {
        internal.status = report.status;
        match internals.replace_status(&internal).send() {
            Err(error) if error.is_not_found() => return Ok(()),
            written => written?,
        }
    }
    for finding in report.transitions {
        match &finding {
            Finding::Unhealthy(_) => internals.warning(&internal.metadata, finding.reason(), finding.text()),
            _ => internals.normal(&internal.metadata, finding.reason(), finding.text()),
        }
        match finding {
            Finding::Joined => JOINS.measure(&["success"], 1.0),
            Finding::Left => LEAVES.measure(&["success"], 1.0),
            _ => {}
        }
    }
    Ok(())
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
