//! The clock that makes running guests yield.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// The longest that a guest keeps a thread to itself.
const TICK: Duration = Duration::from_millis(5);

/// Ticks only while a call is under way, so that an idle host sleeps.
pub(crate) struct Ticker {
    calls: Option<Arc<()>>,
    thread: Thread,
}

pub(crate) struct Ticking {
    _call: Option<Arc<()>>,
}

impl Ticker {
    pub fn start(engines: Vec<Engine>) -> std::io::Result<Self> {
        let calls = Arc::new(());
        let watched = Arc::downgrade(&calls);
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || tick(&engines, &watched))?;
        Ok(Self { calls: Some(calls), thread: thread.thread().clone() })
    }

    pub fn keep_ticking(&self) -> Ticking {
        let ticking = Ticking { _call: self.calls.clone() };
        self.thread.unpark();
        ticking
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.calls = None;
        self.thread.unpark();
    }
}

fn tick(engines: &[Engine], calls: &Weak<()>) {
    loop {
        match calls.strong_count() {
            0 => return,
            1 => thread::park(),
            _ => {
                thread::sleep(TICK);
                engines.iter().for_each(Engine::increment_epoch);
            }
        }
    }
}
