//! A guest's lines in the host's log.

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Level;
use wasmfleet_sandbox::abi;

use crate::util::rate::Rate;
use crate::util::text::{one_line, shorten};

const MAX_FIELDS: usize = 32;

/// One module's allowance, and whether it has been told that it ran out.
pub(crate) struct LogLimit(Mutex<(Rate, Option<Instant>)>);

impl Default for LogLimit {
    fn default() -> Self {
        Self(Mutex::new((Rate::of_log_lines(), None)))
    }
}

impl LogLimit {
    pub fn log(&self, level: abi::Level, message: &str, fields: &[(String, String)]) {
        if (level == abi::Level::Debug && !tracing::enabled!(target: "guest", Level::DEBUG)) || !self.admit() {
            return;
        }
        let fields =
            fields.iter().take(MAX_FIELDS).map(|(name, value)| format!(" {}={}", shorten(name), shorten(value)));
        let line: String = std::iter::once(shorten(message).to_owned()).chain(fields).collect();
        // A guest must not be able to start a line of its own, nor to steer a terminal.
        let line = one_line(shorten(&line));
        match level {
            abi::Level::Debug => tracing::debug!(target: "guest", "{line}"),
            abi::Level::Info => tracing::info!(target: "guest", "{line}"),
            abi::Level::Warn => tracing::warn!(target: "guest", "{line}"),
            abi::Level::Error => tracing::error!(target: "guest", "{line}"),
        }
    }

    pub fn admit(&self) -> bool {
        let now = Instant::now();
        let (rate, warned) = &mut *self.0.lock();
        let admitted = rate.admit(now);
        if !admitted && warned.is_none_or(|warned| now.duration_since(warned).as_secs() >= 60) {
            *warned = Some(now);
            tracing::warn!("the module logs too much, so some of its lines are dropped");
        }
        admitted
    }
}
