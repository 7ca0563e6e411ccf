//! Keeps a host from writing unless it leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// The last moment at which a write may start.
    pub open_until: Instant,
    /// The first at which another host could hold the Lease.
    pub ends: Instant,
}

/// It closes by the clock alone, so it also stops a process that was frozen and has yet to notice. The default is never closed.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Arc<Mutex<Option<Term>>>>);

impl Fence {
    pub fn closed() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn set(&self, term: Option<Term>) {
        self.0.iter().for_each(|held| *held.lock() = term);
    }

    /// How long a write that starts now may take, which is `wanted` at most.
    pub(crate) fn admit(&self, wanted: Duration) -> Result<Duration> {
        let (Some(held), now) = (&self.0, Instant::now()) else { return Ok(wanted) };
        let term = held.lock().filter(|term| now < term.open_until);
        term.map(|term| wanted.min(term.ends - now))
            .ok_or_else(|| Error::Unreachable("this host is not the leader".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_starts_only_within_the_term_and_gets_no_time_past_its_end() {
        let (fence, now, hour) = (Fence::closed(), Instant::now(), Duration::from_secs(3600));
        assert!(fence.admit(hour).is_err());
        fence.set(Some(Term { open_until: now + hour / 4, ends: now + hour / 2 }));
        assert!(fence.admit(hour).unwrap() <= hour / 2);
        fence.set(Some(Term { open_until: now, ends: now + hour }));
        assert!(fence.admit(hour).is_err());
        assert_eq!(Fence::default().admit(hour), Ok(hour));
    }
}
