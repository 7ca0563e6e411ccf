//! One etcd, kube-apiserver and kube-controller-manager.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use crate::credentials::{self, User, write_private};
use crate::{Port, Process, Tools};

const MAX_START_TIME: Duration = Duration::from_secs(180);
/// Sockets in the plane's own folder, which etcd wants to look like `host:port`. It then has no port that other users
/// of the machine could reach.
const ETCD_CLIENTS: &str = "etcd:1";
const ETCD_PEERS: &str = "etcd:2";
const ETCD_DATA: &str = "etcd-data";

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Gives each plane of a fleet its own range of Service addresses.
    pub index: u8,
    /// Ranges to use in the place of that one, such as an IPv6 range, or one of each family.
    pub service_ranges: Option<&'static str>,
    /// Keeps `audit.log`, with the controllers' deletions, and all that clients ask apart from the admin's reads.
    pub audit: bool,
    /// Runs only the controllers that delete, so that objects hold nothing but what was written to them.
    pub bare: bool,
    pub api_server_flags: &'static [&'static str],
}

/// Dropping it kills its processes. etcd has synced every write that it answered, so the folder can be used again.
pub struct ControlPlane {
    pub name: String,
    pub dir: PathBuf,
    /// Latest first, which is the order to stop them in.
    processes: Vec<Process>,
    port: Port,
    options: Options,
}

impl ControlPlane {
    /// Starts etcd and the API server in `parent/name`, and returns when they are ready.
    pub async fn start(tools: &Tools, parent: &Path, name: &str, options: Options) -> Result<Self> {
        let dir = std::path::absolute(parent.join(name))?;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))?;
        credentials::ensure(&dir)?;
        let mut plane = Self { name: name.into(), dir, processes: Vec::new(), port: Port::reserve()?, options };
        for user in User::ALL {
            write_private(&plane.kubeconfig(user), &credentials::kubeconfig(&plane.dir, name, &plane.server(), user)?)?;
        }
        plane.start_etcd(tools).await?;
        plane.start_api_server(tools).await?;
        Ok(plane)
    }

    /// Kills etcd under the API server, and returns when that is ready again.
    pub async fn restart_etcd(&mut self, tools: &Tools) -> Result<()> {
        self.without_controllers(tools, async |plane| {
            plane.kill(&tools.etcd);
            plane.start_etcd(tools).await?;
            plane.until_ready().await
        })
        .await
    }

    /// Kills all its processes, lets `change` work on etcd's data folder, and starts them again at the same address.
    pub async fn restart_with(&mut self, tools: &Tools, change: impl AsyncFnOnce(&Path)) -> Result<()> {
        self.without_controllers(tools, async |plane| {
            plane.processes.clear();
            change(&plane.dir.join(ETCD_DATA)).await;
            plane.start_etcd(tools).await?;
            plane.start_api_server(tools).await
        })
        .await
    }

    /// Stops the controller manager during `restart`. One that is still starting exits if its API server fails, and
    /// nothing would start it again.
    async fn without_controllers(
        &mut self,
        tools: &Tools,
        restart: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let had_controllers = self.kill(&tools.controller_manager);
        restart(self).await?;
        if had_controllers { self.start_controllers(tools) } else { Ok(()) }
    }

    /// Returns whether the program had been started.
    fn kill(&mut self, program: &Path) -> bool {
        let name = self.name_of(program);
        let before = self.processes.len();
        self.processes.retain(|process| process.name() != name);
        self.processes.len() < before
    }

    async fn start_etcd(&mut self, tools: &Tools) -> Result<()> {
        for socket in [ETCD_CLIENTS, ETCD_PEERS].map(|name| self.dir.join(name)).iter().filter(|path| path.exists()) {
            fs::remove_file(socket)?;
        }
        self.spawn(&tools.etcd, &etcd_flags())?;
        // Waiting for the socket is quicker than letting the API server fail, and dial again a second later.
        self.until("etcd", async |plane| plane.dir.join(ETCD_CLIENTS).exists()).await
    }

    /// Kills the API server, and returns when another is ready at the same address.
    pub async fn restart_api_server(&mut self, tools: &Tools) -> Result<()> {
        self.without_controllers(tools, async |plane| {
            plane.kill(&tools.api_server);
            plane.start_api_server(tools).await
        })
        .await
    }

    async fn start_api_server(&mut self, tools: &Tools) -> Result<()> {
        self.spawn(&tools.api_server, &self.api_server_flags()?)?;
        self.until_ready().await
    }

    async fn until_ready(&mut self) -> Result<()> {
        let client = self.client(User::Admin).await?;
        let ready = async |_: &Self| {
            let readyz = http::Request::get("/readyz").body(Vec::new()).unwrap_or_default();
            tokio::time::timeout(Duration::from_secs(5), client.request_text(readyz))
                .await
                .is_ok_and(|answer| answer.is_ok())
        };
        self.until("the API server", ready).await
    }

    /// A step of its own, since the garbage collector takes up to 30 s to notice a CRD that comes after it.
    pub fn start_controllers(&mut self, tools: &Tools) -> Result<()> {
        let flags = [
            "--kubeconfig=controller-manager.kubeconfig",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=ca.crt",
            "--flex-volume-plugin-dir=volume-plugins",
            if self.options.bare {
                "--controllers=garbage-collector-controller,namespace-controller"
            } else {
                // No kubelet reports on the Nodes, so that controller would mark them all as lost.
                "--controllers=*,-node-lifecycle-controller"
            },
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ];
        self.spawn(&tools.controller_manager, &flags.map(Into::into))
    }

    pub fn server(&self) -> String {
        format!("https://{}", self.port.address)
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.dir.join(format!("{}.kubeconfig", user.name()))
    }

    pub async fn client(&self, user: User) -> Result<kube::Client> {
        let kubeconfig = Kubeconfig::read_from(self.kubeconfig(user))?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(config.try_into()?)
    }

    /// Fails, with the end of its log, if a process has exited.
    pub fn check_running(&mut self) -> Result<()> {
        self.processes.iter_mut().try_for_each(Process::check_running)
    }

    fn name_of(&self, program: &Path) -> String {
        format!("{} of {}", program.file_name().unwrap_or_default().display(), self.name)
    }

    fn spawn(&mut self, program: &Path, flags: &[String]) -> Result<()> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let mut command = Command::new(program);
        // The environment could set flags of etcd's, or a proxy.
        command
            .args(flags)
            .current_dir(&self.dir)
            .env_clear()
            .envs(["PATH", "GOGC"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        let process = Process::spawn(&self.name_of(program), &mut command, &self.dir.join(format!("{name}.log")))?;
        self.processes.insert(0, process);
        Ok(())
    }

    async fn until(&mut self, what: &str, ready: impl AsyncFn(&Self) -> bool) -> Result<()> {
        let began = Instant::now();
        while !ready(self).await {
            self.check_running()?;
            let log = || self.processes[0].log_tail();
            ensure!(
                began.elapsed() < MAX_START_TIME,
                "{what} of {} is not ready after {MAX_START_TIME:?}:\n{}",
                self.name,
                log()
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    fn api_server_flags(&self) -> Result<Vec<String>> {
        let options = self.options;
        let fixed = [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            // Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none",
            // This etcd cannot serve streaming lists.
            "--feature-gates=WatchList=false",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=client-ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--allow-privileged=true",
        ];
        let own_range = format!("10.{}.0.0/16", options.index.wrapping_add(96));
        let mut flags: Vec<_> = fixed.iter().chain(options.api_server_flags).map(ToString::to_string).collect();
        flags.extend([
            format!("--etcd-servers=unix://{ETCD_CLIENTS}"),
            format!("--secure-port={}", self.port.address.port()),
            format!("--service-cluster-ip-range={}", options.service_ranges.unwrap_or(&own_range)),
        ]);
        // These admission plugins rely on controllers that do not run.
        if options.bare {
            flags.push("--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection".into());
        }
        if options.audit {
            let controllers = User::ControllerManager.name();
            let rules = json!([
                {"level": "Metadata", "users": [controllers], "verbs": ["delete"]},
                {"level": "None", "users": ["system:apiserver", controllers]},
                {"level": "None", "users": [User::Admin.name()], "verbs": ["get", "list"]},
                {"level": "Metadata"},
            ]);
            let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted"], "rules": rules});
            fs::write(self.dir.join("audit-policy.json"), policy.to_string())?;
            // Otherwise the log would be rotated at 100 MB.
            let log =
                ["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log", "--audit-log-maxsize=100000"];
            flags.extend(log.map(Into::into));
        }
        Ok(flags)
    }
}

fn etcd_flags() -> Vec<String> {
    vec![
        format!("--data-dir={ETCD_DATA}"),
        format!("--listen-client-urls=unix://{ETCD_CLIENTS}"),
        format!("--advertise-client-urls=unix://{ETCD_CLIENTS}"),
        format!("--listen-peer-urls=unix://{ETCD_PEERS}"),
        format!("--initial-advertise-peer-urls=unix://{ETCD_PEERS}"),
        format!("--initial-cluster=default=unix://{ETCD_PEERS}"),
    ]
}
