//! Whether the server answers at all: the check, and what waits for its verdict.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::Response;

use super::{Connection, MAX_PROBE_ANSWER_BYTES, Request, is_out_of_open_files};
use crate::{Backoff, Error, Result};

/// A request that takes this long starts a check of whether the server answers at all.
const SLOW: Duration = Duration::from_secs(1);
const MAX_CHECK_TIME: Duration = Duration::from_secs(5);
const CHECK_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(3) };

impl Connection {
    pub(super) async fn ask(&self, path: String, timeout: Duration) -> Result<Response<Bytes>> {
        let answer = self.exchange(&Request::get(path, timeout), MAX_PROBE_ANSWER_BYTES).await;
        if answer.is_err() {
            *self.session.lock() = None;
            return answer;
        }
        let was_down = self.down.send_replace(None).is_some();
        let was_stalled = self.stalled.send_replace(false);
        if was_down {
            tracing::info!(cluster = self.name, "the cluster answers again");
        }
        if was_down || was_stalled {
            self.recovered.fire();
        }
        answer
    }

    pub fn is_down(&self) -> bool {
        self.down.borrow().is_some()
    }

    pub fn outage(&self) -> Option<Error> {
        self.down.borrow().clone()
    }

    pub fn is_stalled(&self) -> bool {
        *self.stalled.borrow()
    }

    pub async fn stalled(&self) {
        let _never_closed = self.stalled.subscribe().wait_for(|stalled| *stalled).await.is_ok();
    }

    /// Runs `work`, but fails as soon as the server is known to be down.
    pub async fn unless_down<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut down = self.down.subscribe();
        let cause = async { down.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()) };
        tokio::select! {
            biased;
            Some(cause) = cause => Err(cause),
            result = work => result,
        }
    }

    /// Returns once the server, if it is down, answers again.
    pub async fn up(&self) {
        let _never_closed = self.down.subscribe().wait_for(Option::is_none).await.is_ok();
    }

    /// One slow or failed request proves nothing about the server, so it only starts a check.
    pub(super) async fn watched<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = when_slow(work, || self.start_check()).await;
        if matches!(result, Err(Error::Unreachable(_) | Error::BadConnection(_))) {
            self.start_check();
        }
        result
    }

    fn start_check(self: &Arc<Self>) {
        if !self.checking.swap(true, Ordering::AcqRel) {
            tokio::spawn(check_until_up(Arc::downgrade(self)));
        }
    }
}

async fn when_slow<T>(work: impl Future<Output = T>, notice: impl FnOnce()) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(SLOW, &mut work).await {
        return result;
    }
    notice();
    work.await
}

async fn check_until_up(connection: Weak<Connection>) {
    for failures in 1.. {
        let Some(connection) = connection.upgrade() else { return };
        let check = connection.ask("/version".into(), connection.settings.request_timeout.min(MAX_CHECK_TIME));
        match when_slow(check, || connection.stalled.send_modify(|stalled| *stalled = true)).await {
            Ok(_) => return connection.checking.store(false, Ordering::Release),
            // The first try may have met a dead pooled connection. The second dials afresh.
            Err(_) if failures == 1 => continue,
            Err(cause) => {
                // A new cause is logged too: a server that was restarting may come back with an untrusted certificate.
                if connection.down.send_replace(Some(cause.clone())).as_ref() != Some(&cause) {
                    if is_out_of_open_files(&cause) {
                        tracing::error!(cluster = connection.name, %cause, "out of open files");
                    } else {
                        tracing::warn!(cluster = connection.name, %cause, "the cluster is down");
                    }
                }
            }
        }
        drop(connection);
        CHECK_BACKOFF.wait(failures).await;
    }
}
