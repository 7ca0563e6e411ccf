//! Decides which of several hosts that select one Module runs it. A pure state machine over the Module's status.
//!
//! The first host writes its name in the status. Any other asks from time to time whether the first is still there, and
//! takes the Module if it gets no answer. So a host that shares no Module makes no extra writes.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::{ConflictingHost, Status};

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Run,
    /// Write this host's name, and then run.
    Take,
    Ask,
    Wait,
}

#[derive(Default)]
pub(super) struct OwnershipState {
    /// The other host's entry in the status, and since when that has not changed.
    seen: Option<(ConflictingHost, Instant)>,
}

impl OwnershipState {
    pub fn decide(&mut self, status: &Status, own_name: &str, now: Instant) -> Decision {
        if self.seen.as_ref().map(|(other, _)| other) != status.conflicting_host.as_ref() {
            self.seen = status.conflicting_host.clone().map(|other| (other, now));
        }
        let Some(holder) = status.host.as_ref().filter(|holder| !holder.name.is_empty()) else { return Decision::Take };
        match &self.seen {
            _ if holder.name == own_name => Decision::Run,
            None => Decision::Ask,
            Some((_, since)) if now - *since < Duration::from_secs(holder.answers_within_seconds) => Decision::Wait,
            Some((other, _)) if other.answered => Decision::Ask,
            Some(_) => Decision::Take,
        }
    }

    /// For the holder's status. A host that has stopped asking is dropped, as is the holder's own question from
    /// before it took the Module.
    pub fn answer(&self, own_name: &str, timeout: Duration, now: Instant) -> Option<ConflictingHost> {
        let asking = self.seen.as_ref().filter(|(other, since)| other.name != own_name && now - *since < 2 * timeout);
        asking.map(|(other, _)| ConflictingHost { answered: true, ..other.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Identity;

    #[test]
    fn a_module_is_taken_only_from_a_host_that_leaves_a_question_unanswered_for_its_whole_timeout() {
        let start = Instant::now();
        let mut state = OwnershipState::default();
        let mut status = Status::default();
        let mut at = |status: &Status, seconds| state.decide(status, "b", start + Duration::from_secs(seconds));
        assert_eq!(at(&status, 0), Decision::Take);
        status.host = Some(Identity { name: "a".into(), answers_within_seconds: 10, ..Identity::default() });
        assert_eq!(at(&status, 0), Decision::Ask);
        for (answered, asked, after) in [(true, 100, Decision::Ask), (false, 200, Decision::Take)] {
            status.conflicting_host = Some(ConflictingHost { name: "b".into(), asked: asked.to_string(), answered });
            assert_eq!([0, 9, 10].map(|later| at(&status, asked + later)), [Decision::Wait, Decision::Wait, after]);
        }
    }

    #[test]
    fn the_holder_answers_another_host_until_that_has_stopped_asking() {
        let start = Instant::now();
        let timeout = Duration::from_secs(10);
        let mut state = OwnershipState::default();
        let host = Some(Identity { name: "a".into(), ..Identity::default() });
        let conflicting_host = Some(ConflictingHost { name: "b".into(), ..ConflictingHost::default() });
        assert_eq!(state.decide(&Status { host, conflicting_host, ..Status::default() }, "a", start), Decision::Run);
        assert!(state.answer("a", timeout, start + timeout).is_some_and(|other| other.answered));
        assert_eq!(state.answer("a", timeout, start + 2 * timeout), None);
        assert_eq!(state.answer("b", timeout, start), None);
    }
}
