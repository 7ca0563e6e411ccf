//! A MemberCluster's status, from what its member reports.

use fleet_rules::membership::{AgentStatus, JOINED, JOINS, LEAVES};
use fleet_rules::messages;
use fleet_v1beta1::member::{
    MemberCluster, MemberStatus, NAMESPACES_COLLECTED, PROPERTIES_COLLECTED, PROVIDER_STARTED,
};
use fleet_v1beta1::stage;
use wasmfleet_sdk::Result;
use wasmfleet_sdk::conditions::{self, Stamp, Status};

use crate::joining::members;

const READY_TO_JOIN: &str = "ReadyToJoin";
const NOT_READY: &str = "MemberClusterNotReadyToJoin";
const HAS_JOINED: &str = "MemberClusterJoined";
const HAS_LEFT: &str = "MemberClusterLeft";
const UNKNOWN: &str = "MemberClusterJoinStateUnknown";

pub struct Draft {
    pub status: MemberStatus,
    stamp: Stamp,
}

impl Draft {
    pub fn new(before: &MemberStatus, stamp: Stamp) -> Self {
        Self { status: before.clone(), stamp }
    }

    fn set(&mut self, name: &str, status: Status, reason: &str, message: &str) {
        self.stamp.set(&mut self.status.conditions, name, status, reason, message);
    }

    pub fn admit(&mut self) {
        self.set(READY_TO_JOIN, Status::True, "MemberClusterReadyToJoin", "The member may join");
    }

    pub fn refuse(&mut self, cause: &str) {
        self.set(READY_TO_JOIN, Status::False, NOT_READY, cause);
    }

    pub fn has_left(&self) -> bool {
        conditions::status(&self.status.conditions, JOINED) == Some(Status::False)
    }

    pub fn mirror(&mut self, reported: &MemberStatus, with_networking: bool) {
        // An InternalMemberCluster that was made again says nothing yet, and that must not make the member ineligible.
        if !reported.agent_status.is_empty() {
            self.status.agent_status = reported.agent_status.clone();
            for condition in self.status.agent_status.iter_mut().flat_map(|agent| &mut agent.conditions) {
                condition.observed_generation = self.stamp.generation;
            }
        }
        self.status.resource_usage = reported.resource_usage.clone();
        self.status.properties = reported.properties.clone();
        self.status.namespaces = reported.namespaces.clone();

        match AgentStatus::all_joined(&self.status.agent_status, with_networking) {
            Status::True => self.set(JOINED, Status::True, HAS_JOINED, "The member has joined"),
            Status::False => {
                self.set(JOINED, Status::False, HAS_LEFT, "The member has left");
                self.refuse("The member has left");
            }
            Status::Unknown => self.set(JOINED, Status::Unknown, UNKNOWN, "The member's agents have not all reported"),
        }
        self.status.conditions.retain(|own| {
            let is_the_providers =
                [PROVIDER_STARTED, PROPERTIES_COLLECTED, NAMESPACES_COLLECTED].contains(&own.type_.as_str());
            !is_the_providers || conditions::find(&reported.conditions, &own.type_).is_some()
        });
        for condition in reported.conditions.iter().filter(|it| ![JOINED, READY_TO_JOIN].contains(&it.type_.as_str())) {
            self.set(&condition.type_, Status::of(condition), &condition.reason, &condition.message);
        }
    }

    /// Replaces the warnings in the message of `Joined`.
    pub fn warn(&mut self, warnings: &[String]) {
        if let Some(joined) = self.status.conditions.iter_mut().find(|condition| condition.type_ == JOINED) {
            joined.message = messages::with_warnings(messages::without_warnings(&joined.message), warnings);
        }
    }
}

/// Writes the status if it differs, and then tells of the conditions that are new or have changed their status.
pub fn publish(member: &MemberCluster, Draft { status, .. }: Draft) -> Result<()> {
    if stage::say_the_same(&status, &member.status) {
        return Ok(());
    }
    let updated = MemberCluster { status, ..member.clone() };
    members().replace_status(&updated).send()?;
    for condition in &updated.status.conditions {
        let is_known = conditions::status(&member.status.conditions, &condition.type_) == Some(Status::of(condition));
        if is_known || ![READY_TO_JOIN, JOINED].contains(&condition.type_.as_str()) {
            continue;
        }
        match condition.reason.as_str() {
            NOT_READY if conditions::status(&updated.status.conditions, JOINED) == Some(Status::False) => {}
            NOT_READY | UNKNOWN => members().warning(&member.metadata, &condition.reason, &condition.message),
            _ => members().normal(&member.metadata, &condition.reason, &condition.message),
        }
        match condition.reason.as_str() {
            HAS_JOINED => JOINS.measure(&["success"], 1.0),
            HAS_LEFT => LEAVES.measure(&["success"], 1.0),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(condition: Option<&str>) -> MemberStatus {
        let mut status = MemberStatus::default();
        let mut agent = AgentStatus { r#type: "MemberAgent".into(), ..Default::default() };
        Stamp::at(0, 1).set(&mut agent.conditions, JOINED, Status::True, "Reported", "");
        status.agent_status.push(agent);
        if let Some(name) = condition {
            Stamp::at(0, 1).set(&mut status.conditions, name, Status::False, "Reported", "");
        }
        status
    }

    #[test]
    fn mirrored_conditions_carry_the_members_generation_and_go_when_it_drops_them() {
        let mut draft = Draft::new(&MemberStatus::default(), Stamp::at(1, 7));
        draft.mirror(&report(Some(NAMESPACES_COLLECTED)), false);
        assert_eq!(draft.status.agent_status[0].conditions[0].observed_generation, Some(7));
        assert_eq!(
            conditions::find(&draft.status.conditions, NAMESPACES_COLLECTED).unwrap().observed_generation,
            Some(7)
        );
        draft.mirror(&report(None), false);
        assert_eq!(conditions::find(&draft.status.conditions, NAMESPACES_COLLECTED), None);
    }

    #[test]
    fn a_member_cannot_overwrite_the_hubs_own_conditions() {
        let mut draft = Draft::new(&MemberStatus::default(), Stamp::at(1, 1));
        draft.mirror(&report(Some(JOINED)), false);
        assert!(!draft.has_left());
    }
}
