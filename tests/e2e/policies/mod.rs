mod admission;
mod examples;
mod fleet_admission;
mod mechanism;
pub mod placements;
mod presence;
