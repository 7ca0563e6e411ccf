//! The host as people run it in a cluster.

mod availability;
mod chart;
mod chart_files;
mod credentials;
mod image;
mod release;
mod resources;
mod sharing;
mod telemetry;
