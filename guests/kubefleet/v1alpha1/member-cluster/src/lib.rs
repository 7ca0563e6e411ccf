//! The hub's side of membership: gives each MemberCluster its namespace and access, and mirrors what it reports.

mod liveness;
mod removal;
mod status;

use fleet_api::{InternalMemberCluster, MemberCluster, V1ALPHA1, Work, crds};
use fleet_rules::membership::access::{self, Access};
use fleet_rules::membership::liveness::SILENCE;
use fleet_rules::membership::{
    FIELD_MANAGER, JOIN, JOINS, LEAVE, LEAVES, MemberSpec, check_member_name, member_namespace, release,
};
use serde::Deserialize;
use wasmfleet_sdk::conditions::Stamp;
use wasmfleet_sdk::{Api, Controller, MetaExt, Module, Next, Permission, Request, Resource, Result};

use crate::status::{Admission, Transition};

const FINALIZER: &str = "work.fleet.azure.com/membercluster-finalizer";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Config {
    /// A member has only joined once its two networking agents have too.
    networking_agents_enabled: bool,
}

wasmfleet_sdk::export!(module);

fn module(config: &Config) -> Result<Module<'_>> {
    let members = Controller::with_requests("memberclusterv1alpha1-controller", |request| reconcile(config, request));
    Ok(access::permissions(&V1ALPHA1)
        .into_iter()
        .fold(Module::new(), Module::permit)
        .controller(members.wake_on(&["/metadata/generation", "/metadata/finalizers"]).event_source("mcv1alpha1"))
        .controller(release::terminating_namespaces(&V1ALPHA1))
        .permit(Permission::to::<MemberCluster>(&["list", "patch"]))
        .permit(Permission::to_replace_status::<MemberCluster>())
        .permit(Permission::to::<Work>(&["list", "patch"]))
        .permit(Permission::to_post_events().in_namespace("default"))
        .crd(crds::MEMBER_CLUSTER)
        .crd(crds::INTERNAL_MEMBER_CLUSTER)
        .crd(crds::WORK)
        .overview::<MemberCluster>()
        .metric(SILENCE)
        .metric(JOINS)
        .metric(LEAVES))
}

fn api<K: Resource>(namespace: Option<&str>) -> Api<K> {
    Api::all().within(namespace).managed_by(FIELD_MANAGER)
}

fn access(member: &MemberCluster) -> Access<'_> {
    Access { fleet: &V1ALPHA1, member: &member.metadata, identity: &member.spec.identity }
}

fn reconcile(config: &Config, request: Request<MemberCluster>) -> Result<Next> {
    let Some(mut member) = request.object else {
        SILENCE.measure(&[&request.name], 0.0);
        return Ok(Next::wait());
    };
    let members = api::<MemberCluster>(None);
    if member.metadata.is_deleting() {
        return removal::remove(&member).map(|()| Next::wait());
    }
    members.add_finalizer(&mut member.metadata, FINALIZER)?;

    let (name, state) = (member.metadata.name(), &member.spec.shared.state);
    // This check comes before any tracked read, or each heartbeat would repeat the Event.
    if state != JOIN && state != LEAVE {
        members.warning(
            &member.metadata,
            "InvalidState",
            &format!("spec.state is {state:?}; it must be Join or Leave"),
        );
        return Ok(Next::wait());
    }
    let internal = api::<InternalMemberCluster>(Some(&member_namespace(name))).get(name)?;
    let wanted = MemberSpec {
        heartbeat_period_seconds: Some(member.spec.shared.heartbeat_seconds()),
        ..member.spec.shared.clone()
    };
    let admission = match (wanted.state.as_str(), check_member_name(name)) {
        (JOIN, Err(refusal)) => Admission::Refused(refusal.to_string()),
        (JOIN, Ok(())) => {
            access(&member).ensure(internal.as_ref().map(|internal| &internal.spec), &wanted)?;
            Admission::Ready
        }
        _ => {
            if let Some(internal) = &internal {
                access(&member).update_spec(&internal.spec, &wanted)?;
            }
            Admission::Leaving
        }
    };

    let report = internal.as_ref().map(|internal| &internal.status);
    let (mut status, transitions) = status::next(
        &member.status,
        &admission,
        report,
        config.networking_agents_enabled,
        &Stamp::of(&member.metadata),
    );
    let next = liveness::check(&member, &mut status, request.memo)?;
    if status != member.status {
        let before = std::mem::replace(&mut member.status, status);
        members.replace_status(&member).send()?;
        liveness::announce(&member, &before);
    }
    for transition in transitions {
        let member = &member.metadata;
        match transition {
            Transition::ReadyToJoin => members.normal(member, transition.reason(), "The member may join"),
            Transition::Unknown => {
                members.warning(member, transition.reason(), "The member's agents have not all joined, nor all left")
            }
            Transition::Joined => {
                members.normal(member, transition.reason(), "The member has joined");
                JOINS.measure(&["success"], 1.0);
            }
            Transition::Left => {
                members.normal(member, transition.reason(), "The member has left");
                LEAVES.measure(&["success"], 1.0);
            }
        }
    }
    Ok(next)
}
