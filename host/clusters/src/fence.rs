//! Keeps a host from writing unless it leads.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Term {
    /// The last moment at which a write may start.
    pub open_until: Instant,
    /// The first moment at which another host could hold the Lease.
    pub ends: Instant,
}

/// Allows writes only during a term. It closes by the clock alone, so it also stops a process that was frozen and has
/// yet to notice. The default fence is never closed.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Arc<Mutex<Option<Term>>>>);

impl Fence {
    pub fn closed() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn set(&self, term: Option<Term>) {
        if let Some(held) = &self.0 {
            *held.lock() = term;
        }
    }

    /// Fails unless a write may start now.
    pub(crate) fn admit(&self) -> Result<()> {
        let Some(held) = &self.0 else { return Ok(()) };
        match *held.lock() {
            Some(term) if Instant::now() < term.open_until => Ok(()),
            _ => Err(not_leading()),
        }
    }

    /// Runs a write for as long as the term lasts, with its renewals.
    pub(crate) async fn within_term<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(held) = &self.0 else { return write.await };
        let mut write = std::pin::pin!(write);
        loop {
            let term = held.lock().filter(|term| Instant::now() < term.ends).ok_or_else(not_leading)?;
            if let Ok(result) = tokio::time::timeout_at(term.ends, &mut write).await {
                return result;
            }
        }
    }
}

fn not_leading() -> Error {
    Error::Unreachable("this host is not the leader".into())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_write_starts_only_while_the_term_is_open() {
        let fence = Fence::closed();
        let now = Instant::now();
        let hour = Duration::from_secs(3600);
        assert!(fence.admit().is_err());
        fence.set(Some(Term { open_until: now + hour / 4, ends: now + hour / 2 }));
        assert!(fence.admit().is_ok());
        fence.set(Some(Term { open_until: now, ends: now + hour }));
        assert!(fence.admit().is_err());
        assert_eq!(Fence::default().admit(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_outlasts_a_term_that_is_renewed_and_ends_with_one_that_is_not() {
        let fence = Fence::closed();
        let short = Duration::from_millis(500);
        let ending_in = |time| Some(Term { open_until: Instant::now(), ends: Instant::now() + time });
        fence.set(ending_in(short));
        let renewing = async {
            fence.set(ending_in(1000 * short));
            tokio::time::sleep(2 * short).await;
            Ok(())
        };
        assert_eq!(fence.within_term(renewing).await, Ok(()));
        fence.set(ending_in(short));
        assert_eq!(fence.within_term(std::future::pending::<Result<()>>()).await, Err(not_leading()));
    }
}
