//! The benchmarks behind `make bench`. docs/reference/performance.md has the method.

mod api;
mod chart;
mod figure;
mod kubefleet;
mod lab;
mod members;
mod operator;
mod reports;
mod samples;
mod sizes;
mod store;
mod workloads;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use crate::figure::Figure;
use crate::lab::{Lab, Programs};
use crate::sizes::Sizes;
use crate::workloads::Workload;

#[derive(Parser)]
struct Args {
    /// All of them, if none is named
    workloads: Vec<Workload>,
    #[command(flatten)]
    programs: Programs,
    /// For control planes, logs, compiled code and results
    #[arg(long)]
    dir: PathBuf,
    /// Of each side
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Only shows that the benchmarks run. Its figures mean nothing
    #[arg(long)]
    tiny: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { workloads, programs, dir, runs, tiny } = Args::parse();
    let sizes = if tiny { Sizes::TINY } else { Sizes::FULL };
    let lab = Lab::open(programs, dir, runs.into(), sizes).await?;
    let saved = |workload: &Workload| lab.dir.join(format!("{workload:?}.json").to_lowercase());
    for workload in if workloads.is_empty() { Workload::value_variants() } else { &workloads } {
        if workload.needs_kubefleet() && lab.programs.kubefleet.is_none() {
            println!("{workload:?} is skipped, since KUBEFLEET does not name the folder of KubeFleet's agents.\n");
            continue;
        }
        let figures = workload.run(&lab).await.with_context(|| format!("{workload:?}, with logs in {:?}", lab.dir))?;
        println!("{}", figure::table(&figures));
        fs::write(saved(workload), serde_json::to_vec(&figures)?)?;
    }

    let mut latest = Vec::new();
    for file in Workload::value_variants().iter().map(saved).filter(|file| file.exists()) {
        latest.extend(serde_json::from_slice::<Vec<Figure>>(&fs::read(file)?)?);
    }
    fs::write(lab.dir.join("performance.md"), figure::table(&latest))?;
    fs::write(lab.dir.join("performance.svg"), chart::svg(&latest))?;
    println!("The latest figures of each workload are in {}, and .svg", lab.dir.join("performance.md").display());
    Ok(())
}
