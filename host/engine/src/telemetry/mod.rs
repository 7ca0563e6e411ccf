//! Logs, Events, metrics and spans, with the bounds that keep a guest from flooding them. It takes plain values.

mod events;
mod guest_metrics;
mod guest_series;
mod levels;
mod log;
mod metrics;
mod reconcile_metrics;
mod scraped;
mod series;
mod spans;

pub(crate) use events::{Event, EventLimits, Events};
pub(crate) use guest_metrics::{GuestMetrics, Metric};
pub use levels::LogLevels;
pub(crate) use log::LogLimit;
pub(crate) use metrics::Metrics;
pub(crate) use reconcile_metrics::{MetricsAlias, ReconcileMeter, ReconcileResult};
pub(crate) use scraped::{HostState, QueueLoad};
pub use spans::Tracing;
pub(crate) use spans::{Span, Spans};
