//! The `MemberAgent` entry of the status. The other entries belong to other programs.

use fleet_api::{AgentStatus, JOINED, MEMBER_AGENT, MemberReport, REPORTED_BY};
use serde_json::Value;
use wasmfleet_sdk::Result;
use wasmfleet_sdk::conditions::{self, Stamp, Status};

const HEALTHY: &str = "Healthy";

#[derive(Debug, PartialEq)]
pub enum Finding {
    Healthy,
    Unhealthy(String),
    Joined,
    Left,
    FailedToLeave(String),
}

impl Finding {
    /// The reason of both the condition and its Event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Healthy => "InternalMemberClusterHealthy",
            Self::Unhealthy(_) => "InternalMemberClusterUnhealthy",
            Self::Joined => "InternalMemberClusterJoined",
            Self::Left => "InternalMemberClusterLeft",
            Self::FailedToLeave(_) => "InternalMemberClusterFailedToLeave",
        }
    }

    /// The message of the Event.
    pub fn text(&self) -> &str {
        match self {
            Self::Healthy => "The member is healthy",
            Self::Joined => "The member has joined",
            Self::Left => "The member has left",
            Self::Unhealthy(cause) | Self::FailedToLeave(cause) => cause,
        }
    }
}

pub struct Report {
    pub status: MemberReport,
    pub transitions: Vec<Finding>,
    stamp: Stamp,
    /// The message of `Joined`, by which the hub notices two clusters under one name.
    signature: String,
}

impl Report {
    pub fn new(before: &MemberReport, stamp: Stamp) -> Self {
        Self { status: before.clone(), transitions: Vec::new(), stamp, signature: String::new() }
    }

    pub fn heartbeat(&mut self, usage: &Result<Value>, cluster_uid: Option<&str>) {
        self.signature = cluster_uid.map(|uid| format!("{REPORTED_BY}{uid}")).unwrap_or_default();
        agent(&mut self.status).last_received_heartbeat = Some(self.stamp.now.clone());
        match usage {
            Ok(usage) => {
                self.status.resource_usage = Some(usage.clone());
                self.record(Finding::Healthy);
            }
            Err(error) => self.record(Finding::Unhealthy(error.to_string())),
        }
        self.record(Finding::Joined);
    }

    pub fn leaving(&mut self, works_released: &Result<bool>) {
        match works_released {
            Ok(true) => self.record(Finding::Left),
            Ok(false) => {}
            // Unknown would make a member that has left eligible again.
            Err(_) if self.status.joined(MEMBER_AGENT) == Some(Status::False) => {}
            Err(error) => self.record(Finding::FailedToLeave(error.to_string())),
        }
    }

    fn record(&mut self, finding: Finding) {
        let (name, value, message) = match &finding {
            Finding::Healthy => (HEALTHY, Status::True, ""),
            Finding::Unhealthy(cause) => (HEALTHY, Status::False, cause.as_str()),
            Finding::Joined => (JOINED, Status::True, self.signature.as_str()),
            Finding::Left => (JOINED, Status::False, ""),
            Finding::FailedToLeave(cause) => (JOINED, Status::Unknown, cause.as_str()),
        };
        let conditions = &mut agent(&mut self.status).conditions;
        let new_generation =
            conditions::find(conditions, name).is_some_and(|old| old.observed_generation != self.stamp.generation);
        if self.stamp.set(conditions, name, value, finding.reason(), message) || (name == JOINED && new_generation) {
            self.transitions.push(finding);
        }
    }
}

fn agent(status: &mut MemberReport) -> &mut AgentStatus {
    let agents = &mut status.agent_status;
    let index = agents.iter().position(|agent| agent.r#type == MEMBER_AGENT).unwrap_or_else(|| {
        agents.push(AgentStatus { r#type: MEMBER_AGENT.into(), ..Default::default() });
        agents.len() - 1
    });
    &mut agents[index]
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wasmfleet_sdk::Error;

    use super::*;

    fn after(before: &MemberReport, seconds: i64, step: impl FnOnce(&mut Report)) -> Report {
        let mut report = Report::new(before, Stamp::at(seconds, 1));
        step(&mut report);
        report
    }

    #[test]
    fn a_failed_listing_keeps_the_usage_the_heartbeat_and_other_agents() {
        let other = AgentStatus { r#type: "Other".into(), ..Default::default() };
        let before = MemberReport { agent_status: vec![other.clone()], resource_usage: None };
        let healthy = after(&before, 1, |report| report.heartbeat(&Ok(json!("usage")), None));
        assert_eq!(healthy.transitions, [Finding::Healthy, Finding::Joined]);

        let unhealthy = after(&healthy.status, 2, |report| report.heartbeat(&Err(Error::new("no nodes")), None));
        assert_eq!(unhealthy.transitions, [Finding::Unhealthy("no nodes".into())]);
        assert_eq!(unhealthy.status.resource_usage, Some(json!("usage")));
        assert_eq!(unhealthy.status.agent_status[0], other);
        assert_eq!(unhealthy.status.agent_status[1].last_received_heartbeat, Some(Stamp::at(2, 1).now));
    }

    #[test]
    fn leaving_is_reported_only_once_the_works_are_released_and_an_error_does_not_undo_it() {
        let joined = after(&Default::default(), 1, |report| report.heartbeat(&Ok(json!({})), None)).status;
        assert_eq!(after(&joined, 2, |report| report.leaving(&Ok(false))).status, joined);
        let left = after(&joined, 2, |report| report.leaving(&Ok(true))).status;
        assert_eq!(left.joined(MEMBER_AGENT), Some(Status::False));
        assert_eq!(after(&left, 3, |report| report.leaving(&Err(Error::new("down")))).status, left);
    }
}
