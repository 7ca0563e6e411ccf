//! Logs, Events, metrics and traces, with the bounds that keep a guest from flooding them.

mod events;
mod guest_metrics;
mod guest_series;
mod levels;
mod log;
mod metrics;
mod pass_metrics;
mod rate;
mod scraped;
mod spans;
mod text;

pub(crate) use events::{Event, EventLimits, Events};
pub(crate) use guest_metrics::{GuestMetrics, Metric, MetricFamilies};
pub use levels::LogLevels;
pub(crate) use log::LogLimit;
pub(crate) use metrics::Metrics;
pub(crate) use pass_metrics::{MetricsAlias, PassMeter};
pub(crate) use spans::Spans;
pub use spans::Tracing;
pub(crate) use text::{is_plain, message, shorten};
pub use text::{one_line, printable};
