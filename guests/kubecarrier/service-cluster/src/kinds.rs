//! The two kinds. They share the shape of their status, and their conditions are not Kubernetes' standard ones.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wasmfleet_sdk::conditions::Status as ConditionStatus;
use wasmfleet_sdk::{ObjectMeta, Time, resource};

pub const KUBECONFIG_KEY: &str = "kubeconfig";
pub const READY: &str = "Ready";
pub const PAUSED: &str = "Paused";
pub const REACHABLE: &str = "ServiceClusterReachable";
/// The reasons of `Ready` that make the phase `Terminating`: a ServiceCluster's, and a Ferry's.
pub const DELETING: &str = "Deleting";
pub const TERMINATING: &str = "Terminating";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServiceCluster {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
resource!(ServiceCluster, "kubecarrier.io/v1alpha1", "serviceclusters");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ferry {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}
resource!(Ferry, "operator.kubecarrier.io/v1alpha1", "ferries");

impl Ferry {
    pub fn is_ready(&self) -> bool {
        self.status.observed_generation == self.metadata.generation && self.status.holds(READY)
    }
}

/// Only the fields that are read. That is safe because a spec is never replaced.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub kubeconfig_secret: SecretName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SecretName {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    /// A Ferry's conditions have no heartbeat time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Time>,
    pub last_transition_time: Time,
}

impl Condition {
    pub fn new(name: &str, status: ConditionStatus, reason: &str, message: &str, now: &Time) -> Self {
        Self {
            r#type: name.into(),
            status: format!("{status:?}"),
            reason: reason.into(),
            message: message.into(),
            last_heartbeat_time: None,
            last_transition_time: now.clone(),
        }
    }

    /// Adds the heartbeat time, which a ServiceCluster's conditions carry.
    pub fn with_heartbeat(self) -> Self {
        Self { last_heartbeat_time: Some(self.last_transition_time.clone()), ..self }
    }
}

impl Status {
    pub fn find(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    pub fn holds(&self, name: &str) -> bool {
        self.find(name).is_some_and(|condition| condition.status == "True")
    }

    pub fn set(&mut self, new: Condition) {
        match self.conditions.iter_mut().find(|old| old.r#type == new.r#type) {
            Some(old) if old.status == new.status => {
                *old = Condition { last_transition_time: old.last_transition_time.clone(), ..new }
            }
            Some(old) => *old = new,
            None => self.conditions.push(new),
        }
        let phase = match self.find(READY).map(|ready| (ready.status.as_str(), ready.reason.as_str())) {
            _ if self.holds(PAUSED) => "Paused",
            Some(("True", _)) => "Ready",
            Some(("False", DELETING | TERMINATING)) => "Terminating",
            Some(("False", _)) => "NotReady",
            _ => "Unknown",
        };
        self.phase = Some(phase.into());
    }

    pub fn differs_beyond_heartbeats(&self, other: &Self) -> bool {
        let without_heartbeats = |status: &Self| {
            let mut status = status.clone();
            for condition in &mut status.conditions {
                condition.last_heartbeat_time = None;
            }
            status
        };
        without_heartbeats(self) != without_heartbeats(other)
    }
}
