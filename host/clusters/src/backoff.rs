use std::time::Duration;

/// Waits that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after this many failures in a row.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }

    /// Sleeps for a little less than [`Self::after`], so that loops which failed together drift apart.
    pub async fn wait(self, failures: u32) {
        tokio::time::sleep(self.after(failures).mul_f64(1.0 - fastrand::f64() / 4.0)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_and_never_overflow() {
        let backoff = Backoff { first: Duration::from_millis(5), longest: Duration::from_secs(1) };
        let waits = [1, 2, 3, 8, 9, u32::MAX].map(|failures| backoff.after(failures).as_millis());
        assert_eq!(waits, [5, 10, 20, 640, 1000, 1000]);
    }
}
