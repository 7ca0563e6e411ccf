//! A hub with simulated members. They have no cluster, and write to the hub what a member's host would.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, each, is_true, name};
use crate::lab::{Lab, Plane};
use crate::operator::Operator;

pub const MEMBERS: &str = "/apis/fleet.azure.com/v1alpha1/memberclusters";
pub const PLACEMENTS: &str = "/apis/fleet.azure.com/v1alpha1/clusterresourceplacements";
pub const WORKS: &str = "/apis/multicluster.x-k8s.io/v1alpha1/works";
/// A Namespace, and ConfigMaps in it.
pub const OBJECTS_IN_A_PLACEMENT: usize = 20;
const HUB_MODULES: usize = 4;

pub struct Hub {
    pub host: Operator,
    pub plane: Plane,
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
        let plane = lab.plane(plane_name).await?;
        let host = lab.start_host(&plane, &["--preset=hub", "--allow-egress=127.0.0.1/32"])?;
        host.until_modules_serve(HUB_MODULES).await?;
        let (api, mut watch) = (&plane.api, plane.api.watch(MEMBERS).await?);
        let register = async |number| {
            let spec = json!({"state": "Join", "identity": {"kind": "User", "name": member(number)}});
            let kind = json!({"apiVersion": "fleet.azure.com/v1alpha1", "kind": "MemberCluster"});
            api.create(MEMBERS, &with(kind, json!({"metadata": {"name": member(number)}, "spec": spec}))).await
        };
        let mut until_all = async |condition| {
            let mut seen = HashSet::new();
            while seen.len() < members {
                let member = watch.next().await?.object;
                seen.extend(is_true(&member, condition).then(|| name(&member).to_owned()));
            }
            anyhow::Ok(())
        };
        each(members, register).await?;
        until_all("ReadyToJoin").await?;
        each(members, async |number| send_heartbeat(api, number, 0).await).await?;
        until_all("Joined").await?;
        host.until_still().await?;
        Ok(Self { host, plane })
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

    pub async fn place(&self, number: usize, policy: Value) -> Result<()> {
        let name = format!("app-{number}");
        let selector = json!({"group": "", "version": "v1", "kind": "Namespace", "name": name});
        let placement = json!({
            "apiVersion": "fleet.azure.com/v1alpha1",
            "kind": "ClusterResourcePlacement",
            "metadata": {"name": name},
            "spec": {"resourceSelectors": [selector], "policy": policy},
        });
        self.plane.api.create(PLACEMENTS, &placement).await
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

pub async fn send_heartbeat(api: &Api, number: usize, second: usize) -> Result<()> {
    let conditions = [("Joined", "InternalMemberClusterJoined"), ("Healthy", "InternalMemberClusterHealthy")]
        .map(|(name, reason)| condition(name, reason, &time(0)));
    let resources = json!({"cpu": "64", "memory": "256Gi"});
    let status = json!({
        "agentStatus": [{"type": "MemberAgent", "conditions": conditions, "lastReceivedHeartbeat": time(second)}],
        "resourceUsage": {"capacity": resources, "allocatable": resources, "observationTime": time(second)},
    });
    let (name, group) = (member(number), "/apis/fleet.azure.com/v1alpha1");
    let path = format!("{group}/namespaces/{}/internalmemberclusters/{name}/status", namespace_of(&name));
    api.brief().patch(&path, &json!({"status": status})).await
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
