//! The `MemberAgent` entry of the status. The other entries belong to other programs.

use serde_json::Value;
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Api, Error, ObjectMeta, Result};

use super::{AgentStatus, HEALTHY, JOINED, JOINS, LEAVES, MEMBER_AGENT, REPORTED_BY};

#[derive(Debug, PartialEq)]
enum Finding {
    Healthy,
    Unhealthy(String),
    Joined,
    Left,
    FailedToLeave(String),
}

impl Finding {
    /// The reason of both the condition and its Event.
    fn reason(&self) -> &'static str {
        match self {
            Self::Healthy => "InternalMemberClusterHealthy",
            Self::Unhealthy(_) => "InternalMemberClusterUnhealthy",
            Self::Joined => "InternalMemberClusterJoined",
            Self::Left => "InternalMemberClusterLeft",
            Self::FailedToLeave(_) => "InternalMemberClusterFailedToLeave",
        }
    }

    /// The message of the Event.
    fn text(&self) -> &str {
        match self {
            Self::Healthy => "The member is healthy",
            Self::Joined => "The member has joined",
            Self::Left => "The member has left",
            Self::Unhealthy(cause) | Self::FailedToLeave(cause) => cause,
        }
    }
}

pub struct Report {
    pub agents: Vec<AgentStatus>,
    transitions: Vec<Finding>,
    stamp: Stamp,
    /// The message of `Joined`, by which the hub notices two clusters under one name.
    signature: String,
}

impl Report {
    pub fn new(before: &[AgentStatus], stamp: Stamp) -> Self {
        Self { agents: before.to_vec(), transitions: Vec::new(), stamp, signature: String::new() }
    }

    pub fn heartbeat(&mut self, fault: Option<&Error>, cluster_uid: Option<&str>) {
        self.signature = cluster_uid.map(|uid| format!("{REPORTED_BY}{uid}")).unwrap_or_default();
        agent(&mut self.agents).last_received_heartbeat = Some(self.stamp.now.clone());
        self.record(fault.map_or(Finding::Healthy, |fault| Finding::Unhealthy(fault.to_string())));
        self.record(Finding::Joined);
    }

    pub fn leaving(&mut self, works_released: &Result<bool>) {
        match works_released {
            Ok(true) => self.record(Finding::Left),
            Ok(false) => {}
            // Unknown would make a member that has left eligible again.
            Err(_) if AgentStatus::joined(&self.agents, MEMBER_AGENT) == Some(Status::False) => {}
            Err(error) => self.record(Finding::FailedToLeave(error.to_string())),
        }
    }

    /// Posts the Events and counts the transitions. Call it once the status has been written.
    pub fn announce(&self, internals: &Api<Value>, internal: &ObjectMeta) {
        for finding in &self.transitions {
            match finding {
                Finding::Unhealthy(_) => internals.warning(internal, finding.reason(), finding.text()),
                _ => internals.normal(internal, finding.reason(), finding.text()),
            }
            match finding {
                Finding::Joined => JOINS.measure(&["success"], 1.0),
                Finding::Left => LEAVES.measure(&["success"], 1.0),
                _ => {}
            }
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
        let conditions = &mut agent(&mut self.agents).conditions;
        let new_generation =
            conditions::find(conditions, name).is_some_and(|old| old.observed_generation != self.stamp.generation);
        if self.stamp.set(conditions, name, value, finding.reason(), message) || (name == JOINED && new_generation) {
            self.transitions.push(finding);
        }
    }
}

fn agent(agents: &mut Vec<AgentStatus>) -> &mut AgentStatus {
    let index = agents.iter().position(|agent| agent.r#type == MEMBER_AGENT).unwrap_or_else(|| {
        agents.push(AgentStatus { r#type: MEMBER_AGENT.into(), ..Default::default() });
        agents.len() - 1
    });
    &mut agents[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(before: &[AgentStatus], seconds: i64, step: impl FnOnce(&mut Report)) -> Report {
        let mut report = Report::new(before, Stamp::at(seconds, 1));
        step(&mut report);
        report
    }

    #[test]
    fn an_unhealthy_member_keeps_its_heartbeat_and_other_agents() {
        let other = AgentStatus { r#type: "Other".into(), ..Default::default() };
        let healthy = after(std::slice::from_ref(&other), 1, |report| report.heartbeat(None, None));
        assert_eq!(healthy.transitions, [Finding::Healthy, Finding::Joined]);

        let unhealthy = after(&healthy.agents, 2, |report| report.heartbeat(Some(&Error::new("no nodes")), None));
        assert_eq!(unhealthy.transitions, [Finding::Unhealthy("no nodes".into())]);
        assert_eq!(unhealthy.agents[0], other);
        assert_eq!(unhealthy.agents[1].last_received_heartbeat, Some(Stamp::at(2, 1).now));
    }

    #[test]
    fn leaving_is_reported_only_once_the_works_are_released_and_an_error_does_not_undo_it() {
        let joined = after(&[], 1, |report| report.heartbeat(None, None)).agents;
        assert_eq!(after(&joined, 2, |report| report.leaving(&Ok(false))).agents, joined);
        let left = after(&joined, 2, |report| report.leaving(&Ok(true))).agents;
        assert_eq!(AgentStatus::joined(&left, MEMBER_AGENT), Some(Status::False));
        assert_eq!(after(&left, 3, |report| report.leaving(&Err(Error::new("down")))).agents, left);
    }
}
