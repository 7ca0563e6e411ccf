//! Slows a controller that reads every member's report. One reconcile for each report would be quadratic.

use std::time::Duration;

use serde_json::{Value, json};
use wasmfleet_sdk::{Next, now_precisely};

/// Up to this many members there is no pause.
const UNPACED_MEMBERS: usize = 16;
/// A reconcile mostly waits for the API server, so a busy server gets fewer and larger steps.
const PAUSE_PER_TIME_TAKEN: i64 = 4;
/// A report is to show within five seconds, however busy the server is.
const MAX_PAUSE_FOR_TIME_MS: i64 = 2000;

/// One reconcile, from its start.
#[derive(Default)]
pub struct Pace {
    began_ms: i64,
    ms_per_member: i64,
}

impl Pace {
    pub fn begin(ms_per_member: i64) -> Self {
        Self { began_ms: now_precisely().as_millisecond(), ms_per_member }
    }

    /// The memo for a reconcile that has read this many members, and ends now.
    pub fn memo(&self, members: usize) -> Value {
        let now = now_precisely().as_millisecond();
        json!([now, self.pause_ms(members, now - self.began_ms)])
    }

    /// Returns the reconcile's result if it has to pause. It must then read nothing, so that no report triggers another
    /// before the pause ends.
    pub fn pause(&self, memo: Option<Value>) -> Option<Next> {
        let (ended_ms, pause_ms): (i64, i64) = serde_json::from_value(memo.clone()?).ok()?;
        Some(Next::after(rest(pause_ms, self.began_ms - ended_ms)?).with_memo(memo?))
    }

    fn pause_ms(&self, members: usize, took_ms: i64) -> i64 {
        if members <= UNPACED_MEMBERS {
            return 0;
        }
        (self.ms_per_member * members as i64).max((PAUSE_PER_TIME_TAKEN * took_ms).min(MAX_PAUSE_FOR_TIME_MS))
    }
}

/// A clock that has been set back ends the pause.
fn rest(pause_ms: i64, elapsed_ms: i64) -> Option<Duration> {
    (0..pause_ms).contains(&elapsed_ms).then(|| Duration::from_millis(pause_ms.abs_diff(elapsed_ms)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_placement_on_many_members_pauses_and_longer_after_a_slow_reconcile() {
        let pace = Pace { began_ms: 0, ms_per_member: 2 };
        let pauses = [(16, 900), (100, 10), (100, 300), (100, 60_000), (3000, 60_000)]
            .map(|(members, took)| pace.pause_ms(members, took));
        assert_eq!(pauses, [0, 200, 1200, 2000, 6000]);
        assert_eq!(rest(1000, 300), Some(Duration::from_millis(700)));
        assert_eq!([rest(0, 0), rest(1000, 1000), rest(1000, -1)], [None; 3]);
    }
}
