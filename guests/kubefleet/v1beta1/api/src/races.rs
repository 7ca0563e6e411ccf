//! Several controllers write each placement and binding, so one that loses a race to another has not failed.

use std::time::Duration;

use wasmfleet_sdk::{Next, Request, Result};

/// Tells a stale `resourceVersion` from a name that is taken, which no retry resolves.
const STALE_WORDS: &str = "the object has been modified";
const PAUSE: Duration = Duration::from_millis(20);

/// Runs the key again after a write that was based on an outdated object.
pub fn rerunning<K>(reconcile: impl Fn(Request<K>) -> Result<Next>) -> impl Fn(Request<K>) -> Result<Next> {
    move |request| {
        let memo = request.memo.clone();
        match reconcile(request) {
            Err(error) if error.is_conflict() && error.to_string().contains(STALE_WORDS) => {
                Ok(memo.into_iter().fold(Next::after(PAUSE), Next::with_memo))
            }
            result => result,
        }
    }
}
