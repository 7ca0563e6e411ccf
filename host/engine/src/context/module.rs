//! What a Module has for as long as it exists, whichever revision serves.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wasmfleet_clusters::WatchQuota;

use super::HostContext;
use super::history::History;
use super::interceptor::{Direct, Interceptor};
use super::key_states::KeyStates;
use crate::queue::WorkQueue;
use crate::telemetry::{EventLimits, LogLimit};
use crate::util::clock::{Clock, SystemClock};

pub(crate) struct ModuleContext {
    pub name: String,
    pub host: Arc<HostContext>,
    pub clock: Arc<dyn Clock>,
    pub interceptor: Arc<dyn Interceptor>,
    pub queue: Arc<WorkQueue>,
    pub key_states: Mutex<KeyStates>,
    pub history: History,
    pub watch_quota: WatchQuota,
    /// Bounds how many of its reconciles compete for the CPU, so that every Module gets an equal share.
    pub reconcile_threads: Semaphore,
    /// The same for its reviews, which a busy controller must not delay.
    pub review_threads: Semaphore,
    pub log_limit: LogLimit,
    pub event_limits: EventLimits,
}

impl ModuleContext {
    pub fn new(name: &str, host: Arc<HostContext>, threads: usize) -> Arc<Self> {
        Self::with(name, host, threads, Arc::new(SystemClock), Arc::new(Direct))
    }

    pub fn with(
        name: &str,
        host: Arc<HostContext>,
        threads: usize,
        clock: Arc<dyn Clock>,
        interceptor: Arc<dyn Interceptor>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            host,
            queue: Arc::new(WorkQueue::new(clock.clone())),
            clock,
            interceptor,
            key_states: Mutex::default(),
            history: History::default(),
            watch_quota: WatchQuota::default(),
            reconcile_threads: Semaphore::new(threads),
            review_threads: Semaphore::new(threads),
            log_limit: LogLimit::default(),
            event_limits: EventLimits::default(),
        })
    }
}
