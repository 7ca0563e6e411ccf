mod admission;
pub mod examples;
mod fleet_admission;
mod mechanism;
pub mod placements;
mod presence;
