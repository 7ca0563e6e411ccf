//! The state machine of the election. It is pure: the caller brings the time, and asks the API server.

use std::time::Duration;

use tokio::time::Instant;
use wasmfleet_clusters::Term;

use crate::context::Election;

/// How often a standby looks at the Lease, which bounds how late it hears of a release.
pub(super) const POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum State {
    /// The replica does not hold the Lease, for this reason.
    Standby(String),
    Leading(Term),
    /// A renewal has failed for this reason. It leads on until the term closes, and tries again meanwhile.
    Renewing(Term, String),
}

/// What came of one attempt to take or renew the Lease.
#[derive(Clone)]
pub(super) enum Answer {
    Held,
    HeldBy(String),
    Failed(String),
}

impl State {
    pub fn term(&self) -> Option<Term> {
        match self {
            Self::Standby(_) => None,
            Self::Leading(term) | Self::Renewing(term, _) => Some(*term),
        }
    }

    pub fn obstacle(&self) -> Option<&str> {
        match self {
            Self::Leading(_) => None,
            Self::Standby(cause) | Self::Renewing(_, cause) => Some(cause),
        }
    }

    /// How long the next attempt may take. A leader has to notice when its term closes.
    pub fn timeout(&self, duration: Duration, now: Instant) -> Duration {
        self.term().map_or(duration / 2, |term| term.open_until.saturating_duration_since(now))
    }

    /// A term counts from before the request, since that is the earliest that another replica could count from.
    pub fn after(&self, answer: Answer, duration: Duration, asked_at: Instant, now: Instant) -> Self {
        match (answer, self.term()) {
            (Answer::Held, _) => {
                Self::Leading(Term { open_until: asked_at + duration * 2 / 3, ends: asked_at + duration })
            }
            (Answer::HeldBy(holder), _) => Self::Standby(format!("{holder} holds it")),
            (Answer::Failed(cause), Some(term)) if now < term.open_until => Self::Renewing(term, cause),
            (Answer::Failed(cause), _) => Self::Standby(cause),
        }
    }

    /// The time from the start of one attempt to the start of the next.
    pub fn pause(&self, duration: Duration) -> Duration {
        match self {
            Self::Standby(_) => POLL,
            Self::Leading(_) => Election::period(duration),
            Self::Renewing(..) => RETRY,
        }
    }
}
