use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use wasmfleet_engine::api::{Module, READY, Truth};
use wasmfleet_fleet::api::FleetApi;
use wasmfleet_fleet::modules;
use wasmfleet_local::{ControlPlane, Options, Port, Process, Tools, User};

use super::join;
use crate::progress::Step;
use crate::signals::Stop;
use crate::target::Target;
use crate::{bundle, output};

const HUB: &str = "hub";
const MEMBER_PRESETS: [&str; 2] = ["member", "simulated-node"];
const HEARTBEAT_SECONDS: u16 = 15;
const MAX_STEP_TIME: Duration = Duration::from_secs(300);
const DRAIN_WAIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  wasmfleet up --fleet-api v1beta1
  wasmfleet up --members 0 --dir fleet")]
pub struct Args {
    /// How many members to start. Each cluster takes about 400 MB
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=32))]
    members: u8,
    /// Keep the fleet's data, logs and kubeconfigs here, to start it again later. The default is a temporary folder
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The KubeFleet API to serve; give it twice for both [default: those that the fleet in --dir has, or else v1alpha1]
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    fleet_api: Vec<FleetApi>,
}

struct Host {
    process: Process,
    command: Command,
    metrics: Port,
}

/// Dropping it stops the hosts, and then their control planes.
struct Fleet {
    hosts: Vec<Host>,
    /// The hub first.
    planes: Vec<ControlPlane>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut stop = Stop::listen()?.and_on_hangup()?;
    let temporary = args.dir.is_none().then(|| tempfile::Builder::new().prefix("wasmfleet-").tempdir()).transpose()?;
    let dir = args.dir.as_deref().or(temporary.as_ref().map(|dir| dir.path())).context("no folder for the fleet")?;
    let _lock = lock(dir)?;

    let mut fleet = Fleet { hosts: Vec::new(), planes: Vec::new() };
    let result = tokio::select! {
        result = fleet.start_and_serve(dir, args.members, args.fleet_api) => result,
        () = stop.requested() => Ok(()),
    };
    let _terminal_has_closed = writeln!(std::io::stderr(), "Stopping the fleet");
    fleet.hosts.iter_mut().try_for_each(|host| host.process.terminate())?;
    for host in &mut fleet.hosts {
        host.process.exited(DRAIN_WAIT).await?;
    }
    result
}

fn lock(dir: &Path) -> Result<File> {
    let open = std::fs::create_dir_all(dir).and_then(|()| File::create(dir.join("wasmfleet.lock")));
    let file = open.with_context(|| format!("cannot use {}", dir.display()))?;
    file.try_lock().ok().with_context(|| format!("another `wasmfleet up` is using {}", dir.display()))?;
    Ok(file)
}

impl Fleet {
    async fn start_and_serve(&mut self, dir: &Path, members: u8, mut apis: Vec<FleetApi>) -> Result<()> {
        let tools = Tools::find_or_install().await?;
        let names: Vec<_> =
            std::iter::once(HUB.to_owned()).chain((1..=members).map(|number| format!("member-{number}"))).collect();
        let steps = names.len() + 1;
        let step = Step::announce(&format!("[1/{steps}] Starting the control planes: {}", names.join(", ")));
        let planes = (0..)
            .zip(&names)
            .map(|(index, name)| ControlPlane::start(&tools, dir, name, Options { index, ..Options::default() }));
        self.planes = futures::future::try_join_all(planes).await?;
        drop(step);

        let step =
            Step::announce(&format!("[2/{steps}] Starting the hub's host, which compiles its modules the first time"));
        let hub = Target::file(self.planes[0].kubeconfig(User::Admin));
        // A fleet that is started again goes on serving what it has.
        let served = FleetApi::served_by(&hub.connect()).await?;
        apis = FleetApi::value_variants()
            .iter()
            .copied()
            .filter(|api| apis.contains(api) || served.contains(api))
            .collect();
        if apis.is_empty() {
            apis.push(FleetApi::V1alpha1);
        }
        self.start_host(0, &[HUB], &apis, &["--allow-egress", "127.0.0.1/32"])?;
        self.finish_starting(0, &[HUB], &apis, &tools).await?;
        drop(step);
        for (index, name) in names.iter().enumerate().skip(1) {
            let _step = Step::announce(&format!("[{}/{steps}] Joining {name}", index + 2));
            let to_hub = self.planes[index].dir.join("to-hub.kubeconfig");
            let joining = join::Args {
                name: name.clone(),
                member_kubeconfig: Some(self.planes[index].kubeconfig(User::Admin)),
                write_hub_kubeconfig: Some(to_hub.clone()),
                heartbeat_period_seconds: Some(HEARTBEAT_SECONDS),
                fleet_api: apis.clone(),
                target: hub.clone(),
                ..Default::default()
            };
            join::register(&joining).await?;
            let hub_flag = format!("hub={}", to_hub.display());
            let mut flags = vec!["--member-name", name, "--cluster", &hub_flag];
            flags.extend(apis.contains(&FleetApi::V1beta1).then_some("--accept-modules"));
            self.start_host(index, &MEMBER_PRESETS, &apis, &flags)?;
            self.finish_starting(index, &MEMBER_PRESETS, &apis, &tools).await?;
            // Only now does the member have a controller manager to issue the hub's tokens.
            join::register(&join::Args { with: join::Feature::value_variants().into(), ..joining }).await?;
            let hub = hub.connect();
            for api in &apis {
                self.until(index, "join", async || join::has_joined(&hub, *api, name).await).await?;
            }
        }

        self.announce(&tools)?;
        loop {
            self.check_running()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn start_host(&mut self, index: usize, presets: &[&str], apis: &[FleetApi], flags: &[&str]) -> Result<()> {
        let plane = &self.planes[index];
        let metrics = Port::reserve()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["run", "--kubeconfig"]).arg(plane.kubeconfig(User::Host)).args(flags);
        command.args(presets.iter().flat_map(|preset| ["--preset", preset]));
        command.args(apis.iter().flat_map(|api| ["--fleet-api", api.name()]));
        command.args(["--health-probe-bind-address", "0", "--metrics-bind-address", &metrics.address.to_string()]);
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy");
        let process =
            Process::spawn(&format!("the host of {}", plane.name), &mut command, &plane.dir.join("wasmfleet.log"))?;
        self.hosts.push(Host { process, command, metrics });
        Ok(())
    }

    /// Waits for the presets' Modules, and so for their CRDs, before the garbage collector starts.
    async fn finish_starting(
        &mut self,
        index: usize,
        presets: &[&str],
        apis: &[FleetApi],
        tools: &Tools,
    ) -> Result<()> {
        let cluster = Target::file(self.planes[index].kubeconfig(User::Admin)).connect();
        let expected =
            presets.iter().map(|preset| bundle::preset(preset, Some(""), apis)).collect::<Result<Vec<_>>>()?.concat();
        let loaded = async || {
            let modules = modules::api(&cluster).await?.list::<Module>().await?;
            // In a folder that is used again, a Module may have been suspended or broken. That is its user's business.
            let has_verdict =
                |module: &Module| module.status.condition(READY).is_some_and(|ready| ready.status != Truth::Unknown);
            Ok(expected
                .iter()
                .all(|wanted| modules.iter().any(|module| module.name() == wanted.name && has_verdict(module))))
        };
        self.until(index, "load its modules", loaded).await?;
        self.planes[index].start_controllers(tools)
    }

    async fn until(&mut self, index: usize, step: &str, done: impl AsyncFn() -> Result<bool>) -> Result<()> {
        let began = Instant::now();
        while !done().await.unwrap_or(false) {
            self.check_running()?;
            let name = &self.planes[index].name;
            let log = || self.hosts[index].process.log_tail();
            ensure!(
                began.elapsed() < MAX_STEP_TIME,
                "{name} did not {step} within {MAX_STEP_TIME:?}. Its host's log ends:\n{}",
                log()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    fn check_running(&mut self) -> Result<()> {
        self.planes.iter_mut().try_for_each(ControlPlane::check_running)?;
        for Host { process, command, .. } in &mut self.hosts {
            if process.restart_if_killed(command)? {
                eprintln!("Started {} again, since it was killed", process.name());
            }
        }
        Ok(())
    }

    fn announce(&self, tools: &Tools) -> Result<()> {
        let kubeconfig = |plane: &ControlPlane| plane.kubeconfig(User::Admin).display().to_string();
        let rows = self.planes.iter().zip(&self.hosts).map(|(plane, Host { metrics, .. })| {
            [plane.name.clone(), kubeconfig(plane), format!("http://{}/metrics", metrics.address)]
        });
        let (members, listed) = match self.planes.len() {
            1 => ("There are no members", "modules"),
            _ => ("The members run no containers: a simulated node marks Pods ready", "memberclusters"),
        };
        output::print(&format!(
            "\n{}\n\nEach host's log is wasmfleet.log beside its kubeconfig. {members}. Try:\n  export KUBECONFIG={}\n  {} get {listed}\n  wasmfleet status\n  wasmfleet dashboard\n\nThe fleet is up. Ctrl-C stops it.",
            output::table(["CLUSTER", "KUBECONFIG", "METRICS"], rows),
            self.planes.iter().map(kubeconfig).collect::<Vec<_>>().join(":"),
            tools.kubectl.display(),
        ))
    }
}
