//! The clock that makes running guests yield.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{Engine, EngineWeak};

/// The longest that a guest keeps a thread to itself.
const TICK: Duration = Duration::from_millis(5);

/// Ticks only while a call is under way, so that an idle host sleeps.
pub(crate) struct Ticker {
    calls: Option<Arc<()>>,
    engines: Arc<Mutex<Vec<EngineWeak>>>,
    thread: Thread,
}

pub(crate) struct Ticking {
    _call: Option<Arc<()>>,
}

impl Ticker {
    pub fn start() -> std::io::Result<Self> {
        let calls = Arc::new(());
        let engines = Arc::<Mutex<Vec<EngineWeak>>>::default();
        let watched = Arc::downgrade(&calls);
        let ticked = engines.clone();
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || tick(&ticked, &watched))?;
        Ok(Self { calls: Some(calls), engines, thread: thread.thread().clone() })
    }

    /// Adds engines to tick. Each is ticked for as long as anything else keeps it alive.
    pub fn add(&self, new: &[Engine]) {
        let mut engines = self.engines.lock();
        engines.retain(|engine| engine.upgrade().is_some());
        engines.extend(new.iter().map(Engine::weak));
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

fn tick(engines: &Mutex<Vec<EngineWeak>>, calls: &Weak<()>) {
    loop {
        match calls.strong_count() {
            0 => return,
            1 => thread::park(),
            _ => {
                thread::sleep(TICK);
                for engine in engines.lock().iter().filter_map(EngineWeak::upgrade) {
                    engine.increment_epoch();
                }
            }
        }
    }
}
