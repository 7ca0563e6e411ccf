//! A member, from all the kinds under which the hub knows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_api::HEARTBEAT;
use fleet_rules::membership::liveness::{DUPLICATE_WORDS, SILENT_WORDS, timeout_seconds};
use fleet_rules::membership::{AgentStatus, HEALTHY, JOINED, LEAVE, MEMBER_AGENT};
use fleet_rules::messages;
use fleet_v1beta1::member::MemberCluster;
use fleet_v1beta1::stage::is_true;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sdk::{Condition, MetaExt, ObjectMeta, Quantity, conditions};

use crate::api::FleetApi;
use crate::{State, cordon};

const NODE_COUNT: &str = "kubernetes-fleet.io/node-count";
/// A heartbeat carries the member's time, which may be off by this much before it counts as old.
const SKEW_SECONDS: i64 = 10;

/// The gravest is last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberState {
    Ready,
    Left,
    Leaving,
    Joining,
    /// A placement names it, and there is no record of it that the user can read.
    #[default]
    Unknown,
    Unhealthy,
    Silent,
}

impl MemberState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Left => "left",
            Self::Leaving => "leaving",
            Self::Joining => "joining",
            Self::Unknown => "unknown",
            Self::Unhealthy => "unhealthy",
            Self::Silent => "silent",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Capacity {
    pub cpu: f64,
    /// In bytes.
    pub memory: f64,
    pub nodes: Option<u64>,
}

impl Capacity {
    pub fn describe(&self) -> String {
        if self.cpu == 0.0 && self.nodes.unwrap_or_default() == 0 {
            return "no nodes".into();
        }
        let nodes = self.nodes.map(|count| format!("{count} node{}, ", if count == 1 { "" } else { "s" }));
        let round = |amount: f64| (amount * 10.0).round() / 10.0;
        let gibibytes = round(self.memory / f64::from(1 << 30));
        format!("{}{} CPU, {gibibytes} GiB", nodes.unwrap_or_default(), round(self.cpu))
    }
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub state: MemberState,
    pub heartbeat: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub capacity: Option<Capacity>,
    pub is_cordoned: bool,
    /// Apart from the cordon.
    pub taints: Vec<String>,
    pub registered_as: Vec<String>,
    /// Whatever is wrong with it.
    pub notes: Vec<String>,
    /// Why each API's reports from it cannot be trusted.
    #[serde(skip)]
    pub(crate) doubts: BTreeMap<FleetApi, (State, String)>,
    #[serde(skip)]
    pub(crate) records: BTreeMap<FleetApi, Arc<Record>>,
}

/// A MemberCluster of either API. The older one has a subset of the fields, and a `state`.
#[derive(Debug)]
pub(crate) struct Record {
    pub cluster: MemberCluster,
    is_told_to_leave: bool,
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Value::deserialize(deserializer)?;
        let cluster = MemberCluster::deserialize(&object).map_err(serde::de::Error::custom)?;
        Ok(Self { cluster, is_told_to_leave: object["spec"]["state"] == LEAVE })
    }
}

/// A Karmada Cluster or a ServiceCluster.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Probed {
    pub metadata: ObjectMeta,
    pub status: Value,
}

impl Probed {
    fn condition(&self, name: &str) -> &Value {
        let mut conditions = crate::api::items(&self.status["conditions"]).iter();
        conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
    }

    /// Why it is not ready, if it is not.
    pub fn problem(&self) -> Option<&str> {
        let ready = self.condition("Ready");
        (ready["status"] != "True").then(|| ready["message"].as_str().unwrap_or("it has not been probed yet"))
    }

    pub fn heartbeat(&self) -> Option<Timestamp> {
        let reachable = self.condition("ServiceClusterReachable");
        let has_none = reachable["message"] == "No heartbeat has arrived yet";
        reachable["lastHeartbeatTime"].as_str().filter(|_| !has_none)?.parse().ok()
    }
}

/// As kubectl gives an age, in one unit.
pub fn age(time: Timestamp, now: Timestamp) -> String {
    match (now.as_second() - time.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

impl Member {
    pub(crate) fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    fn register(&mut self, kind: String, state: MemberState, metadata: &ObjectMeta) {
        self.state = if self.registered_as.is_empty() { state } else { self.state.max(state) };
        self.registered_as.push(kind);
        for (key, value) in metadata.labels.iter().flatten() {
            self.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(crate) fn add_record(&mut self, api: FleetApi, record: Arc<Record>, now: Timestamp) {
        let MemberCluster { metadata, spec, status } = &record.cluster;
        let heartbeat = AgentStatus::heartbeat(&status.agent_status).map(|time| time.0);
        let joined = conditions::find(&status.conditions, JOINED);
        let agent = AgentStatus::find(&status.agent_status, MEMBER_AGENT);
        let illness = agent.and_then(|agent| conditions::find(&agent.conditions, HEALTHY)).filter(|it| !is_true(it));
        let has_joined = joined.is_some_and(is_true);
        let has_left = joined.is_some_and(|joined| joined.status == "False");
        let silence = record.silence(now).filter(|_| !has_left);
        let duplicate = record.saying(DUPLICATE_WORDS);
        let state = if record.is_told_to_leave && has_left {
            MemberState::Left
        } else if record.is_told_to_leave || metadata.is_deleting() {
            MemberState::Leaving
        } else if !has_joined {
            MemberState::Joining
        } else if silence.is_some() {
            MemberState::Silent
        } else if illness.is_some() || duplicate.is_some() {
            MemberState::Unhealthy
        } else {
            MemberState::Ready
        };
        self.register(api.name().into(), state, metadata);
        if state != MemberState::Left {
            for note in status.conditions.iter().chain(illness).filter_map(complaint) {
                self.note(note);
            }
        }
        if joined.is_none() && state == MemberState::Joining {
            self.note("its host has not reported yet".into());
        }
        if let Some(silence) = silence {
            self.note(silence.clone());
            self.doubts.insert(api, (State::Silent, silence));
        } else if let Some(duplicate) = duplicate {
            self.doubts.insert(api, (State::Failed, duplicate));
        } else if matches!(state, MemberState::Leaving | MemberState::Left) {
            self.doubts.insert(api, (State::Waiting, "It is leaving the fleet, and no longer reports".into()));
        }
        self.heartbeat = self.heartbeat.max(heartbeat);
        self.capacity = self.capacity.take().or_else(|| record.capacity());
        for taint in &spec.taints {
            match (taint.key.as_str(), taint.value.as_str()) {
                (cordon::KEY, _) => self.is_cordoned = true,
                (key, "") => self.taints.push(key.into()),
                (key, value) => self.taints.push(format!("{key}={value}")),
            }
        }
        self.records.insert(api, record);
    }

    pub(crate) fn add_probed(&mut self, kind: &str, probed: &Probed) {
        let problem = probed.problem();
        let state = if problem.is_some() { MemberState::Unhealthy } else { MemberState::Ready };
        self.register(kind.into(), state, &probed.metadata);
        self.notes.extend(problem.map(|problem| format!("its {kind} is not ready: {problem}")));
        if self.records.is_empty() {
            self.heartbeat = self.heartbeat.max(probed.heartbeat());
        }
    }

    /// Without the label that only repeats its name.
    pub fn own_labels(&self) -> Vec<String> {
        let own = self.labels.iter().filter(|(key, _)| *key != "kubernetes-fleet.io/member-name");
        own.map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// What the scheduler can select it by, beside its labels.
    pub fn properties(&self) -> BTreeMap<String, String> {
        let record = self.records.get(&FleetApi::V1beta1);
        let mut properties = record.map(|record| record.cluster.status.all_properties()).unwrap_or_default();
        properties.remove(fleet_v1beta1::member::CA_PROPERTY);
        properties
    }
}

fn complaint(condition: &Condition) -> Option<String> {
    match condition.message.as_str() {
        "" => None,
        message if is_true(condition) => messages::warning_in(message).map(Into::into),
        message if condition.type_ == HEARTBEAT => Some(message.into()),
        message => Some(format!("not {}: {message}", condition.type_)),
    }
}

impl Record {
    fn saying(&self, words: &str) -> Option<String> {
        self.cluster.status.conditions.iter().filter(|it| it.message.contains(words)).find_map(complaint)
    }

    /// The hub's host says when a member is silent. If that host is down, only the heartbeat's age can tell.
    fn silence(&self, now: Timestamp) -> Option<String> {
        let MemberCluster { metadata, spec, status } = &self.cluster;
        self.saying(SILENT_WORDS).or_else(|| {
            let last = AgentStatus::heartbeat(&status.agent_status)?.0;
            let period = spec.heartbeat_period_seconds.filter(|seconds| *seconds > 0).unwrap_or(60);
            (now.as_second() - last.as_second() > timeout_seconds(period) + SKEW_SECONDS).then(|| {
                format!(
                    "the hub has recorded no heartbeat of {} since {last}. The hub's host may be down, or a clock is off",
                    metadata.name()
                )
            })
        })
    }

    fn capacity(&self) -> Option<Capacity> {
        let status = &self.cluster.status;
        let amount = |name| Quantity::deserialize(&status.resource_usage["capacity"][name]).ok().map(Quantity::to_f64);
        let nodes = status.properties[NODE_COUNT]["value"].as_str().and_then(|count| count.parse().ok());
        Some(Capacity { cpu: amount("cpu")?, memory: amount("memory")?, nodes })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    /// Its last heartbeat was at the time 0.
    fn member(joined: &str, message: &str, now: i64) -> Member {
        let condition =
            json!({"type": JOINED, "status": joined, "reason": "", "message": message, "lastTransitionTime": at(0)});
        let status = json!({
            "conditions": [condition],
            "agentStatus": [{"type": MEMBER_AGENT, "lastReceivedHeartbeat": at(0)}],
            "resourceUsage": {"capacity": {"cpu": "2500m", "memory": "8Gi"}},
        });
        let spec = json!({"heartbeatPeriodSeconds": 10, "taints": [{"key": cordon::KEY}, {"key": "gpu"}]});
        let record = Record::deserialize(json!({"metadata": {"name": "a"}, "spec": spec, "status": status})).unwrap();
        let mut member = Member::named("a");
        member.add_record(FleetApi::V1beta1, Arc::new(record), at(now));
        member
    }

    #[test]
    fn a_member_is_silent_if_the_hub_says_so_or_if_the_hub_says_nothing_for_too_long() {
        assert_eq!(member("True", "Joined", 40).state, MemberState::Ready);
        let unnoticed = member("True", "Joined", 41);
        assert_eq!(unnoticed.state, MemberState::Silent);
        assert!(unnoticed.notes[0].contains("The hub's host may be down"));
        let noticed = member("True", "Joined. Warning: a has been silent for at least 30s", 0);
        assert_eq!(
            (noticed.state, noticed.notes),
            (MemberState::Silent, vec!["a has been silent for at least 30s".into()])
        );
        assert_eq!(member("Unknown", "", 1000).state, MemberState::Joining);
    }

    #[test]
    fn the_reports_of_a_member_that_is_being_deleted_do_not_count() {
        let record = json!({"metadata": {"name": "a", "deletionTimestamp": at(0)}});
        let mut member = Member::named("a");
        member.add_record(FleetApi::V1beta1, Arc::new(Record::deserialize(record).unwrap()), at(0));
        assert_eq!((member.state, member.doubts[&FleetApi::V1beta1].0), (MemberState::Leaving, State::Waiting));
    }

    #[test]
    fn the_gravest_of_its_registrations_gives_its_state() {
        let mut member = member("True", "", 0);
        member.add_probed("ServiceCluster", &Probed::default());
        assert_eq!((member.state, member.registered_as.len()), (MemberState::Unhealthy, 2));
        assert_eq!((member.is_cordoned, member.taints), (true, vec!["gpu".into()]));
        assert_eq!(member.capacity.unwrap().describe(), "2.5 CPU, 8 GiB");
    }

    #[test]
    fn an_age_has_one_unit_and_is_never_negative() {
        assert_eq!([-5, 119, 120, 7200, 172_800].map(|now| age(at(0), at(now))), ["0s", "119s", "2m", "2h", "2d"]);
    }
}
