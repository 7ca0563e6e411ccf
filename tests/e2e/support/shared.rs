//! A fixture that tests share while they need it. An idle control plane takes about a twentieth of a core, so keeping
//! them all to the end would cost the later tests a third of a small machine.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

/// Long enough for the next test of the same suite to come.
const LINGER: Duration = Duration::from_secs(45);

thread_local! {
    /// Each test has a thread of its own, so it uses these until it ends.
    static IN_USE: RefCell<Vec<Arc<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

pub fn hold_until_the_test_ends(value: Arc<dyn Any>) {
    IN_USE.with_borrow_mut(|in_use| in_use.push(value));
}

pub struct Shared<T>(Mutex<Option<Arc<T>>>);

impl<T: Send + Sync> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::const_new(None))
    }

    /// Starts the fixture unless it is running. It runs at least until the calling test ends.
    pub async fn get(&'static self, start: impl AsyncFnOnce() -> T) -> Arc<T> {
        let mut running = self.0.lock().await;
        if running.is_none() {
            *running = Some(Arc::new(start().await));
            std::thread::spawn(|| self.stop_when_unused());
        }
        let fixture = running.clone().unwrap();
        hold_until_the_test_ends(fixture.clone());
        fixture
    }

    fn stop_when_unused(&self) {
        let mut last_used = Instant::now();
        loop {
            std::thread::sleep(Duration::from_secs(1));
            let mut running = self.0.blocking_lock();
            if running.as_ref().is_some_and(|fixture| Arc::strong_count(fixture) > 1) {
                last_used = Instant::now();
            } else if last_used.elapsed() > LINGER {
                *running = None;
                return;
            }
        }
    }
}
