//! What every workload needs: the programs and fresh control planes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use wasmfleet_local::{ControlPlane, Options, Tools, User};
use wasmfleet_sandbox::{CacheFolder, Machine, Sandbox};

use crate::api::{Api, is_current, name, until};
use crate::operator::Operator;
use crate::sizes::Sizes;

pub const MODULES: &str = "/apis/wasmfleet.dev/v1alpha1/modules";

#[derive(clap::Args)]
pub struct Programs {
    /// The wasmfleet binary
    #[arg(long)]
    pub host: PathBuf,
    /// The binary built from tests/bench/baseline
    #[arg(long)]
    pub baseline: PathBuf,
    /// The built Rust guests
    #[arg(long)]
    guests: PathBuf,
    /// The folder with KubeFleet's hubagent and memberagent. Without it, the workloads against them are skipped
    #[arg(long)]
    pub kubefleet: Option<PathBuf>,
}

pub struct Lab {
    pub programs: Programs,
    pub dir: PathBuf,
    pub runs: usize,
    pub sizes: Sizes,
    tools: Tools,
}

/// etcd and an API server. No controller of Kubernetes' own runs, since it would work on the same objects.
pub struct Plane {
    pub api: Api,
    pub servers: ControlPlane,
}

impl Plane {
    pub fn kubeconfig(&self) -> PathBuf {
        self.servers.kubeconfig(User::Host)
    }

    /// Merges each spec into its Module's, and waits until no Module is on probation. A host must be running.
    pub async fn configure(&self, specs: &[(&str, Value)]) -> Result<()> {
        for module in self.api.list(MODULES).await? {
            let given = specs.iter().find(|(wanted, _)| *wanted == name(&module));
            let mut spec = given.map_or(json!({}), |(_, spec)| spec.clone());
            spec["probation"] = json!({"period": "1s"});
            self.api.patch(&format!("{MODULES}/{}", name(&module)), &json!({"spec": spec})).await?;
        }
        let are_proven = async || Ok(self.api.list(MODULES).await?.iter().all(|module| is_current(module, "Proven")));
        until("the end of the probations", are_proven).await
    }
}

impl Lab {
    pub async fn open(programs: Programs, dir: PathBuf, runs: usize, sizes: Sizes) -> Result<Self> {
        let lab = Self { programs, dir, runs, sizes, tools: Tools::find_or_install().await? };
        lab.empty_folder("logs")?;
        Ok(lab)
    }

    pub fn empty_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.dir.join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub async fn plane(&self, name: &str) -> Result<Plane> {
        let options = Options { bare: true, ..Options::default() };
        let servers =
            ControlPlane::start(&self.tools, &self.empty_folder(&format!("planes/{name}"))?, name, options).await?;
        Ok(Plane { api: Api::new(servers.client(User::Admin).await?), servers })
    }

    pub fn guest(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.programs.guests.join(format!("{}.wasm", name.replace('-', "_")));
        fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn compile_cache(&self) -> PathBuf {
        self.dir.join("compiled")
    }

    pub fn sandbox(&self) -> Result<Sandbox> {
        Sandbox::new(self.programs.host.clone(), CacheFolder::at(self.compile_cache()), Machine::default())
            .map_err(|error| anyhow!("{error:#}"))
    }

    /// Builds a copy of this folder of the repository, since a build writes into its project.
    pub async fn build(&self, folder: &str, flags: &[&str]) -> Result<Vec<u8>> {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder).join(".");
        let (project, mut copy, mut build) =
            (self.empty_folder("project")?, Command::new("cp"), Command::new(&self.programs.host));
        copy.arg("-RL").args([&source, &project]);
        build.arg("build").arg(&project).args(flags);
        succeed(copy).await?;
        succeed(build).await?;
        Ok(fs::read(project.join("module.wasm"))?)
    }

    pub fn command(&self, program: &Path, plane: &Plane) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("WASMFLEET_CACHE", &self.dir).env("KUBECONFIG", plane.kubeconfig());
        command
    }

    pub fn start_host(&self, plane: &Plane, flags: &[&str]) -> Result<Operator> {
        let mut command = self.command(&self.programs.host, plane);
        Operator::start("host", command.args(["run", "--health-probe-bind-address=0"]), flags, &self.dir.join("logs"))
    }

    pub fn start_baseline(&self, program: &Path, plane: &Plane, arguments: &[&str]) -> Result<Operator> {
        Operator::start("baseline", &mut self.command(program, plane), arguments, &self.dir.join("logs"))
    }

    /// As a user would, with the permissions that the guest asks for. A host must be running.
    pub async fn deploy(&self, plane: &Plane, name: &str, wasm: &[u8], config: &Value) -> Result<()> {
        let are_discovered = async || {
            let mut status = self.command(&self.programs.host, plane);
            status.arg("status");
            Ok(succeed(status).await.is_ok())
        };
        until("the host's CRDs", are_discovered).await?;
        let [code, settings] = ["wasm", "json"].map(|extension| plane.servers.dir.join(name).with_extension(extension));
        fs::write(&code, wasm)?;
        fs::write(&settings, config.to_string())?;
        let mut deploy = self.command(&self.programs.host, plane);
        deploy.args(["deploy", "--yes", "--name", name]).arg(code).arg("--config").arg(settings);
        succeed(deploy).await
    }
}

pub async fn succeed(command: Command) -> Result<()> {
    let shown = format!("{:?}", command.get_args().collect::<Vec<_>>());
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{shown} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// With a custom section of its own, so that a host stores, compiles and loads it apart from every other.
pub fn distinct(wasm: &[u8], number: usize) -> Vec<u8> {
    let name = format!("copy-{number}");
    [wasm, &[0, name.len() as u8 + 1, name.len() as u8], name.as_bytes()].concat()
}
