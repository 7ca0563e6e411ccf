//! What the log filter knows of each Module: the level that it asks for, and how much has been said of it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tracing::Level;
use wasmfleet_clusters::shrink;

use crate::api::LogLevel;
use crate::util::rate::Rate;

/// The engine sets them, and the process's log filter reads them.
#[derive(Clone, Default)]
pub struct LogLevels {
    levels: Arc<RwLock<HashMap<String, Level>>>,
    warning_limits: Arc<Mutex<HashMap<String, Rate>>>,
}

impl LogLevels {
    pub(crate) fn set(&self, module: &str, level: Option<LogLevel>) {
        let level = level.map(|level| match level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        });
        match level {
            Some(level) => self.levels.write().insert(module.into(), level),
            None => self.levels.write().remove(module),
        };
    }

    pub fn of(&self, module: &str) -> Option<Level> {
        self.levels.read().get(module).copied()
    }

    /// Whether the host may log one more warning or error about the module. A guest can fail as fast as it likes.
    pub fn admit_warning(&self, module: &str) -> bool {
        self.warning_limits.lock().entry(module.into()).or_insert_with(Rate::of_log_lines).admit(Instant::now())
    }

    /// Forgets unused limits. This is not done when a Module stops, since a review may still end and warn after that.
    pub(crate) fn expire(&self, now: Instant) {
        let mut warning_limits = self.warning_limits.lock();
        warning_limits.retain(|_, rate| !rate.is_full(now));
        shrink(&mut warning_limits);
    }

    pub fn most_verbose(&self) -> Option<Level> {
        self.levels.read().values().max().copied()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_module_is_remembered_only_until_its_allowance_is_whole_again() {
        let levels = LogLevels::default();
        let start = Instant::now();
        while levels.admit_warning("noisy") {}
        levels.expire(start);
        assert_eq!(levels.warning_limits.lock().len(), 1);
        levels.expire(Instant::now() + Duration::from_secs(11));
        assert_eq!(levels.warning_limits.lock().len(), 0);
    }
}
