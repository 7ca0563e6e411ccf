//! How large each workload is.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct FleetSize {
    pub members: usize,
    pub placements: usize,
    /// In each placement.
    pub objects: usize,
}

pub struct Sizes {
    pub deployments: usize,
    pub changes: usize,
    pub ring: usize,
    pub rounds: usize,
    pub reconciles: usize,
    pub members: usize,
    pub placements: usize,
    pub heartbeats: usize,
    pub services: usize,
    pub reviews: usize,
    pub unplaced_secrets: usize,
    pub placed_objects: usize,
    pub crds: usize,
    pub namespaces: usize,
    /// Each placement is on all members.
    pub rollout: FleetSize,
    /// Each of its numbers is then made ten times as large.
    pub growth: FleetSize,
    /// Each placement is on a tenth of the members.
    pub scale: FleetSize,
    pub idle: Duration,
}

impl Sizes {
    pub const FULL: Self = Self {
        deployments: 5000,
        changes: 300,
        ring: 100,
        rounds: 9,
        reconciles: 20_000,
        members: 100,
        placements: 100,
        heartbeats: 2000,
        services: 300,
        reviews: 2000,
        unplaced_secrets: 1000,
        placed_objects: 1500,
        crds: 300,
        namespaces: 70,
        rollout: FleetSize { members: 50, placements: 20, objects: 20 },
        growth: FleetSize { members: 20, placements: 5, objects: 20 },
        scale: FleetSize { members: 1000, placements: 100, objects: 3 },
        idle: Duration::from_secs(300),
    };
    pub const TINY: Self = Self {
        deployments: 20,
        changes: 10,
        ring: 3,
        rounds: 1,
        reconciles: 100,
        members: 2,
        placements: 2,
        heartbeats: 20,
        services: 2,
        reviews: 10,
        unplaced_secrets: 10,
        placed_objects: 20,
        crds: 3,
        namespaces: 2,
        rollout: FleetSize { members: 2, placements: 2, objects: 3 },
        growth: FleetSize { members: 1, placements: 1, objects: 2 },
        scale: FleetSize { members: 10, placements: 2, objects: 2 },
        idle: Duration::from_secs(1),
    };
}
