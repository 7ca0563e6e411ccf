//! Publishes each joined member as a ClusterProfile, for tools that read SIG Multicluster's cluster inventory.

use std::time::Duration;

use fleet_rules::Kind;
use fleet_rules::json::text;
use fleet_rules::membership::{AgentStatus, HEALTHY, JOINED, MEMBER_AGENT};
use fleet_v1beta1::kinds::MEMBERS;
use fleet_v1beta1::member::{CA_PROPERTY, MemberCluster, PROPERTIES_COLLECTED, VERSION_PROPERTY};
use fleet_v1beta1::{crds, stage};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Condition, MetaExt, Metadata, Module, Next, ObjectMeta, Request, Result};

use crate::Config;
use crate::joining::members;

const PROFILES: Kind = Kind::new("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles");
const NAMESPACE: &str = "fleet-system";
const FINALIZER: &str = "kubernetes-fleet.io/cluster-profile-cleanup";
const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const MANAGER: &str = "KubeFleet";

#[derive(Serialize, Deserialize)]
struct Profile {
    metadata: ObjectMeta,
    spec: Value,
    #[serde(default)]
    status: ProfileStatus,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ProfileStatus {
    conditions: Vec<Condition>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub fn add<'a>(module: Module<'a>, config: &'a Config) -> Module<'a> {
    // A heartbeat is not among these. A timer notices that they have stopped.
    let controller = MEMBERS.controller("cluster-profile", |request| reconcile(config, request)).wake_on(&[
        "/metadata/generation",
        "/metadata/finalizers",
        "/status/conditions",
        "/status/agentStatus/*/conditions",
        "/status/properties/*/value",
    ]);
    let module = module.controller(controller);
    if !config.publishes_profiles {
        return module;
    }
    module
        // The chart would make a Role for a rule that names the namespace, which may not exist yet.
        .permit(PROFILES.permission(&["get", "create", "patch", "delete"]))
        .permit(PROFILES.permission(&["update"]).subresource("status"))
        .crd(crds::CLUSTER_PROFILE)
}

fn profiles() -> Api<Profile> {
    PROFILES.api(Some(NAMESPACE)).wake_on(&["/metadata/generation", "/metadata/labels"])
}

fn reconcile(config: &Config, request: Request<MemberCluster>) -> Result<Next> {
    let name = request.name;
    let mut member = match request.object {
        Some(member) if config.publishes_profiles && !member.metadata.is_deleting() => member,
        departed => {
            if config.publishes_profiles {
                remove(&name)?;
            }
            // With profiles turned off, the finalizer that was set before still has to go.
            if let Some(member) = departed {
                members().remove_finalizer(&member.metadata, FINALIZER)?;
            }
            return Ok(Next::wait());
        }
    };
    let holds = |member: &MemberCluster, name| {
        stage::current(&member.status.conditions, name, &member.metadata).is_some_and(stage::is_true)
    };
    let namespace = Api::<Namespace>::all().wake_on(&[]).get_view::<Metadata>(NAMESPACE)?;
    if !holds(&member, JOINED) || namespace.is_none_or(|namespace| namespace.metadata.is_deleting()) {
        return Ok(Next::wait());
    }
    members().add_finalizer(&mut member.metadata, FINALIZER)?;
    let Some(mut profile) = ensure(&name)? else {
        let message = format!("The ClusterProfile {NAMESPACE}/{name} is another manager's, so this member has none");
        members().warning(&member.metadata, "ClusterProfileTaken", &message);
        return Ok(Next::wait());
    };

    let mut status = profile.status.clone();
    if holds(&member, PROPERTIES_COLLECTED) {
        describe_access(&mut status, &member.status.properties);
    }
    let period = Duration::from_secs(member.spec.heartbeat_period_seconds.unwrap_or(60).unsigned_abs().into());
    let limit = config.cluster_unhealthy_threshold.0.max(2 * period);
    let mut time_left = time_until_lost(&member, limit);
    if time_left.is_none() {
        // Only a silent member's next heartbeat is waited for.
        let latest = members().wake_on(&["/status/agentStatus"]).get(&name)?;
        time_left = latest.and_then(|latest| time_until_lost(&latest, limit));
    }
    let (health, reason, message) = health(&member.status.agent_status, time_left.is_none());
    Stamp::of(&profile.metadata).set(&mut status.conditions, "ControlPlaneHealthy", health, reason, message);
    if !stage::say_the_same(&status, &profile.status) {
        profile.status = status;
        profiles().replace_status(&profile).send()?;
    }
    Ok(time_left.map_or(Next::wait(), Next::after))
}

fn remove(name: &str) -> Result<()> {
    if let Some(profile) = profiles().live().get(name)?
        && profile.metadata.label(MANAGER_LABEL) == Some(MANAGER)
        && members().live().get_view::<Metadata>(name)?.is_none_or(|member| member.metadata.is_deleting())
    {
        profiles().delete(&profile.metadata).send()?;
    }
    Ok(())
}

/// None if a profile of this name belongs to another manager.
fn ensure(name: &str) -> Result<Option<Profile>> {
    let spec = json!({"displayName": name, "clusterManager": {"name": MANAGER}});
    let wanted = json!({"metadata": {"name": name, "labels": {MANAGER_LABEL: MANAGER}}, "spec": spec});
    match profiles().get(name)? {
        None => profiles().create(&serde_json::from_value(wanted)?).stored().map(Some),
        Some(profile) if profile.spec["clusterManager"]["name"] != MANAGER => Ok(None),
        Some(profile) if profile.spec == spec && profile.metadata.label(MANAGER_LABEL) == Some(MANAGER) => {
            Ok(Some(profile))
        }
        Some(_) => profiles().merge_patch(name, &wanted).stored().map(Some),
    }
}

fn describe_access(status: &mut ProfileStatus, properties: &Value) {
    let property = |name: &str| text(&properties[name]["value"]);
    if !property(VERSION_PROPERTY).is_empty() {
        status.others.insert("version".into(), json!({"kubernetes": property(VERSION_PROPERTY)}));
    }
    let mut cluster = json!({"server": property("k8s.io/cluster-entrypoint")});
    if !property(CA_PROPERTY).is_empty() {
        cluster["certificate-authority-data"] = json!(ByteString(property(CA_PROPERTY).into()));
    }
    status.others.insert("accessProviders".into(), json!([{"name": MANAGER, "cluster": cluster}]));
}

/// None once the last heartbeat is older than the limit.
fn time_until_lost(member: &MemberCluster, limit: Duration) -> Option<Duration> {
    let age = wasmfleet_sdk::now_precisely().duration_since(AgentStatus::heartbeat(&member.status.agent_status)?.0);
    limit.checked_sub(age.try_into().unwrap_or_default())
}

fn health(agents: &[AgentStatus], is_silent: bool) -> (Status, &'static str, &'static str) {
    let Some(agent) = AgentStatus::find(agents, MEMBER_AGENT) else {
        return (Status::Unknown, "MemberAgentReportedNoStatus", "The member has not reported");
    };
    match conditions::status(&agent.conditions, HEALTHY) {
        Some(_) if is_silent => (Status::False, "MemberAgentHeartbeatLost", "The member sends no heartbeats"),
        None | Some(Status::Unknown) => {
            (Status::Unknown, "MemberAgentReportedNoHealthInfo", "The member has not reported its health")
        }
        Some(Status::False) => {
            (Status::False, "MemberClusterAPIServerUnhealthy", "The member's API server is not ready")
        }
        Some(Status::True) => (Status::True, "MemberClusterAPIServerHealthy", "The member's API server is ready"),
    }
}
