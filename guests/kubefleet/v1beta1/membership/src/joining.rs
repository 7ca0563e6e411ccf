//! The controller of MemberClusters.

use fleet_rules::membership::access::Access;
use fleet_rules::membership::liveness::{
    self, DUPLICATE_REASON, DUPLICATE_WORDS, Liveness, SILENT_REASON, SILENT_WORDS,
};
use fleet_rules::membership::{
    AgentStatus, FIELD_MANAGER, JOIN, JOINED, MEMBER_AGENT, MemberSpec, check_member_name, member_namespace,
};
use fleet_rules::{V1BETA1, messages};
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::member::{MemberCluster, MemberStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, MetaExt, Next, ObjectMeta, Request, Result};

use crate::status::{self, Draft};
use crate::{Config, leaving};

pub const FINALIZER: &str = "kubernetes-fleet.io/membercluster-finalizer";
const NAME_LABEL: &str = "kubernetes-fleet.io/member-name";

#[derive(Deserialize)]
pub struct InternalMemberCluster {
    pub metadata: ObjectMeta,
    pub spec: MemberSpec,
    #[serde(default)]
    pub status: MemberStatus,
}

pub fn members() -> Api<MemberCluster> {
    MEMBERS.api(None).managed_by(FIELD_MANAGER)
}

pub fn internals(member: &str) -> Api<InternalMemberCluster> {
    V1BETA1.internal_member_clusters.api(Some(&member_namespace(member)))
}

pub fn access(member: &MemberCluster) -> Access<'_> {
    Access { fleet: &V1BETA1, member: &member.metadata, identity: &member.spec.identity }
}

pub fn reconcile(config: &Config, request: Request<MemberCluster>) -> Result<Next> {
    let Some(mut member) = request.object else { return Ok(Liveness::of_absent_member(&request.name).next) };
    let name = request.name;
    if member.metadata.is_deleting() {
        Liveness::of_absent_member(&name);
        return leaving::reconcile(config, &member);
    }
    members().add_finalizer(&mut member.metadata, FINALIZER)?;
    let mut draft = Draft::new(&member.status, Stamp::of(&member.metadata));
    if let Err(refusal) = check_member_name(&name) {
        draft.refuse(&refusal.to_string());
        return status::publish(&member, draft).map(|()| Next::wait());
    }
    if member.metadata.label(NAME_LABEL) != Some(&name) {
        let patch =
            json!({"metadata": {"resourceVersion": member.metadata.resource_version, "labels": {NAME_LABEL: name}}});
        member = members().merge_patch(&name, &patch).stored()?;
    }

    let internal = internals(&name).get(&name)?;
    let given = MemberSpec { state: JOIN.into(), heartbeat_period_seconds: member.spec.heartbeat_period_seconds };
    let spec = MemberSpec { heartbeat_period_seconds: Some(given.heartbeat_seconds()), ..given };
    match access(&member).ensure(internal.as_ref().map(|internal| &internal.spec), &spec) {
        Err(error) if error.is_terminal() || error.code() == Some(422) => {
            draft.refuse(&error.to_string());
            return status::publish(&member, draft).map(|()| Next::wait());
        }
        ensured => ensured?,
    }
    draft.admit();
    if let Some(internal) = &internal {
        draft.mirror(&internal.status, config.networking_agents_enabled);
    }
    let liveness = check_liveness(&member, &spec, &draft.status, request.memo)?;
    let warnings =
        [(SILENT_REASON, SILENT_WORDS, liveness.silence), (DUPLICATE_REASON, DUPLICATE_WORDS, liveness.duplicate)];
    draft.warn(&warnings.iter().filter_map(|(.., warning)| warning.clone()).collect::<Vec<_>>());
    status::publish(&member, draft)?;
    for (reason, words, warning) in warnings {
        if let Some(warning) = warning.filter(|_| !warning_of(&member).contains(words)) {
            members().warning(&member.metadata, reason, &warning);
        }
    }
    Ok(liveness.next)
}

fn warning_of(member: &MemberCluster) -> &str {
    let joined = conditions::find(&member.status.conditions, JOINED);
    joined.and_then(|joined| messages::warning_in(&joined.message)).unwrap_or_default()
}

/// This API has no conditions for silence or for a duplicate, so both are warnings in the message of `Joined`.
fn check_liveness(
    member: &MemberCluster,
    spec: &MemberSpec,
    status: &MemberStatus,
    memo: Option<Value>,
) -> Result<Liveness> {
    let name = member.metadata.name();
    if AgentStatus::joined(&status.agent_status, MEMBER_AGENT) != Some(Status::True) {
        return Ok(Liveness::of_absent_member(name));
    }
    let warning = warning_of(member);
    let before = liveness::Member {
        name,
        heartbeat_seconds: spec.heartbeat_seconds(),
        agents: &member.status.agent_status,
        silent_since: warning.contains(SILENT_WORDS).then(|| wasmfleet_sdk::now().0.as_second()),
        duplicate: warning.find(DUPLICATE_WORDS).map(|start| &warning[start..]),
    };
    liveness::check(&V1BETA1, &before, &status.agent_status, memo)
}
