//! Loading a revision in the background, and when that is tried again.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::Backoff;

pub(super) const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };

#[derive(Clone, Debug, PartialEq)]
pub(super) struct LoadFailure {
    /// The reason of the `Ready` condition.
    pub reason: &'static str,
    pub message: String,
    /// Whether the same spec could load later.
    pub is_transient: bool,
}

pub(super) fn permanent(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { reason, message: format!("{error:#}"), is_transient: false }
}

pub(super) fn transient(reason: &'static str) -> impl Fn(anyhow::Error) -> LoadFailure {
    move |error| LoadFailure { is_transient: true, ..permanent(reason)(error) }
}

/// How far the wanted revision has come.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum LoadState {
    /// No revision is wanted.
    Idle,
    /// The first attempt is under way.
    Loading,
    Loaded,
    /// The state stays `Failed` while a transient failure is being retried.
    Failed {
        failure: LoadFailure,
        attempts: u32,
    },
}

pub(super) enum LoadEvent {
    /// Another revision is wanted, whatever became of the last.
    Wanted,
    Unwanted,
    Succeeded,
    /// An attempt has failed, or the revision has been rolled back.
    Failed(LoadFailure),
    /// The last good revision is another now, so an attempt that is under way would load the wrong fallback.
    FallbackChanged,
}

/// What happens to the attempt that is under way.
#[derive(Debug, PartialEq)]
enum Next {
    Keep,
    Cancel,
    /// A new attempt replaces it, after the backoff for this many failures.
    Start(u32),
}

impl LoadState {
    fn after(&self, event: LoadEvent) -> (Self, Next) {
        let attempts = if let Self::Failed { attempts, .. } = self { *attempts } else { 0 };
        match (event, self) {
            (LoadEvent::Wanted, _) => (Self::Loading, Next::Start(0)),
            (LoadEvent::Unwanted, _) => (Self::Idle, Next::Cancel),
            (LoadEvent::Succeeded, _) => (Self::Loaded, Next::Cancel),
            (LoadEvent::Failed(failure), _) => {
                let next = if failure.is_transient { Next::Start(attempts + 1) } else { Next::Cancel };
                (Self::Failed { failure, attempts: attempts + 1 }, next)
            }
            (LoadEvent::FallbackChanged, Self::Idle | Self::Loaded) => (self.clone(), Next::Keep),
            (LoadEvent::FallbackChanged, Self::Loading | Self::Failed { .. }) => (self.clone(), Next::Start(attempts)),
        }
    }

    pub fn failure(&self) -> Option<&LoadFailure> {
        if let Self::Failed { failure, .. } = self { Some(failure) } else { None }
    }
}

/// Each attempt is a task of its own, so that a slow status write does not hold it up. Dropping this abandons it.
pub(super) struct LoadTask<T> {
    state: LoadState,
    attempt: Option<AbortOnDropHandle<T>>,
}

impl<T: Send + 'static> LoadTask<T> {
    pub fn idle() -> Self {
        Self { state: LoadState::Idle, attempt: None }
    }

    pub fn state(&self) -> &LoadState {
        &self.state
    }

    /// `attempt` runs only if the event calls for a new one.
    pub fn handle(&mut self, event: LoadEvent, attempt: impl Future<Output = T> + Send + 'static) {
        let (state, next) = self.state.after(event);
        self.state = state;
        match next {
            Next::Keep => {}
            Next::Cancel => self.attempt = None,
            Next::Start(failures) => {
                self.attempt = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    if failures > 0 {
                        BACKOFF.wait(failures).await;
                    }
                    attempt.await
                })));
            }
        }
    }

    /// Waits for an attempt to end, whose result the caller then gives to [`Self::handle`]. A panic is a failure.
    pub async fn ended(&mut self) -> Result<T, LoadFailure> {
        let Some(attempt) = &mut self.attempt else { return std::future::pending().await };
        let ended = attempt.await;
        self.attempt = None;
        ended.map_err(|lost| transient("HostFault")(anyhow::anyhow!("{lost}")))
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::time::Instant;

    use super::*;

    fn failed(is_transient: bool) -> LoadEvent {
        LoadEvent::Failed(LoadFailure { reason: "Planted", message: String::new(), is_transient })
    }

    /// The attempt that ends next, and after how long. None if there is none within an hour.
    async fn next(task: &mut LoadTask<&'static str>) -> Option<(&'static str, Duration)> {
        let began = Instant::now();
        let ended = tokio::time::timeout(Duration::from_secs(3600), task.ended()).await.ok()?;
        Some((ended.unwrap(), began.elapsed()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_transient_failure_is_retried_ever_more_slowly_and_a_permanent_one_never() {
        let mut task = LoadTask::idle();
        for failures in 1..12 {
            task.handle(failed(true), ready("again"));
            let (_, waited) = next(&mut task).await.unwrap();
            let longest = BACKOFF.after(failures);
            assert!(longest * 3 / 4 <= waited && waited <= longest + Duration::from_millis(1), "{waited:?}");
            assert!(task.state().failure().is_some());
        }
        task.handle(failed(false), ready("again"));
        assert_eq!(next(&mut task).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_spec_is_loaded_at_once_in_place_of_an_attempt_that_waits_or_hangs() {
        let mut task = LoadTask::idle();
        task.handle(failed(true), ready("old"));
        task.handle(LoadEvent::Wanted, pending());
        task.handle(LoadEvent::Wanted, ready("new"));
        assert_eq!(*task.state(), LoadState::Loading);
        assert_eq!(next(&mut task).await, Some(("new", Duration::ZERO)));
        assert_eq!(next(&mut task).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_revision_that_is_rolled_back_or_no_longer_wanted_does_not_arrive_afterwards() {
        for event in [failed(false), LoadEvent::Unwanted] {
            let mut task = LoadTask::idle();
            task.handle(LoadEvent::Wanted, ready("late"));
            task.handle(event, ready("again"));
            assert_eq!(next(&mut task).await, None);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_last_good_revision_restarts_only_a_load_that_is_not_done() {
        let mut task = LoadTask::idle();
        task.handle(LoadEvent::Wanted, ready("old fallback"));
        task.handle(LoadEvent::FallbackChanged, ready("new fallback"));
        assert_eq!(next(&mut task).await, Some(("new fallback", Duration::ZERO)));
        task.handle(LoadEvent::Succeeded, ready("again"));
        task.handle(LoadEvent::FallbackChanged, ready("again"));
        assert_eq!((next(&mut task).await, task.state()), (None, &LoadState::Loaded));
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_in_an_attempt_is_a_transient_failure() {
        let mut task = LoadTask::<()>::idle();
        task.handle(LoadEvent::Wanted, async { panic!("planted") });
        assert!(task.ended().await.is_err_and(|failure| failure.is_transient && failure.reason == "HostFault"));
    }
}
