mod admission;
mod examples;
mod fleet_admission;
mod mechanism;
mod placements;
mod presence;
