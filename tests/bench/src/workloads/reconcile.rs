//! One reconcile in the sandbox alone: a fresh instance is handed a Deployment, edits it and submits it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wasmfleet_sandbox::Guest;

use super::deployments::{self, DEPLOYMENTS};
use super::in_turn;
use crate::figure::{Comparison, Figure, Target};
use crate::lab::Lab;
use crate::store::Store;

/// So many times fewer reconciles of the languages that bring a runtime.
const FEWER: usize = 100;

#[derive(Clone, Copy, Debug)]
enum Code {
    Rust,
    Go,
    Python,
    JavaScript,
    Native,
}

pub async fn run(lab: &Lab) -> Result<Vec<Figure>> {
    let object = stored_deployment(lab).await?;
    let sandbox = lab.sandbox()?;
    let mut guests = vec![sandbox.load(&lab.guest("bench-edit")?).await?];
    for language in ["go", "python", "js"] {
        guests.push(sandbox.load(&lab.build(&format!("tests/bench/guests/edit-{language}"), &[]).await?).await?);
    }
    let mut expected = object.clone();
    expected["spec"]["replicas"] = json!(2);

    let (text, reconciles) = (object.to_string(), lab.sizes.reconciles);
    let one_run = async |code: Code| {
        let (micros, written) = match code {
            Code::Native => natively(&text, reconciles)?,
            Code::Rust => in_sandbox(&guests[0], &object, reconciles).await?,
            _ => in_sandbox(&guests[code as usize], &object, reconciles / FEWER).await?,
        };
        ensure!(serde_json::from_str::<Value>(&written)? == expected, "{code:?} wrote {written}");
        Ok(micros)
    };
    let codes = [Code::Rust, Code::Go, Code::Python, Code::JavaScript, Code::Native];
    let runs = in_turn(lab, codes, one_run).await?;

    let workload = &format!("A reconcile over {:.1} KB", text.len() as f64 / 1e3);
    let figure = |code: &Code| {
        let runs =
            Comparison { workload, ours: &runs[*code as usize], other: ("native", &runs[Code::Native as usize]) };
        match code {
            Code::Rust => runs.both("Rust", "µs", Target::Times(4.0), |micros| *micros),
            _ => runs.ours(&format!("{code:?}"), "ms", Target::None, |micros| micros / 1e3),
        }
    };
    Ok(codes[..guests.len()].iter().map(figure).collect())
}

/// As a host's cache would hold it.
async fn stored_deployment(lab: &Lab) -> Result<Value> {
    let plane = lab.plane("reconcile").await?;
    deployments::create(&plane.api, 1).await?;
    let mut object = plane.api.get(&format!("{DEPLOYMENTS}/web-0")).await?;
    object["metadata"].as_object_mut().context("it has no metadata")?.remove("managedFields");
    Ok(object)
}

fn natively(object: &str, reconciles: usize) -> Result<(f64, String)> {
    let (began, mut written) = (Instant::now(), String::new());
    for _ in 0..reconciles {
        written = black_box(serde_json::to_string(&bench_edit::edit(serde_json::from_str(black_box(object))?))?);
    }
    Ok((began.elapsed().as_secs_f64() * 1e6 / reconciles as f64, written))
}

async fn in_sandbox(guest: &Guest, object: &Value, reconciles: usize) -> Result<(f64, String)> {
    let store = Arc::new(Store::default());
    let micros = store.time(guest, "edit", object, reconciles).await?;
    Ok((micros, store.object("Deployment", "web-0")?.to_string()))
}
