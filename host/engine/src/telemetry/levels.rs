//! The log levels that Modules ask for.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tracing::Level;

use crate::api::LogLevel;

/// The engine sets them, and the process's log filter reads them.
#[derive(Clone, Default)]
pub struct LogLevels(Arc<RwLock<HashMap<String, Level>>>);

impl LogLevels {
    pub(crate) fn set(&self, module: &str, level: Option<LogLevel>) {
        let level = level.map(|level| match level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        });
        match level {
            Some(level) => self.0.write().insert(module.into(), level),
            None => self.0.write().remove(module),
        };
    }

    pub fn of(&self, module: &str) -> Option<Level> {
        self.0.read().get(module).copied()
    }

    pub fn most_verbose(&self) -> Option<Level> {
        self.0.read().values().max().copied()
    }
}
