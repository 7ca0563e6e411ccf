//! Interrupts a host after each write that it has not made before.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use super::proxy::Seen;
use super::steady::steady;

/// One for all the proxies of a host, whose writes then pass one at a time.
#[derive(Default)]
pub struct Tripwire {
    /// Whether a host that has tripped may write no more, until it is [`Self::replaced`].
    is_fatal: bool,
    has_tripped: AtomicBool,
    /// Each start repeats the heartbeats, so tripping over those again would leave no room for anything else.
    known: tokio::sync::Mutex<HashSet<String>>,
    interrupted: Mutex<Vec<String>>,
}

impl Tripwire {
    pub fn new(is_fatal: bool) -> Self {
        Self { is_fatal, ..Self::default() }
    }

    /// The answer, or None if the host is to hear nothing.
    pub async fn pass<B, E>(
        &self,
        write: &Seen,
        send: impl Future<Output = Result<http::Response<B>, E>>,
    ) -> Result<Option<http::Response<B>>, E> {
        let mut known = self.known.lock().await;
        if self.has_tripped() {
            return Ok(None);
        }
        let (answer, body) = (send.await?, serde_json::from_slice::<Value>(&write.body).unwrap_or_default());
        if !answer.status().is_success() || !known.insert(format!("{} {} {}", write.method, write.path, steady(&body)))
        {
            return Ok(Some(answer));
        }
        self.interrupted.lock().push(format!("{} {}", write.method, write.resource()));
        self.has_tripped.store(self.is_fatal, Ordering::SeqCst);
        Ok(None)
    }

    pub fn has_tripped(&self) -> bool {
        self.has_tripped.load(Ordering::SeqCst)
    }

    pub fn replaced(&self) {
        self.has_tripped.store(false, Ordering::SeqCst);
    }

    /// How many writes have been interrupted since the last call, and which, as `METHOD resource/subresource`.
    pub async fn take_interrupted(&self) -> (usize, BTreeSet<String>) {
        self.known.lock().await.clear();
        let interrupted = std::mem::take(&mut *self.interrupted.lock());
        (interrupted.len(), interrupted.into_iter().collect())
    }
}
