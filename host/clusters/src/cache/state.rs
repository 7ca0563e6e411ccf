//! The state machine of a watch, which decides whether its cache answers. It is pure: the caller brings the time.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

/// How long a cache serves on while its watch is being resumed.
const GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WatchState {
    /// It is being listed, and readers wait for that.
    Filling,
    Synced,
    /// The watch was interrupted. Reads are answered until the deadline, but no deletion rests on them.
    Resuming {
        until: Instant,
        cause: Error,
    },
    /// It has turned out to be wrong, for this reason, and is being listed again.
    Stale(String),
    /// Readers fail at once, until it is current again.
    Broken(Error),
    /// A wider watch or narrower ones have taken its place, for good.
    Replaced,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WatchEvent {
    ListStarted,
    /// A list has ended, or a check has shown that the resumed watch has missed nothing.
    Current,
    /// The watch has ended, and is likely to resume at once.
    Interrupted(Error),
    Failed(Error),
    /// The server no longer has the events to resume from.
    Expired,
    FoundStale(String),
    Replaced,
}

pub(super) fn replaced(subject: impl std::fmt::Display) -> Error {
    Error::NotSynced(format!("the watch of {subject} has just been replaced"))
}

impl WatchState {
    pub fn after(&self, event: WatchEvent, now: Instant) -> Self {
        match (event, self) {
            (WatchEvent::Replaced, _) | (_, Self::Replaced) => Self::Replaced,
            (WatchEvent::Current, _) => Self::Synced,
            (WatchEvent::ListStarted, _) if self.answers(now) => Self::Filling,
            (WatchEvent::ListStarted, _) => self.clone(),
            (WatchEvent::Interrupted(cause), Self::Synced) => Self::Resuming { until: now + GRACE, cause },
            // The deadline stays, or a watch that keeps being interrupted would serve old objects for ever.
            (WatchEvent::Interrupted(cause), Self::Resuming { until, .. }) => Self::Resuming { until: *until, cause },
            (WatchEvent::Interrupted(cause) | WatchEvent::Failed(cause), _) => Self::Broken(cause),
            (WatchEvent::Expired, _) => Self::Filling,
            (WatchEvent::FoundStale(cause), _) => Self::Stale(cause),
        }
    }

    fn answers(&self, now: Instant) -> bool {
        match self {
            Self::Synced => true,
            Self::Resuming { until, .. } => now < *until,
            Self::Filling | Self::Stale(_) | Self::Broken(_) | Self::Replaced => false,
        }
    }

    /// Fails unless the cache of `subject` may answer a read.
    pub fn check(&self, subject: impl std::fmt::Display, now: Instant) -> Result<(), Error> {
        let cause = match self {
            _ if self.answers(now) => return Ok(()),
            Self::Replaced => return Err(replaced(subject)),
            Self::Stale(cause) => format!("the cache of {subject} is out of date: {cause}"),
            Self::Resuming { cause, .. } | Self::Broken(cause) => format!("cannot watch {subject}: {cause}"),
            Self::Filling | Self::Synced => format!("{subject} is not listed yet"),
        };
        Err(Error::NotSynced(cause))
    }

    pub fn is_filling(&self) -> bool {
        matches!(self, Self::Filling | Self::Stale(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut() -> Error {
        Error::Unreachable("cut".into())
    }

    fn after(events: impl IntoIterator<Item = WatchEvent>) -> WatchState {
        events.into_iter().fold(WatchState::Filling, |state, event| state.after(event, Instant::now()))
    }

    #[tokio::test(start_paused = true)]
    async fn an_interrupted_cache_serves_for_one_grace_period_however_often_it_is_interrupted() {
        let mut state = after([WatchEvent::Current]);
        for _ in 0..GRACE.as_secs() {
            state = state.after(WatchEvent::Interrupted(cut()), Instant::now());
            assert_eq!(state.check("it", Instant::now()), Ok(()));
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(state.check("it", Instant::now()), Err(Error::NotSynced("cannot watch it: cut".into())));
        assert!(state.after(WatchEvent::Current, Instant::now()).answers(Instant::now()));
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_but_proof_that_it_is_current_makes_a_cache_answer_again() {
        let others = [
            WatchEvent::ListStarted,
            WatchEvent::Failed(cut()),
            WatchEvent::Expired,
            WatchEvent::FoundStale("behind".into()),
        ];
        for first in &others {
            for second in others.iter().cloned().chain([WatchEvent::Interrupted(cut())]) {
                let state = after([WatchEvent::Current, first.clone(), second]);
                assert!(state.check("it", Instant::now()).is_err(), "{state:?}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn readers_wait_for_a_relist_but_not_for_one_of_a_broken_watch() {
        let relisted = |event| after([WatchEvent::Current, event, WatchEvent::ListStarted]).is_filling();
        let ends = [WatchEvent::Expired, WatchEvent::FoundStale("behind".into()), WatchEvent::Failed(cut())];
        assert_eq!(ends.map(relisted), [true, true, false]);
    }
}
