//! The time, as the engine reads it.
//!
//! Every `Instant` is tokio's, so a unit test can pause it. Decisions take the time as an argument.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// What a Module's timers, its probation and its guest go by. `wasmfleet test` brings one that it moves itself.
pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Instant;

    fn wall_time(&self) -> SystemTime;

    fn unix_millis(&self) -> u64 {
        self.wall_time().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }
}
