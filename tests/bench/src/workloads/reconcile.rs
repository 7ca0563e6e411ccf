//! One reconcile in the sandbox alone: a fresh instance is handed a Deployment, edits it and submits it.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use wasmfleet_sandbox::abi::{self, Error};
use wasmfleet_sandbox::{CacheFolder, Guest, Host, Limits, Machine, Sandbox, async_trait};

use super::deployments::{self, DEPLOYMENTS, NAMESPACE};
use super::in_turn;
use crate::figure::{Comparison, Figure, Target};
use crate::lab::{Lab, succeed};

const LIMITS: Limits = Limits { memory: 256 << 20, timeout: Duration::from_secs(60) };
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
    let sandbox = Sandbox::new(lab.host.clone(), CacheFolder::at(lab.compile_cache()), Machine::default());
    let sandbox = sandbox.map_err(|error| anyhow!("{error:#}"))?;
    let mut guests = vec![sandbox.load(&lab.guest("bench-edit")?).await?];
    for language in ["go", "python", "js"] {
        guests.push(sandbox.load(&build(lab, language).await?).await?);
    }
    let mut expected = object.clone();
    expected["spec"]["replicas"] = json!(2);

    let (text, reconciles) = (object.to_string(), lab.sizes.reconciles);
    let one_run = async |code: Code| {
        let (micros, written) = match code {
            Code::Native => natively(&text, reconciles)?,
            Code::Rust => in_sandbox(&guests[0], &text, reconciles).await?,
            _ => in_sandbox(&guests[code as usize], &text, reconciles / FEWER).await?,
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
            Code::Rust => runs.both("Rust", "µs", Target::Times(6.0), |micros| *micros),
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

/// On a copy, since a build writes into its project.
async fn build(lab: &Lab, language: &str) -> Result<Vec<u8>> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("guests/edit-{language}/."));
    let (project, mut copy, mut build) = (lab.empty_folder(language)?, Command::new("cp"), Command::new(&lab.host));
    copy.arg("-RL").args([&source, &project]);
    build.arg("build").arg(&project);
    succeed(copy).await?;
    succeed(build).await?;
    Ok(std::fs::read(project.join("module.wasm"))?)
}

fn natively(object: &str, reconciles: usize) -> Result<(f64, String)> {
    let (began, mut written) = (Instant::now(), String::new());
    for _ in 0..reconciles {
        written = black_box(serde_json::to_string(&bench_edit::edit(serde_json::from_str(black_box(object))?))?);
    }
    Ok((began.elapsed().as_secs_f64() * 1e6 / reconciles as f64, written))
}

async fn in_sandbox(guest: &Guest, object: &str, reconciles: usize) -> Result<(f64, String)> {
    let request = abi::Request {
        controller: "edit".into(),
        namespace: Some(NAMESPACE.into()),
        name: "web-0".into(),
        object: Some(object.into()),
        config: "{}".into(),
        memo: None,
        options: None,
    };
    let (host, began) = (Arc::new(LastWrite::default()), Instant::now());
    for _ in 0..reconciles {
        guest.reconcile(host.clone(), LIMITS, &request).await?.map_err(|failure| anyhow!(failure.message))?;
    }
    Ok((began.elapsed().as_secs_f64() * 1e6 / reconciles as f64, host.0.lock().clone()))
}

/// Keeps what was last submitted, and offers nothing else.
#[derive(Default)]
struct LastWrite(Mutex<String>);

fn denied<T>() -> Result<T, Error> {
    Err(Error::Denied("the reconcile may only replace its object".into()))
}

#[async_trait]
impl Host for LastWrite {
    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, Error>> {
        let keep = |operation: abi::Operation| {
            let abi::Change::Replace(object) = operation.change else { return denied() };
            *self.0.lock() = object.clone();
            Ok(abi::Written { object: Some(object), changed: true })
        };
        operations.into_iter().map(keep).collect()
    }

    async fn get(&self, _: abi::Query, _: String) -> Result<Option<String>, Error> {
        denied()
    }

    async fn list(&self, _: abi::Query, _: String) -> Result<Vec<String>, Error> {
        denied()
    }

    async fn discover(&self, _: abi::Cluster) -> Result<abi::Discovery, Error> {
        denied()
    }

    async fn resolve(&self, _: abi::Cluster, _: abi::Kind) -> Result<abi::ApiResource, Error> {
        denied()
    }

    async fn probe(&self, _: abi::Cluster, _: String, _: u32) -> Result<abi::Response, Error> {
        denied()
    }

    fn attached(&self, _: &str) -> Result<Vec<abi::Policy>, Error> {
        denied()
    }

    async fn consult(&self, _: String, _: String, _: String) -> Result<String, Error> {
        denied()
    }

    async fn event(&self, _: abi::Subject, _: bool, _: String, _: String) {}

    fn log(&self, _: abi::Level, message: &str, _: &[(String, String)]) {
        eprintln!("{message}");
    }

    fn measure(&self, _: &str, _: &[String], _: f64) {}

    fn now(&self) -> u64 {
        1
    }

    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(1);
    }
}
