//! Whether a joined member still sends heartbeats, and whether they all come from one cluster.
//!
//! Both go by the hub's own clock, since a member's may be off.

use std::time::Duration;

use fleet_api::{
    HEARTBEAT, InternalMemberCluster, JOIN, JOINED, MEMBER_AGENT, MemberCluster, MemberClusterStatus, MemberReport,
    REPORTED_BY, UNIQUE, member_namespace,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{MetaExt, Metric, Next, Result};

use crate::api;

pub const SILENCE: Metric =
    Metric::gauge("member_silent_seconds", "How long a silent member has been so, and otherwise 0.", &["name"]);
const MISSED_HEARTBEATS: i64 = 3;
const MIN_TIMEOUT_SECONDS: i64 = 10;

/// The memo. Times are the hub's, in seconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    heartbeat: Option<i64>,
    heard_at: i64,
    /// The cluster that sent the last heartbeat. `other_cluster` is the previous, different one.
    cluster: Option<String>,
    other_cluster: Option<String>,
    /// When a cluster last came back after another had reported. A rebuilt one takes over once, and for good.
    alternated_at: Option<i64>,
}

impl Seen {
    /// The memo is lost in a restart, so it is rebuilt from the status, which holds until the member reports otherwise.
    fn first(status: &MemberClusterStatus, now: i64) -> Self {
        let heartbeat = heartbeat(&status.report);
        let has = |name| conditions::find(&status.conditions, name);
        let heard_at = has(HEARTBEAT).map_or(now, |silent| {
            heartbeat.unwrap_or(now).min(silent.last_transition_time.0.as_second() - MIN_TIMEOUT_SECONDS)
        });
        Self { heartbeat, heard_at, alternated_at: has(UNIQUE).map(|_| now), ..Self::default() }
    }

    fn observe(&mut self, report: &MemberReport, now: i64) {
        if heartbeat(report) != self.heartbeat {
            self.heartbeat = heartbeat(report);
            self.heard_at = now;
        }
        let joined = report.agent(MEMBER_AGENT).and_then(|agent| conditions::find(&agent.conditions, JOINED));
        if let Some(cluster) = joined.and_then(|joined| joined.message.strip_prefix(REPORTED_BY))
            && self.cluster.as_deref() != Some(cluster)
        {
            if self.other_cluster.as_deref() == Some(cluster) {
                self.alternated_at = Some(now);
            }
            self.other_cluster = self.cluster.replace(cluster.into());
        }
    }
}

fn heartbeat(report: &MemberReport) -> Option<i64> {
    Some(report.agent(MEMBER_AGENT)?.last_received_heartbeat.as_ref()?.0.as_second())
}

/// Sets or removes the two conditions in `status`, which is about to replace the member's.
pub fn check(member: &MemberCluster, status: &mut MemberClusterStatus, memo: Option<Value>) -> Result<Next> {
    let (name, stamp) = (member.metadata.name(), Stamp::of(&member.metadata));
    let (now, period) = (stamp.now.0.as_second(), i64::from(member.spec.shared.heartbeat_seconds()));
    let timeout = (MISSED_HEARTBEATS * period).max(MIN_TIMEOUT_SECONDS);
    if member.spec.shared.state != JOIN || status.report.joined(MEMBER_AGENT) != Some(Status::True) {
        status.conditions.retain(|condition| ![HEARTBEAT, UNIQUE].contains(&condition.type_.as_str()));
        SILENCE.measure(&[name], 0.0);
        return Ok(Next::wait());
    }

    let remembered = memo.and_then(|memo| serde_json::from_value(memo).ok());
    let mut seen: Seen = remembered.unwrap_or_else(|| Seen::first(&member.status, now));
    seen.observe(&status.report, now);
    if now - seen.heard_at >= timeout {
        // Confirm with a live read, because the hub's own watch may be stalled.
        if let Some(live) = api::<InternalMemberCluster>(Some(&member_namespace(name))).live().get(name)?
            && heartbeat(&live.status) > seen.heartbeat
        {
            seen.heard_at = now;
        }
    }
    let silence = Some(now - seen.heard_at).filter(|silence| *silence >= timeout);
    SILENCE.measure(&[name], silence.unwrap_or_default() as f64);
    match silence {
        Some(seconds) => {
            let last = status.report.agent(MEMBER_AGENT).and_then(|agent| agent.last_received_heartbeat.as_ref());
            let since =
                last.map_or("it has sent no heartbeat".into(), |last| format!("its last heartbeat was at {}", last.0));
            let message = format!("{name} has been silent for at least {}: {since}", approximate_duration(seconds));
            stamp.set(&mut status.conditions, HEARTBEAT, Status::False, "MemberSilent", &message);
        }
        None => status.conditions.retain(|condition| condition.type_ != HEARTBEAT),
    }
    if seen.alternated_at.is_none_or(|at| now - at >= 2 * timeout) {
        status.conditions.retain(|condition| condition.type_ != UNIQUE);
    } else if let (Some(one), Some(other)) = (&seen.cluster, &seen.other_cluster) {
        let (first, second) = (one.min(other), one.max(other));
        let message = format!(
            "two clusters run as {name}, whose kube-system namespaces have the uids {first} and {second}; give one of them another name"
        );
        stamp.set(&mut status.conditions, UNIQUE, Status::False, "DuplicateMember", &message);
    }
    let wait = if silence.is_some() { timeout } else { seen.heard_at + timeout - now };
    Ok(Next::after(Duration::from_secs(wait.clamp(1, timeout).unsigned_abs())).with_memo(json!(seen)))
}

/// Rounded down to a few steps, since each new message is a write to every placement of the member.
fn approximate_duration(seconds: i64) -> String {
    let (count, unit) = match seconds {
        86_400.. => return format!("{}d", seconds / 86_400),
        3600.. => (seconds / 3600, "h"),
        60.. => (seconds / 60, "m"),
        _ => (seconds, "s"),
    };
    format!("{}{unit}", [30, 20, 10, 5, 3, 2].into_iter().find(|step| *step <= count).unwrap_or(1))
}

pub fn announce(member: &MemberCluster, before: &MemberClusterStatus) {
    for name in [HEARTBEAT, UNIQUE].iter().filter(|name| conditions::find(&before.conditions, name).is_none()) {
        if let Some(new) = conditions::find(&member.status.conditions, name) {
            api::<MemberCluster>(None).warning(&member.metadata, &new.reason, &new.message);
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_api::AgentStatus;

    use super::*;

    fn report(cluster: &str, at: i64) -> MemberReport {
        let stamp = Stamp::at(at, 1);
        let mut agent = AgentStatus {
            r#type: MEMBER_AGENT.into(),
            last_received_heartbeat: Some(stamp.now.clone()),
            ..Default::default()
        };
        stamp.set(&mut agent.conditions, JOINED, Status::True, "Joined", &format!("{REPORTED_BY}{cluster}"));
        MemberReport { agent_status: vec![agent], resource_usage: None }
    }

    #[test]
    fn a_cluster_that_replaces_another_is_no_duplicate_until_the_first_comes_back() {
        let mut seen = Seen::default();
        for (cluster, at) in [("old", 1), ("new", 2), ("new", 3)] {
            seen.observe(&report(cluster, at), at);
        }
        assert_eq!(seen.alternated_at, None);
        seen.observe(&report("old", 4), 4);
        assert_eq!(seen.alternated_at, Some(4));
    }

    #[test]
    fn only_a_new_heartbeat_counts_whatever_the_members_clock_says() {
        let mut seen = Seen::default();
        seen.observe(&report("a", 5), 1000);
        seen.observe(&report("a", 5), 1100);
        assert_eq!(seen.heard_at, 1000);
    }

    #[test]
    fn a_duration_is_never_overstated() {
        assert_eq!(
            [10, 59, 180, 3599, 7300, 300_000].map(approximate_duration),
            ["10s", "30s", "3m", "30m", "2h", "3d"]
        );
    }
}
