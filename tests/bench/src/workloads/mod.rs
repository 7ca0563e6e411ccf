mod admission;
mod agent;
mod deployments;
mod edit;
mod heartbeats;
mod kinds;
mod placements;
mod reconcile;
mod ring;
mod rollout;
mod scale;
mod services;
mod settings;
mod snapshot;
mod swap;
mod tracking;
mod unplaced;

use std::fmt::Debug;

use anyhow::Result;

use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;

pub const GO: &str = "Go";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Workload {
    Settings,
    Ported,
    Ring,
    Reconcile,
    Snapshot,
    Swap,
    Placements,
    Heartbeats,
    Scheduling,
    Tracking,
    Services,
    Admission,
    Unplaced,
    Edit,
    Kinds,
    Growth,
    Scale,
    Rollout,
    Agent,
}

impl Workload {
    pub fn needs_kubefleet(self) -> bool {
        matches!(self, Self::Rollout | Self::Agent)
    }

    pub async fn run(self, lab: &Lab) -> Result<Vec<Figure>> {
        match self {
            Self::Settings => settings::run(lab).await,
            Self::Ported => settings::run_ported(lab).await,
            Self::Ring => ring::run(lab).await,
            Self::Reconcile => reconcile::run(lab).await,
            Self::Snapshot => snapshot::run(lab).await,
            Self::Swap => swap::run(lab).await,
            Self::Placements => placements::run(lab).await,
            Self::Heartbeats => heartbeats::run(lab, &heartbeats::NAMED).await,
            Self::Scheduling => heartbeats::run(lab, &heartbeats::SCHEDULED).await,
            Self::Tracking => tracking::run(lab).await,
            Self::Services => services::run(lab).await,
            Self::Admission => admission::run(lab).await,
            Self::Unplaced => unplaced::run(lab).await,
            Self::Edit => edit::run(lab).await,
            Self::Kinds => kinds::run(lab).await,
            Self::Growth => rollout::at_ten_times(lab).await,
            Self::Scale => scale::run(lab).await,
            Self::Rollout => rollout::against_kubefleet(lab).await,
            Self::Agent => agent::run(lab).await,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Host,
    Go,
}

/// Runs each side once, and then each again, so that a machine that drifts slows them all alike.
async fn in_turn<S: Copy + Debug, T: Debug, const N: usize>(
    lab: &Lab,
    sides: [S; N],
    mut run: impl AsyncFnMut(S) -> Result<T>,
) -> Result<[Vec<T>; N]> {
    let mut results = sides.map(|_| Vec::new());
    for number in 1..=lab.runs {
        for (side, results) in sides.into_iter().zip(&mut results) {
            let result = run(side).await?;
            eprintln!("{side:?}, run {number}: {result:.3?}");
            results.push(result);
        }
    }
    Ok(results)
}

/// What one item costs, beyond what the host had used before there were any.
#[derive(Clone, Copy, Debug, Default)]
struct Each {
    cpu_ms: f64,
    kilobytes: f64,
}

impl Each {
    fn of(items: usize, cpu_seconds: f64, megabytes: f64) -> Self {
        Self { cpu_ms: cpu_seconds * 1e3 / items as f64, kilobytes: megabytes * 1e3 / items as f64 }
    }
}

fn a_tenth(size: usize) -> usize {
    size.div_ceil(10)
}

fn growth(workload: &str, item: &str, large: &[Each], small: &[Each]) -> [Figure; 2] {
    let runs = Comparison { workload, ours: large, other: ("a tenth", small) };
    [
        runs.both(&format!("CPU per {item}"), "ms", Target::Times(1.2), |each| each.cpu_ms),
        runs.both(&format!("memory per {item}"), "kB", Target::Times(1.2), |each| each.kilobytes),
    ]
}
