//! The host as people run it in a cluster.

pub mod availability;
mod chart;
mod chart_files;
mod chart_fleet_api;
mod credentials;
mod image;
mod release;
mod resources;
mod sharing;
pub mod telemetry;

pub use self::chart_fleet_api::render;
