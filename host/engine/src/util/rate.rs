//! Rate limits.

use tokio::time::Instant;

/// A token bucket.
pub(crate) struct Rate {
    burst: f64,
    per_second: f64,
    tokens: f64,
    filled: Instant,
}

impl Rate {
    pub fn new(burst: u32, per_second: f64) -> Self {
        Self { burst: burst.into(), per_second, tokens: burst.into(), filled: Instant::now() }
    }

    pub fn of_log_lines() -> Self {
        Self::new(1000, 100.0)
    }

    /// Whether it is as good as a new one, so that it need not be kept.
    pub fn is_full(&self, now: Instant) -> bool {
        self.tokens_at(now) >= self.burst
    }

    fn tokens_at(&self, now: Instant) -> f64 {
        self.burst.min(self.tokens + now.saturating_duration_since(self.filled).as_secs_f64() * self.per_second)
    }

    pub fn admit(&mut self, now: Instant) -> bool {
        self.tokens = self.tokens_at(now);
        self.filled = now;
        let admitted = self.tokens >= 1.0;
        if admitted {
            self.tokens -= 1.0;
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_passes_and_then_only_the_rate() {
        let mut rate = Rate::new(5, 2.0);
        let start = Instant::now();
        let mut admitted_at = |seconds| (0..100).filter(|_| rate.admit(start + Duration::from_secs(seconds))).count();
        assert_eq!([0, 1, 1000].map(&mut admitted_at), [5, 2, 5]);
    }
}
