//! A MemberCluster's status, from what its member reports.

use fleet_api::{MemberClusterStatus, MemberReport};
use fleet_rules::membership::{AgentStatus, JOINED, MEMBER_AGENT};
use wasmfleet_sdk::conditions::{Stamp, Status};

const READY_TO_JOIN: &str = "ReadyToJoin";
const NOT_READY: &str = "MemberClusterNotReadyToJoin";

/// What the hub has done about the member.
pub enum Admission {
    Ready,
    Refused(String),
    Leaving,
}

/// A condition that is new or has changed its status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition {
    ReadyToJoin,
    Joined,
    Left,
    Unknown,
}

impl Transition {
    /// The reason of both the condition and its Event.
    pub fn reason(self) -> &'static str {
        match self {
            Self::ReadyToJoin => "MemberClusterReadyToJoin",
            Self::Joined => "MemberClusterJoined",
            Self::Left => "MemberClusterLeft",
            Self::Unknown => "MemberClusterUnknown",
        }
    }
}

pub fn next(
    before: &MemberClusterStatus,
    admission: &Admission,
    report: Option<&MemberReport>,
    networking: bool,
    stamp: &Stamp,
) -> (MemberClusterStatus, Vec<Transition>) {
    let (mut status, mut transitions) = (before.clone(), Vec::new());
    let mut announce = |status: &mut MemberClusterStatus, name, value, transition: Transition| {
        if stamp.set(&mut status.conditions, name, value, transition.reason(), "") {
            transitions.push(transition);
        }
    };
    match admission {
        Admission::Ready => announce(&mut status, READY_TO_JOIN, Status::True, Transition::ReadyToJoin),
        Admission::Refused(cause) => {
            stamp.set(&mut status.conditions, READY_TO_JOIN, Status::False, NOT_READY, cause);
        }
        Admission::Leaving => {}
    }
    if let Some(report) = report {
        status.report = mirrored(&before.report, report);
        let value = AgentStatus::all_joined(&status.report.agent_status, networking);
        let transition = match value {
            Status::True => Transition::Joined,
            Status::False => Transition::Left,
            Status::Unknown => Transition::Unknown,
        };
        announce(&mut status, JOINED, value, transition);
        if transition == Transition::Left && matches!(admission, Admission::Leaving) {
            stamp.set(&mut status.conditions, READY_TO_JOIN, Status::False, NOT_READY, "");
        }
    }
    (status, transitions)
}

/// An InternalMemberCluster that was made again says nothing yet. That must not take the member out of its placements.
fn mirrored(known: &MemberReport, reported: &MemberReport) -> MemberReport {
    let mut mirrored = reported.clone();
    if AgentStatus::find(&reported.agent_status, MEMBER_AGENT).is_none()
        && let Some(agent) = AgentStatus::find(&known.agent_status, MEMBER_AGENT)
    {
        mirrored.agent_status.push(agent.clone());
        mirrored.resource_usage = mirrored.resource_usage.or_else(|| known.resource_usage.clone());
    }
    mirrored
}

#[cfg(test)]
mod tests {
    use wasmfleet_sdk::conditions;

    use super::*;

    fn report(joined: Status) -> MemberReport {
        let mut agent = AgentStatus { r#type: MEMBER_AGENT.into(), ..Default::default() };
        Stamp::at(0, 1).set(&mut agent.conditions, JOINED, joined, "Reported", "");
        MemberReport { agent_status: vec![agent], resource_usage: None }
    }

    fn step(
        before: &MemberClusterStatus,
        admission: Admission,
        report: &MemberReport,
    ) -> (MemberClusterStatus, Vec<Transition>) {
        next(before, &admission, Some(report), false, &Stamp::at(1, 1))
    }

    #[test]
    fn a_rejoining_member_stays_ready_while_it_still_reports_having_left() {
        let (left, transitions) = step(&Default::default(), Admission::Leaving, &report(Status::False));
        assert_eq!(
            (conditions::status(&left.conditions, READY_TO_JOIN), transitions),
            (Some(Status::False), vec![Transition::Left])
        );
        let (rejoining, transitions) = step(&left, Admission::Ready, &report(Status::False));
        assert_eq!(transitions, [Transition::ReadyToJoin]);
        assert_eq!(step(&rejoining, Admission::Ready, &report(Status::False)), (rejoining, vec![]));
    }

    #[test]
    fn an_empty_report_does_not_erase_what_the_member_said_before() {
        let (joined, _) = step(&Default::default(), Admission::Ready, &report(Status::True));
        assert_eq!(step(&joined, Admission::Ready, &MemberReport::default()), (joined, vec![]));
    }
}
