//! Summing up what the members' Works say, for a condition of their MultiClusterService.

use fleet_rules::messages;
use wasmfleet_sdk::MetaExt;
use wasmfleet_sdk::conditions::{self, Status};

use crate::mcs::Members;
use crate::work::{REMOVED, Work};

#[derive(Default)]
pub struct Outcomes {
    failures: Vec<String>,
    pending: Vec<String>,
}

impl Outcomes {
    /// Counts the Work's condition of this type. If the Work was read with its generation, an older one is pending.
    pub fn add(&mut self, work: &Work, name: &str) {
        let cluster = work.cluster().unwrap_or_default();
        let condition = conditions::find(&work.status.conditions, name).filter(|condition| {
            condition.observed_generation.is_none() || condition.observed_generation >= work.metadata.generation
        });
        match condition {
            _ if work.metadata.is_deleting() => {
                let refusal = conditions::find(&work.status.conditions, REMOVED);
                self.failures.extend(refusal.map(|refusal| format!("On {cluster}: {}", refusal.message)));
            }
            Some(condition) if Status::of(condition) == Status::True => {}
            Some(condition) => self.failures.push(format!("On {cluster}: {}", condition.message)),
            None => self.add_missing(),
        }
    }

    /// The message names no member, or each one's report would cost a write.
    pub fn add_missing(&mut self) {
        self.pending.push("Not every member has reported yet".into());
    }

    /// Nothing is known about a member that is not ready, whatever its Works last said.
    pub fn add_unready(&mut self, members: &Members) {
        let existing = members.values().flatten().filter(|member| !member.metadata.is_deleting());
        let unready: Vec<_> = existing.filter(|member| !member.is_ready()).map(|member| member.name()).collect();
        if !unready.is_empty() {
            self.pending.insert(0, format!("These clusters are not ready: {}", messages::some(unready)));
        }
    }

    /// Returns the status and message to report, or None if nothing has failed or is pending.
    pub fn problem(&self) -> Option<(Status, String)> {
        match (&self.failures[..], self.pending.first()) {
            ([], None) => None,
            ([], Some(pending)) => Some((Status::Unknown, pending.clone())),
            ([failure], _) => Some((Status::False, failure.clone())),
            ([first, more @ ..], _) => Some((Status::False, format!("{first} (and {} more)", more.len()))),
        }
    }
}
