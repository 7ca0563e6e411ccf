//! A hub with simulated members. They have no cluster, and write to the hub what a member's host would.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, each, is_true, name};
use crate::lab::{Lab, Plane};
use crate::operator::Operator;

pub const WORKS: &str = "/apis/multicluster.x-k8s.io/v1alpha1/works";
/// A Namespace, and ConfigMaps in it.
pub const OBJECTS_IN_A_PLACEMENT: usize = 20;

/// What differs between KubeFleet's two APIs.
pub struct FleetApi {
    flag: &'static str,
    members: &'static str,
    placements: &'static str,
    hub_modules: usize,
}

pub const V1ALPHA1: FleetApi = FleetApi {
    flag: "--fleet-api=v1alpha1",
    members: "fleet.azure.com/v1alpha1",
    placements: "fleet.azure.com/v1alpha1",
    hub_modules: 4,
};
pub const V1BETA1: FleetApi = FleetApi {
    flag: "--fleet-api=v1beta1",
    members: "cluster.kubernetes-fleet.io/v1beta1",
    placements: "placement.kubernetes-fleet.io/v1beta1",
    hub_modules: 7,
};

impl FleetApi {
    pub fn members(&self) -> String {
        format!("/apis/{}/memberclusters", self.members)
    }

    pub fn placements(&self) -> String {
        format!("/apis/{}/clusterresourceplacements", self.placements)
    }
}

pub struct Hub {
    pub host: Operator,
    pub plane: Plane,
    fleet: &'static FleetApi,
}

pub fn member(number: usize) -> String {
    format!("m{number}")
}

pub fn works_in(namespace: &str) -> String {
    WORKS.replace("/works", &format!("/namespaces/{namespace}/works"))
}

pub fn namespace_of(member: &str) -> String {
    format!("fleet-member-{member}")
}

impl Hub {
    pub async fn start(lab: &Lab, plane_name: &str, members: usize) -> Result<Self> {
        Self::serving(&V1ALPHA1, lab, plane_name, members).await
    }

    pub async fn serving(fleet: &'static FleetApi, lab: &Lab, plane_name: &str, members: usize) -> Result<Self> {
        let plane = lab.plane(plane_name).await?;
        let host = lab.start_host(&plane, &["--preset=hub", fleet.flag, "--allow-egress=127.0.0.1/32"])?;
        host.until_modules_serve(fleet.hub_modules).await?;
        let hub = Self { host, plane, fleet };
        let mut watch = hub.plane.api.watch(&fleet.members()).await?;
        let mut until_all = async |condition| {
            let mut seen = HashSet::new();
            while seen.len() < members {
                let member = watch.next().await?.object;
                seen.extend(is_true(&member, condition).then(|| name(&member).to_owned()));
            }
            anyhow::Ok(())
        };
        each(members, async |number| hub.register(number, 60).await).await?;
        until_all("ReadyToJoin").await?;
        each(members, async |number| hub.send_heartbeat(number, 0).await).await?;
        until_all("Joined").await?;
        hub.host.until_still().await?;
        Ok(hub)
    }

    /// The current API has no `state`, and its server drops that field.
    pub async fn register(&self, number: usize, heartbeat_seconds: u16) -> Result<()> {
        let identity = json!({"kind": "User", "name": member(number)});
        let spec = json!({"state": "Join", "identity": identity, "heartbeatPeriodSeconds": heartbeat_seconds});
        let object = json!({"apiVersion": self.fleet.members, "kind": "MemberCluster", "metadata": {"name": member(number)}, "spec": spec});
        self.plane.api.create(&self.fleet.members(), &object).await
    }

    pub async fn send_heartbeat(&self, number: usize, second: usize) -> Result<()> {
        let conditions = [("Joined", "InternalMemberClusterJoined"), ("Healthy", "InternalMemberClusterHealthy")]
            .map(|(name, reason)| condition(name, reason, &time(0)));
        // The scheduler passes over a member whose heartbeat is old.
        let sent =
            humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(second as u64)).to_string();
        let resources = json!({"cpu": "64", "memory": "256Gi"});
        let status = json!({
            "agentStatus": [{"type": "MemberAgent", "conditions": conditions, "lastReceivedHeartbeat": sent}],
            "resourceUsage": {"capacity": resources, "allocatable": resources, "observationTime": time(second)},
        });
        let (name, group) = (member(number), self.fleet.members);
        let path = format!("/apis/{group}/namespaces/{}/internalmemberclusters/{name}/status", namespace_of(&name));
        self.plane.api.brief().patch(&path, &json!({"status": status})).await
    }

    /// What the placement of that number selects.
    pub async fn create_application(&self, number: usize) -> Result<()> {
        let (api, namespace) = (self.plane.api.brief(), format!("app-{number}"));
        api.create_namespace(&namespace).await?;
        for index in 1..OBJECTS_IN_A_PLACEMENT {
            let data =
                json!({"settings.yaml": format!("endpoint: https://{namespace}.example.com/v1/{index}\n").repeat(4)});
            let object =
                json!({"metadata": {"name": format!("settings-{index}"), "labels": {"app": namespace}}, "data": data});
            api.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &object).await?;
        }
        Ok(())
    }

    pub async fn place(&self, number: usize, spec: Value) -> Result<()> {
        let name = format!("app-{number}");
        let selector = json!({"group": "", "version": "v1", "kind": "Namespace", "name": name});
        let placement = json!({
            "apiVersion": self.fleet.placements,
            "kind": "ClusterResourcePlacement",
            "metadata": {"name": name},
            "spec": with(spec, json!({"resourceSelectors": [selector]})),
        });
        self.plane.api.create(&self.fleet.placements(), &placement).await
    }
}

pub fn with(mut object: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    object
}

fn condition(name: &str, reason: &str, since: &str) -> Value {
    json!({"type": name, "status": "True", "reason": reason, "message": reason, "observedGeneration": 1, "lastTransitionTime": since})
}

fn time(seconds: usize) -> String {
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    humantime::format_rfc3339_seconds(start + Duration::from_secs(seconds as u64)).to_string()
}

/// With a condition for each manifest. `second` keeps members' reports from being equal, which a cache could share.
pub async fn report_applied(api: &Api, namespace: &str, work: &str, second: usize) -> Result<()> {
    let since = time(second);
    let manifest = |ordinal: usize| {
        let id = match ordinal {
            0 => json!({"kind": "Namespace", "resource": "namespaces", "name": work}),
            _ => {
                json!({"kind": "ConfigMap", "resource": "configmaps", "namespace": work, "name": format!("settings-{ordinal}")})
            }
        };
        let identifier = with(id, json!({"ordinal": ordinal, "version": "v1"}));
        json!({"identifier": identifier, "conditions": [condition("Applied", "ManifestCreated", &since)]})
    };
    let status = json!({
        "conditions": [condition("Applied", "appliedWorkComplete", &since)],
        "manifestConditions": (0..OBJECTS_IN_A_PLACEMENT).map(manifest).collect::<Value>(),
    });
    api.brief().patch(&format!("{}/{work}/status", works_in(namespace)), &json!({"status": status})).await
}
