//! Logs, Events, metrics and traces, with the bounds that keep a guest from flooding them.

mod events;
mod guest_metrics;
mod levels;
mod log;
mod metrics;
mod pass_metrics;
mod rate;
mod scraped;
mod spans;

pub(crate) use events::{Event, EventLimits, Events};
pub(crate) use guest_metrics::{GuestMetrics, Metric, MetricFamilies};
pub use levels::LogLevels;
pub(crate) use log::LogLimit;
pub(crate) use metrics::Metrics;
pub(crate) use pass_metrics::{MetricsAlias, PassMeter};
pub(crate) use spans::Spans;
pub use spans::Tracing;

const LONGEST_MESSAGE: usize = 2048;

/// As much of a guest's text as goes into a log line, a condition or an Event.
pub(crate) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_MESSAGE)]
}
