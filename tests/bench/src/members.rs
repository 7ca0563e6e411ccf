//! A hub with simulated members. They have no cluster, and write to the hub what a member's host would.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{each, is_true, name, until};
use crate::lab::{Lab, Plane};
use crate::operator::Operator;

/// A Namespace, and ConfigMaps in it.
pub const OBJECTS_IN_A_PLACEMENT: usize = 20;

/// What differs between KubeFleet's two APIs.
pub struct FleetApi {
    flag: &'static str,
    members: &'static str,
    placements: &'static str,
    works: &'static str,
    hub_modules: usize,
    /// A placement's condition that is true once its members have done their part.
    pub done: &'static str,
}

pub const V1ALPHA1: FleetApi = FleetApi {
    flag: "--fleet-api=v1alpha1",
    members: "fleet.azure.com/v1alpha1",
    placements: "fleet.azure.com/v1alpha1",
    works: "multicluster.x-k8s.io/v1alpha1",
    hub_modules: 4,
    done: "Applied",
};
pub const V1BETA1: FleetApi = FleetApi {
    flag: "--fleet-api=v1beta1",
    members: "cluster.kubernetes-fleet.io/v1beta1",
    placements: "placement.kubernetes-fleet.io/v1beta1",
    works: "placement.kubernetes-fleet.io/v1beta1",
    hub_modules: 7,
    done: "ClusterResourcePlacementAvailable",
};

impl FleetApi {
    pub fn members(&self) -> String {
        format!("/apis/{}/memberclusters", self.members)
    }

    pub fn placements(&self) -> String {
        format!("/apis/{}/clusterresourceplacements", self.placements)
    }

    pub fn version(&self) -> &str {
        self.flag.trim_start_matches("--fleet-api=")
    }

    pub fn works(&self) -> String {
        format!("/apis/{}/works", self.works)
    }

    pub fn works_in(&self, namespace: &str) -> String {
        format!("/apis/{}/namespaces/{namespace}/works", self.works)
    }

    pub async fn start_hub(&self, lab: &Lab, plane: &Plane) -> Result<Operator> {
        let host = lab.start_host(plane, &["--preset=hub", self.flag, "--allow-egress=127.0.0.1/32"])?;
        host.until_modules_serve(self.hub_modules).await.map(|()| host)
    }

    /// A hub whose Modules are past their probation, and place a change at once. Its host has stopped.
    pub async fn install_hub(&self, lab: &Lab, plane: &Plane, more: &[(&str, Value)]) -> Result<()> {
        let host = self.start_hub(lab, plane).await?;
        let config =
            json!({"resourceChangesCollectionDuration": "0s", "resourceSnapshotCreationMinimumInterval": "0s"});
        plane.configure(&[&[("fleet-placement", json!({"config": config}))], more].concat()).await?;
        host.stop().await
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

/// The name of a placement, and of the namespace that it selects.
pub fn application(number: usize) -> String {
    format!("app-{number}")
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
        Self::run_by(fleet.start_hub(lab, &plane).await?, fleet, plane, members).await
    }

    /// As [`Self::serving`], after [`FleetApi::install_hub`].
    pub async fn installed(fleet: &'static FleetApi, lab: &Lab, plane: Plane, members: usize) -> Result<Self> {
        fleet.install_hub(lab, &plane, &[]).await?;
        Self::run_by(fleet.start_hub(lab, &plane).await?, fleet, plane, members).await
    }

    /// Returns once so many members have joined.
    pub async fn run_by(host: Operator, fleet: &'static FleetApi, plane: Plane, members: usize) -> Result<Self> {
        let hub = Self { host, plane, fleet };
        hub.join(members, 60).await.map(|()| hub)
    }

    pub async fn join(&self, members: usize, heartbeat_seconds: u16) -> Result<()> {
        let mut watch = self.plane.api.watch(&self.fleet.members()).await?;
        let mut until_all = async |condition| {
            let mut seen = HashSet::new();
            while seen.len() < members {
                let member = watch.next().await?.object;
                seen.extend(is_true(&member, condition).then(|| name(&member).to_owned()));
            }
            anyhow::Ok(())
        };
        each(members, async |number| self.register(number, heartbeat_seconds).await).await?;
        until_all("ReadyToJoin").await?;
        each(members, async |number| self.send_heartbeat(number, 0).await).await?;
        until_all("Joined").await?;
        self.host.until_still().await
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
        self.create_application_of(OBJECTS_IN_A_PLACEMENT, number).await
    }

    pub async fn create_application_of(&self, objects: usize, number: usize) -> Result<()> {
        let (api, namespace) = (self.plane.api.brief(), application(number));
        api.create_namespace(&namespace).await?;
        for index in 1..objects {
            let data =
                json!({"settings.yaml": format!("endpoint: https://{namespace}.example.com/v1/{index}\n").repeat(4)});
            let object =
                json!({"metadata": {"name": format!("settings-{index}"), "labels": {"app": namespace}}, "data": data});
            api.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &object).await?;
        }
        Ok(())
    }

    /// Changes one ConfigMap of that application, so that it has `edit`.
    pub async fn edit(&self, number: usize, edit: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/app-{number}/configmaps/settings-1");
        self.plane.api.brief().patch(&path, &json!({"data": {"edit": edit}})).await
    }

    /// Returns once the member has that edit of the first application, and all placements are done.
    pub async fn until_delivered(&self, member: &Plane, edit: &str) -> Result<()> {
        let settings = async || member.api.find("/api/v1/namespaces/app-0/configmaps", "settings-1").await;
        until("the edit to arrive", async || Ok(settings().await?["data"]["edit"] == edit)).await?;
        let placements = async || self.plane.api.list(&self.fleet.placements()).await;
        until("the placements", async || Ok(placements().await?.iter().all(|it| is_true(it, self.fleet.done)))).await
    }

    /// `spec` may have selectors of its own.
    pub async fn place(&self, number: usize, spec: Value) -> Result<()> {
        let name = application(number);
        let selector = json!({"group": "", "version": "v1", "kind": "Namespace", "name": name});
        let placement = json!({
            "apiVersion": self.fleet.placements,
            "kind": "ClusterResourcePlacement",
            "metadata": {"name": name},
            "spec": with(json!({"resourceSelectors": [selector]}), spec),
        });
        self.plane.api.create(&self.fleet.placements(), &placement).await
    }
}

/// The host of the first member, where that is a real one.
pub fn start_member(lab: &Lab, hub: &Plane, plane: &Plane) -> Result<Operator> {
    let to_hub = format!("--cluster=hub={}", hub.kubeconfig().display());
    lab.start_host(plane, &["--preset=member", "--member-name", &member(0), &to_hub])
}

pub fn with(mut object: Value, more: Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    object
}

pub fn condition(name: &str, reason: &str, since: &str) -> Value {
    json!({"type": name, "status": "True", "reason": reason, "message": reason, "observedGeneration": 1, "lastTransitionTime": since})
}

pub fn time(seconds: usize) -> String {
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_225_600);
    humantime::format_rfc3339_seconds(start + Duration::from_secs(seconds as u64)).to_string()
}
