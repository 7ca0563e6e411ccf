//! Several controllers write each placement and binding, so one that loses a race to another has not failed.

use std::time::Duration;

use serde_json::Value;
use wasmfleet_sdk::{Error, Next, Request, Result};

/// Tells a stale `resourceVersion` from a name that is taken, which no retry resolves.
const STALE_WORDS: &str = "the object has been modified";
const PAUSE: Duration = Duration::from_millis(20);

/// Runs the key again after a write that was based on an outdated object.
pub fn rerunning<K>(reconcile: impl Fn(Request<K>) -> Result<Next>) -> impl Fn(Request<K>) -> Result<Next> {
    move |request| {
        let memo = request.memo.clone();
        reconcile(request).or_else(|error| after(error, memo))
    }
}

fn after(error: Error, memo: Option<Value>) -> Result<Next> {
    if error.is_conflict() && error.to_string().contains(STALE_WORDS) {
        Ok(memo.into_iter().fold(Next::after(PAUSE), Next::with_memo))
    } else {
        Err(error)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wasmfleet_sdk::HostError;
    use wasmfleet_sdk::bindings::wasmfleet::guest::types::ApiError;

    use super::*;

    #[test]
    fn a_stale_write_runs_the_key_again_with_its_memo_and_a_taken_name_fails_it() {
        let after_conflict = |message: &str| {
            let refusal = ApiError { code: 409, reason: String::new(), message: message.into(), details: None };
            after(HostError::Api(refusal).into(), Some(json!(7))).ok()
        };
        let stale =
            "Operation cannot be fulfilled on works \"w\": the object has been modified; please apply your changes";
        assert_eq!(after_conflict(stale), Some(Next::after(PAUSE).with_memo(json!(7))));
        assert_eq!(after_conflict("works \"w\" already exists"), None);
    }
}
