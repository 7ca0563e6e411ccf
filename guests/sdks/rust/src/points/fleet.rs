//! The points that the fleet's modules open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{ObjectMeta, Time, Verdict};

/// A placement's members. The object is a `Vec` of [`Member`], which can only be narrowed, and the context a
/// [`Placing`].
pub const FLEET_CLUSTERS: &str = "fleet/clusters";
/// What a placement sends to one member. The object is a `Vec` of manifests, which can be edited or left out, and the
/// context a [`Placing`].
pub const FLEET_MANIFESTS: &str = "fleet/manifests";
/// The members that `PickN` chooses among. The object is a `Vec` of [`Candidate`], whose scores can be changed, and the
/// context a [`Placing`].
pub const FLEET_SCORES: &str = "fleet/scores";
/// On a member, for each applied object but Secrets. The object is a [`LiveObject`], and the context an [`Applying`].
pub const FLEET_HEALTH: &str = "fleet/health";
/// Before a rollout changes a member. The object is a [`Gate`], and the context a [`Gating`].
pub const FLEET_GATE: &str = "fleet/gate";

/// A member of the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// The name of its MemberCluster.
    pub name: String,
    /// The labels of its MemberCluster.
    pub labels: BTreeMap<String, String>,
}

/// The placement that is being delivered.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Placing {
    /// The ClusterResourcePlacement.
    pub placement: Placement,
    /// The members that it has gone to so far.
    pub current_targets: Vec<String>,
    /// At [`FLEET_MANIFESTS`], the member that they are for.
    pub cluster: Option<Member>,
}

/// A ClusterResourcePlacement without its status.
#[derive(Clone, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// Its name, labels and annotations.
    pub metadata: ObjectMeta,
    /// As the user wrote it.
    pub spec: Value,
}

/// A member that could be picked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The name of its MemberCluster.
    pub name: String,
    /// The labels of its MemberCluster.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// By the names that a property selector uses.
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    /// What the placement's preferences and the earlier policies have given it. Higher is better.
    pub score: i32,
}

/// An object as the member has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LiveObject {
    /// Such as `batch/v1`.
    pub api_version: String,
    /// Such as `Job`.
    pub kind: String,
    /// With its generation.
    pub metadata: ObjectMeta,
    /// Null if it has none.
    #[serde(default)]
    pub spec: Value,
    /// Null if it has none.
    #[serde(default)]
    pub status: Value,
    /// What the built-in rules and the earlier policies make of it.
    #[serde(default)]
    pub health: Health,
}

impl LiveObject {
    /// The verdict that gives the object this state.
    pub fn with_health(self, state: HealthState, reason: impl Into<String>) -> Verdict<Self> {
        Verdict::Change(Self { health: Health { state, reason: reason.into() }, ..self })
    }
}

/// How an object is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Health {
    /// What a rollout goes by.
    pub state: HealthState,
    /// For the user.
    #[serde(default)]
    pub reason: String,
}

/// What a rollout makes of an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum HealthState {
    /// It goes on.
    Available,
    /// It waits.
    NotYet,
    /// It fails.
    Failed,
    /// No rule knows the kind, so it waits for `unavailablePeriodSeconds`.
    #[default]
    Unknown,
}

/// Where an object is applied.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Applying {
    /// The member's name.
    pub cluster: String,
}

/// A member that is about to change. It does, unless there are holds or failures.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Gate {
    /// The member.
    pub cluster: Member,
    /// The name of the resource snapshot that it has. None if it is new to the placement.
    pub old_snapshot: Option<String>,
    /// The one that it is to get. It is the same if only overrides change.
    pub new_snapshot: String,
    /// The members on which the change is available.
    pub done: Vec<Done>,
    /// Those of the earlier policies.
    pub holds: Vec<Hold>,
    /// The reasons for which the earlier policies fail the rollout.
    pub failures: Vec<String>,
}

impl Gate {
    /// The verdict that keeps the member waiting. The policies are asked again at that time, if not before.
    pub fn hold(mut self, until: Time, reason: impl Into<String>) -> Verdict<Self> {
        self.holds.push(Hold { until, reason: reason.into() });
        Verdict::Change(self)
    }

    /// The verdict that fails the whole rollout.
    pub fn fail(mut self, reason: impl Into<String>) -> Verdict<Self> {
        self.failures.push(reason.into());
        Verdict::Change(self)
    }
}

/// A member that has the change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Done {
    /// The name of its MemberCluster.
    pub name: String,
    /// When the change became available there.
    pub since: Time,
}

/// Why a member waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hold {
    /// When to ask again.
    pub until: Time,
    /// For the user.
    pub reason: String,
}

/// The rollout that asks.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Gating {
    /// The placement that is rolled out.
    pub placement: Placement,
    /// The name of the staged update run. None for a rolling update.
    #[serde(default)]
    pub run: Option<String>,
    /// The hub's time. A test case can set it.
    pub now: Time,
}
