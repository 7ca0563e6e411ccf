//! Interrupts a host after each write that it has not made before.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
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
    ///
    /// In a task of its own, since a write that has been sent lands even if its sender goes, and must then be counted.
    pub async fn pass<B: Send + 'static, E: Send + 'static>(
        self: Arc<Self>,
        write: Seen,
        send: impl Future<Output = Result<http::Response<B>, E>> + Send + 'static,
    ) -> Result<Option<http::Response<B>>, E> {
        tokio::spawn(async move { self.send_and_count(&write, send).await }).await.unwrap()
    }

    async fn send_and_count<B, E>(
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

#[tokio::test]
async fn a_write_that_lands_after_its_sender_has_gone_is_counted_and_trips() {
    let (wire, sent) = (Arc::new(Tripwire::new(true)), Arc::new(tokio::sync::Notify::new()));
    let write = Seen {
        method: http::Method::POST,
        path: "/api/v1/pods".into(),
        query: String::new(),
        headers: Default::default(),
        body: "{}".into(),
        is_for_metadata: false,
    };
    let ((land, landing), sending) = (tokio::sync::oneshot::channel(), sent.clone());
    let send = async move {
        sending.notify_one();
        landing.await.map(http::Response::<()>::new)
    };
    tokio::select! {
        _ = wire.clone().pass(write, send) => unreachable!("there is no answer yet"),
        () = sent.notified() => {}
    }
    land.send(()).expect("the write is still under way");
    assert_eq!(wire.take_interrupted().await, (1, ["POST pods".into()].into()));
    assert!(wire.has_tripped());
}
