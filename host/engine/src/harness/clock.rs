//! A clock that a test moves.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::util::clock::Clock;

/// Timers advance only through [`Self::skip`]. The time of day also advances by itself, as the API server's does.
pub(super) struct ManualClock {
    start: Instant,
    skipped: Mutex<Duration>,
}

impl ManualClock {
    pub fn new() -> Self {
        Self { start: Instant::now(), skipped: Mutex::default() }
    }

    /// Rounds up to a millisecond, which is what a guest's clock counts in.
    pub fn skip(&self, time: Duration) {
        *self.skipped.lock() += Duration::from_millis(time.as_micros().div_ceil(1000) as u64);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        self.start + *self.skipped.lock()
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now() + *self.skipped.lock()
    }
}
