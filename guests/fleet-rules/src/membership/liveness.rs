//! Whether a joined member still sends heartbeats, and whether they all come from one cluster.
//!
//! Both go by the hub's own clock, since a member's may be off.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::{Metric, Next, Result, View, conditions};

use super::{AgentStatus, JOINED, MEMBER_AGENT, REPORTED_BY, member_namespace};
use crate::FleetApi;

pub const SILENCE: Metric =
    Metric::gauge("member_silent_seconds", "How long a silent member has been so, and otherwise 0.", &["name"]);
pub const SILENT_REASON: &str = "MemberSilent";
pub const DUPLICATE_REASON: &str = "DuplicateMember";
/// Every message about a silent member has these words, and every one about a duplicate has those.
pub const SILENT_WORDS: &str = "has been silent for";
pub const DUPLICATE_WORDS: &str = "two clusters run as";
const MISSED_HEARTBEATS: i64 = 3;
const MIN_TIMEOUT_SECONDS: i64 = 10;

/// A joined member, as its MemberCluster showed it before this reconcile.
pub struct Member<'a> {
    pub name: &'a str,
    pub heartbeat_seconds: i32,
    pub agents: &'a [AgentStatus],
    /// When it was reported as silent, in seconds since the epoch.
    pub silent_since: Option<i64>,
    /// The message that reported it as a duplicate.
    pub duplicate: Option<&'a str>,
}

/// Each message is None while all is well.
pub struct Liveness {
    pub silence: Option<String>,
    pub duplicate: Option<String>,
    pub next: Next,
}

impl Liveness {
    pub fn of_absent_member(name: &str) -> Self {
        SILENCE.measure(&[name], 0.0);
        Self { silence: None, duplicate: None, next: Next::wait() }
    }
}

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
    fn first(member: &Member, now: i64) -> Self {
        let heartbeat = heartbeat(member.agents);
        let heard_at =
            member.silent_since.map_or(now, |since| heartbeat.unwrap_or(now).min(since - MIN_TIMEOUT_SECONDS));
        Self { heartbeat, heard_at, alternated_at: member.duplicate.map(|_| now), ..Self::default() }
    }

    fn observe(&mut self, agents: &[AgentStatus], now: i64) {
        if heartbeat(agents) != self.heartbeat {
            self.heartbeat = heartbeat(agents);
            self.heard_at = now;
        }
        let joined = AgentStatus::find(agents, MEMBER_AGENT).and_then(|it| conditions::find(&it.conditions, JOINED));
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

fn heartbeat(agents: &[AgentStatus]) -> Option<i64> {
    Some(AgentStatus::heartbeat(agents)?.0.as_second())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reported {
    status: ReportedStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ReportedStatus {
    agent_status: Vec<AgentStatus>,
}

impl View for Reported {
    const FIELDS: &[&str] = &["/status/agentStatus"];
}

/// How long a member may go without a heartbeat.
pub fn timeout_seconds(heartbeat_seconds: i32) -> i64 {
    (MISSED_HEARTBEATS * i64::from(heartbeat_seconds)).max(MIN_TIMEOUT_SECONDS)
}

/// `agents` is what the member reports now.
pub fn check(fleet: &FleetApi, member: &Member, agents: &[AgentStatus], memo: Option<Value>) -> Result<Liveness> {
    let name = member.name;
    let now = wasmfleet_sdk::now().0.as_second();
    let timeout = timeout_seconds(member.heartbeat_seconds);
    let remembered = memo.and_then(|memo| serde_json::from_value(memo).ok());
    let mut seen: Seen = remembered.unwrap_or_else(|| Seen::first(member, now));
    seen.observe(agents, now);
    if now - seen.heard_at >= timeout {
        // Confirm with a live read, because the hub's own watch may be stalled.
        let internals = fleet.internal_member_clusters.api::<Value>(Some(&member_namespace(name))).live();
        if internals
            .get_view::<Reported>(name)?
            .is_some_and(|live| heartbeat(&live.status.agent_status) > seen.heartbeat)
        {
            seen.heard_at = now;
        }
    }
    let silent_seconds = Some(now - seen.heard_at).filter(|silence| *silence >= timeout);
    SILENCE.measure(&[name], silent_seconds.unwrap_or_default() as f64);
    let silence = silent_seconds.map(|seconds| {
        let since = AgentStatus::heartbeat(agents)
            .map_or("it has sent no heartbeat".into(), |last| format!("its last heartbeat was at {}", last.0));
        format!("{name} {SILENT_WORDS} at least {}: {since}", approximate_duration(seconds))
    });
    let duplicate = match (&seen.cluster, &seen.other_cluster) {
        _ if seen.alternated_at.is_none_or(|at| now - at >= 2 * timeout) => None,
        (Some(one), Some(other)) => Some(format!(
            "{DUPLICATE_WORDS} {name}, whose kube-system namespaces have the uids {} and {}; give one of them another name",
            one.min(other),
            one.max(other),
        )),
        _ => member.duplicate.map(Into::into),
    };
    let wait = if silence.is_some() { timeout } else { seen.heard_at + timeout - now };
    let next = Next::after(Duration::from_secs(wait.clamp(1, timeout).unsigned_abs())).with_memo(json!(seen));
    Ok(Liveness { silence, duplicate, next })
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

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::conditions::{Stamp, Status};

    use super::*;

    fn report(cluster: &str, at: i64) -> [AgentStatus; 1] {
        let stamp = Stamp::at(at, 1);
        let mut agent = AgentStatus {
            r#type: MEMBER_AGENT.into(),
            last_received_heartbeat: Some(stamp.now.clone()),
            ..Default::default()
        };
        stamp.set(&mut agent.conditions, JOINED, Status::True, "Joined", &format!("{REPORTED_BY}{cluster}"));
        [agent]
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
