//! What follows when a watch ends: what its cache is told, whether it lists again, and how long it waits.

use std::time::Duration;

use crate::cache::WatchEvent;
use crate::{Backoff, Error};

pub(super) const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(15) };
/// A watch that ends sooner than this counts towards the backoff, however cleanly it ended.
const SHORT_LIVED: Duration = Duration::from_secs(1);

/// Why a cache had to be listed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relist {
    /// The server no longer has the events, which is routine.
    Expired,
    WentBack,
    MissedChange,
}

impl Relist {
    pub const ALL: [Self; 3] = [Self::Expired, Self::WentBack, Self::MissedChange];

    /// A fixed word for metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::WentBack => "went_back",
            Self::MissedChange => "missed_change",
        }
    }
}

/// Why a run of watches, each renewed on time, has ended.
pub(super) enum End {
    /// It is likely to resume at once, so the cache serves on for a while.
    Interrupted(Error),
    Failed(Error),
    Expired,
    /// The cache is known to be wrong.
    Stale(Relist, String),
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        let Error::Api(refusal) = &error else { return Self::Failed(error) };
        match refusal.code {
            410 => Self::Expired,
            // A server answers so while it fills its own cache of the kind, as after any update of a CRD.
            429 => Self::Interrupted(error),
            _ if refusal.details.as_ref().is_some_and(|details| details.contains("ResourceVersionTooLarge")) => {
                Self::Stale(Relist::WentBack, refusal.message.clone())
            }
            _ => Self::Failed(error),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Restart {
    pub event: WatchEvent,
    /// None means that it resumes from where it was.
    pub relist: Option<Relist>,
    /// The failures in a row, with this one, which set the backoff.
    pub failures: u32,
    /// How long the server has asked to be left alone.
    pub min_wait: Duration,
}

impl Restart {
    /// `synced_for` is how long the run lasted, if its cache was current when it ended.
    pub fn after(end: End, synced_for: Option<Duration>, earlier_failures: u32) -> Self {
        let has_worked = synced_for.is_some_and(|lasted| lasted > SHORT_LIVED);
        let min_wait = if let End::Interrupted(cause) = &end { retry_after(cause) } else { Duration::ZERO };
        let (event, relist) = match end {
            End::Interrupted(cause) => (WatchEvent::Interrupted(cause), None),
            // One dropped connection is opened again at once. Only a watch that stays shut makes reads fail.
            End::Failed(cause @ Error::Unreachable(_)) if has_worked => (WatchEvent::Interrupted(cause), None),
            End::Failed(cause) => (WatchEvent::Failed(cause), None),
            End::Expired => (WatchEvent::Expired, Some(Relist::Expired)),
            End::Stale(reason, cause) => (WatchEvent::FoundStale(cause), Some(reason)),
        };
        Self { event, relist, failures: if has_worked { 0 } else { earlier_failures + 1 }, min_wait }
    }
}

/// The wait that a 429 asks for, and otherwise none.
fn retry_after(error: &Error) -> Duration {
    let Error::Api(refusal @ crate::ApiError { code: 429, .. }) = error else { return Duration::ZERO };
    let details = refusal.details.as_deref().and_then(|text| serde_json::from_str::<serde_json::Value>(text).ok());
    let seconds = details.and_then(|details| details["retryAfterSeconds"].as_u64()).unwrap_or(1);
    Duration::from_secs(seconds).min(BACKOFF.longest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ApiError;

    const WORKED: Option<Duration> = Some(Duration::from_secs(60));

    fn answer(code: u16, details: &str) -> Error {
        Error::Api(ApiError { code, reason: String::new(), message: "no".into(), details: Some(details.into()) })
    }

    #[test]
    fn one_dropped_connection_resumes_at_once_and_one_that_keeps_dropping_breaks_the_cache_and_backs_off() {
        let cut = || Error::Unreachable("cut".into());
        let restart = |synced_for| {
            let Restart { event, relist, failures, .. } = Restart::after(cut().into(), synced_for, 3);
            (event, relist, failures)
        };
        assert_eq!(restart(WORKED), (WatchEvent::Interrupted(cut()), None, 0));
        assert_eq!(restart(Some(SHORT_LIVED)), (WatchEvent::Failed(cut()), None, 4));
        assert_eq!(restart(None), (WatchEvent::Failed(cut()), None, 4));
    }

    #[test]
    fn only_a_history_that_has_expired_or_gone_back_is_listed_again_and_a_refusal_breaks_even_a_working_watch() {
        let restart = |code, details| Restart::after(answer(code, details).into(), WORKED, 0);
        assert_eq!(restart(410, "").relist, Some(Relist::Expired));
        assert_eq!(restart(504, "ResourceVersionTooLarge").relist, Some(Relist::WentBack));
        for code in [403, 404, 500] {
            assert_eq!(
                (restart(code, "").event, restart(code, "").relist),
                (WatchEvent::Failed(answer(code, "")), None)
            );
        }
    }

    #[test]
    fn a_watch_that_keeps_being_refused_is_tried_ever_more_slowly() {
        let mut failures = 0;
        for expected in 1..=7 {
            failures = Restart::after(answer(403, "").into(), None, failures).failures;
            assert_eq!(failures, expected);
        }
        assert!(BACKOFF.after(failures) >= 64 * BACKOFF.first);
    }

    #[test]
    fn a_server_that_is_busy_is_left_alone_for_as_long_as_it_asks_within_reason() {
        let wait = |details| Restart::after(answer(429, details).into(), WORKED, 0).min_wait.as_secs();
        assert_eq!([r#"{"retryAfterSeconds": 7}"#, r#"{"retryAfterSeconds": 9999}"#, ""].map(wait), [7, 15, 1]);
        assert!(matches!(Restart::after(answer(429, "").into(), WORKED, 0).event, WatchEvent::Interrupted(_)));
    }
}
