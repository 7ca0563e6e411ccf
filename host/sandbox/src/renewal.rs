//! Replaces the pool of instances after a burst.
//!
//! Each slot that was ever used keeps some memory resident, and wasmtime can only free a pool as a whole. So every
//! loaded component is copied to a new pool, and the old one goes with the last call that runs in it. The copies that
//! were made for calls which found the pool full go too.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wasmtime::Result;
use wasmtime::component::Component;

use crate::Machine;
use crate::epoch::Ticker;
use crate::linked::{Engines, Loaded};
use crate::native::code_cache;

/// A burst is over when so many periods in a row have had far fewer calls at once.
const QUIET_PERIODS: usize = 3;
/// A rise by fewer calls than this is no burst.
const MIN_BURST: usize = 4;

/// A component as it is loaded in the newest pool.
pub(crate) type Current = Mutex<Arc<Loaded>>;

/// The most calls that were under way at once: in this pool's life, and in each of the latest periods.
#[derive(Default)]
struct Demand {
    highest: usize,
    latest: [usize; QUIET_PERIODS],
}

impl Demand {
    fn end_period(&mut self, peak: usize) {
        self.highest = self.highest.max(peak);
        self.latest.rotate_right(1);
        self.latest[0] = peak;
    }

    fn has_fallen(&self) -> bool {
        self.latest.iter().all(|peak| 2 * peak + MIN_BURST <= self.highest)
    }
}

pub(crate) struct Renewal {
    machine: Machine,
    ticker: Arc<Ticker>,
    engines: Mutex<Arc<Engines>>,
    components: Mutex<Vec<Weak<Current>>>,
    demand: Mutex<Demand>,
}

impl Renewal {
    pub fn new(machine: Machine, ticker: Arc<Ticker>) -> Result<Self> {
        let engines = Arc::new(Engines::new(&machine)?);
        ticker.add(&engines.all());
        Ok(Self {
            machine,
            ticker,
            engines: Mutex::new(engines),
            components: Mutex::default(),
            demand: Mutex::default(),
        })
    }

    pub fn engines(&self) -> Arc<Engines> {
        self.engines.lock().clone()
    }

    /// From now on the component moves along to each new pool.
    pub fn keep(&self, component: &Component, engines: Arc<Engines>) -> Result<Arc<Current>> {
        let current = Arc::new(Mutex::new(Arc::new(Loaded::new(component, engines)?)));
        let mut components = self.components.lock();
        components.retain(|component| component.strong_count() > 0);
        components.push(Arc::downgrade(&current));
        Ok(current)
    }

    pub fn end_period(&self) -> Result<()> {
        let mut demand = self.demand.lock();
        let engines = self.engines();
        let Some(pool) = &engines.pool else { return Ok(()) };
        demand.end_period(pool.take_peak());
        if demand.has_fallen() && pool.is_worth_replacing(demand.highest) {
            *demand = Demand::default();
            let new = Engines::new(&self.machine)?;
            wasmtime::ensure!(new.pool.is_some(), "there is no room for a second pool");
            self.ticker.add(&new.all());
            *self.engines.lock() = Arc::new(new);
            tracing::debug!("the pool of instances is replaced after a burst");
        }
        // This runs in every period, since a component that was loading during a replacement has ended up in the old
        // pool.
        self.move_components()
    }

    fn move_components(&self) -> Result<()> {
        let engines = self.engines();
        let components = self.components.lock().clone();
        for current in components.iter().filter_map(Weak::upgrade) {
            let old = current.lock().clone();
            if !Arc::ptr_eq(&old.engines, &engines) {
                let copy = code_cache::copy(old.usual.code.component(), &engines.all())?;
                let moved = Arc::new(Loaded::new(&copy, engines.clone())?);
                *current.lock() = moved;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first period after which the pool would be replaced.
    fn replaced_after(peaks: &[usize]) -> Option<usize> {
        let mut demand = Demand::default();
        peaks.iter().position(|peak| {
            demand.end_period(*peak);
            demand.has_fallen()
        })
    }

    #[test]
    fn the_pool_is_replaced_three_periods_after_a_burst_even_if_some_calls_go_on() {
        assert_eq!(replaced_after(&[80, 0, 0, 0, 0]), Some(3));
        assert_eq!(replaced_after(&[2, 80, 16, 3, 16, 16]), Some(4));
    }

    #[test]
    fn a_steady_load_a_small_rise_and_frequent_bursts_keep_their_pool() {
        assert_eq!(replaced_after(&[80, 60, 70, 50, 60, 50]), None);
        assert_eq!(replaced_after(&[3, 0, 0, 0, 0]), None);
        assert_eq!(replaced_after(&[80, 0, 0, 80, 0, 0, 80]), None);
    }
}
