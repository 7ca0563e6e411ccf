//! Which of several hosts that select one Module runs it. A pure state machine over the Module's status.
//!
//! The first writes its name there. Another asks from time to time whether that one is still there, and takes the Module
//! if it gets no answer. So a host that has no rival writes nothing for this.

use std::time::{Duration, Instant};

use crate::api::{Rival, Status};

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Run,
    /// Write this host's name, and then run.
    Take,
    Ask,
    Wait,
}

#[derive(Default)]
pub(super) struct Claim {
    /// The rival's entry, and since when it has stood so.
    seen: Option<(Rival, Instant)>,
}

impl Claim {
    pub fn step(&mut self, status: &Status, own_name: &str, now: Instant) -> Step {
        if self.seen.as_ref().map(|(rival, _)| rival) != status.rival.as_ref() {
            self.seen = status.rival.clone().map(|rival| (rival, now));
        }
        let Some(holder) = status.host.as_ref().filter(|holder| !holder.name.is_empty()) else { return Step::Take };
        match &self.seen {
            _ if holder.name == own_name => Step::Run,
            None => Step::Ask,
            Some((_, since)) if now - *since < Duration::from_secs(holder.answers_within_seconds) => Step::Wait,
            Some((rival, _)) if rival.answered => Step::Ask,
            Some(_) => Step::Take,
        }
    }

    /// For the holder's status. A rival that has stopped asking is dropped, as is the holder's own question from
    /// before it took the Module.
    pub fn answer(&self, own_name: &str, patience: Duration, now: Instant) -> Option<Rival> {
        let asking = self.seen.as_ref().filter(|(rival, since)| rival.name != own_name && now - *since < 2 * patience);
        asking.map(|(rival, _)| Rival { answered: true, ..rival.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Identity;

    #[test]
    fn a_module_is_taken_only_from_a_host_that_leaves_a_question_unanswered_for_its_whole_patience() {
        let (start, mut claim, mut status) = (Instant::now(), Claim::default(), Status::default());
        let mut at = |status: &Status, seconds| claim.step(status, "b", start + Duration::from_secs(seconds));
        assert_eq!(at(&status, 0), Step::Take);
        status.host = Some(Identity { name: "a".into(), answers_within_seconds: 10, ..Identity::default() });
        assert_eq!(at(&status, 0), Step::Ask);
        for (answered, asked, after) in [(true, 100, Step::Ask), (false, 200, Step::Take)] {
            status.rival = Some(Rival { name: "b".into(), asked: asked.to_string(), answered });
            assert_eq!([0, 9, 10].map(|later| at(&status, asked + later)), [Step::Wait, Step::Wait, after]);
        }
    }
}
