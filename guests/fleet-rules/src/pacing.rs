//! Slows a controller that reads every member's report. One reconcile for each report would be quadratic.

use std::time::Duration;

use serde_json::{Value, json};
use wasmfleet_sdk::{Next, now_precisely};

/// Up to this many members there is no pause.
const UNPACED_MEMBERS: u32 = 16;

/// The memo for a reconcile that has read this many members.
pub fn memo(members: usize) -> Value {
    json!([now_precisely().as_millisecond(), members])
}

/// Returns the reconcile's result if it has to pause. It must then read nothing, so that no report triggers another
/// before the pause ends.
pub fn pause(memo: Option<Value>, per_member: Duration) -> Option<Next> {
    let (last, members): (i64, u32) = serde_json::from_value(memo.clone()?).ok()?;
    let rest = rest(members, per_member, now_precisely().as_millisecond() - last)?;
    Some(Next::after(rest).with_memo(memo?))
}

/// A clock that has been set back ends the pause.
fn rest(members: u32, per_member: Duration, elapsed_ms: i64) -> Option<Duration> {
    if members <= UNPACED_MEMBERS {
        return None;
    }
    let elapsed = Duration::from_millis(elapsed_ms.try_into().ok()?);
    (per_member * members).checked_sub(elapsed).filter(|rest| !rest.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_placement_on_many_members_pauses() {
        let rest = |members, elapsed_ms| rest(members, Duration::from_millis(10), elapsed_ms);
        assert_eq!(rest(100, 300), Some(Duration::from_millis(700)));
        assert_eq!([rest(16, 0), rest(100, 1000), rest(100, -1)], [None; 3]);
    }
}
