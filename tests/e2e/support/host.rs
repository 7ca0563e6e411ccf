//! The `wasmfleet` binary, as a host and as a command.

use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wasmfleet_local::{Port, Process};

use super::{TIMEOUT, binary, scratch, until};

pub struct Host {
    process: Process,
    probes: Port,
    pub metrics: Port,
}

pub(super) fn command() -> Command {
    isolated(Command::new(binary()))
}

fn isolated(mut command: Command) -> Command {
    // Outside the checkout, with compiled code of this run's alone, and with no cluster but those that a test names.
    command.current_dir(scratch("cwd")).env("WASMFLEET_CACHE", scratch("cache")).env("KUBECONFIG", "/nonexistent");
    command.env("DOCKER_CONFIG", "/nonexistent").env_remove("HTTPS_PROXY").env_remove("https_proxy");
    command
}

impl Host {
    /// A host that is started again under the same name adds to the same log.
    pub fn start(name: &str, kubeconfig: &str, flags: &[&str]) -> Self {
        Self::start_with(name, kubeconfig, flags, &[])
    }

    pub fn start_with(name: &str, kubeconfig: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        Self::start_as(command(), name, kubeconfig, flags, environment)
    }

    /// Through a shell's words that end in running their arguments, such as `ulimit -v 1000 && exec`.
    pub fn start_under(words: &str, name: &str, kubeconfig: &str, flags: &[&str]) -> Self {
        let mut shell = isolated(Command::new("sh"));
        shell.args(["-c", &format!(r#"{words} "$0" "$@""#)]).arg(binary());
        Self::start_as(shell, name, kubeconfig, flags, &[])
    }

    fn start_as(
        mut command: Command,
        name: &str,
        kubeconfig: &str,
        flags: &[&str],
        environment: &[(&str, &str)],
    ) -> Self {
        let (probes, metrics) = (Port::reserve().unwrap(), Port::reserve().unwrap());
        command
            .args(["run", "--kubeconfig", kubeconfig])
            .args(flags.iter().all(|flag| !flag.starts_with("--log-level")).then_some("--log-level=debug"))
            .args(flags)
            .envs(environment.iter().copied());
        command.args([
            "--health-probe-bind-address",
            &probes.address.to_string(),
            "--metrics-bind-address",
            &metrics.address.to_string(),
        ]);
        Self {
            process: Process::spawn(name, &mut command, &scratch("hosts").join(format!("{name}.log"))).unwrap(),
            probes,
            metrics,
        }
    }

    /// A host that something else starts, with these ports.
    pub fn through(name: &str, command: &mut Command, probes: Port, metrics: Port) -> Self {
        let process = Process::spawn(name, command, &scratch("hosts").join(format!("{name}.log"))).unwrap();
        Self { process, probes, metrics }
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub async fn ready(self) -> Self {
        until(
            "the host to be ready",
            async || (self.probe("/readyz").await, self.process.log_tail()),
            |((code, _), _)| *code == 200,
        )
        .await;
        self
    }

    /// The status is 0 if nothing listens.
    pub async fn probe(&self, path: &str) -> (u16, String) {
        http_get(&self.probes, path).await.unwrap_or_default()
    }

    /// The sum of the series with this name whose labels contain `labels`. None if there is no such series.
    pub async fn metric(&self, name: &str, labels: &str) -> Option<f64> {
        let (_, text) = http_get(&self.metrics, "/metrics").await.unwrap();
        let series = text
            .lines()
            .filter_map(|line| line.strip_prefix(name))
            .filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels));
        series.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|sum, value| sum + value)
    }

    /// The open watches, less the host's own two: of Modules and of Inquiries.
    pub async fn watches_of_modules(&self) -> Option<f64> {
        Some(self.metric("wasmfleet_watches", "").await? - 2.0)
    }

    pub async fn reconciles(&self, controller: &str) -> f64 {
        self.metric("controller_runtime_reconcile_total", &format!("controller=\"{controller}\"")).await.unwrap_or(0.0)
    }

    pub async fn until_reconciles(&self, controller: &str, at_least: f64) {
        until(
            &format!("{at_least} reconciles of {controller}"),
            async || self.reconciles(controller).await,
            |reconciles| *reconciles >= at_least,
        )
        .await;
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub async fn until_logged(&self, text: &str) {
        until(
            &format!("{text:?} in the log"),
            async || (self.log().contains(text), self.process.log_tail()),
            |(found, _)| *found,
        )
        .await;
    }

    pub fn peak_megabytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        kibibytes.unwrap() * 1024 / 1_000_000
    }

    /// Its resident megabytes, and the number of its memory mappings.
    pub fn footprint(&self) -> (usize, usize) {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", self.process.id())).unwrap();
        let kibibytes = read("status")
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok());
        (kibibytes.unwrap() * 1024 / 1_000_000, read("maps").lines().count())
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.process.id())]).status().unwrap().success()
        );
    }

    pub fn terminate(&mut self) {
        self.process.terminate().unwrap();
    }

    pub async fn exit_within(&mut self, longest: Duration) -> Option<ExitStatus> {
        self.process.exited(longest).await.unwrap()
    }

    pub async fn stop(&mut self) {
        self.terminate();
        assert!(self.exit_within(TIMEOUT).await.is_some_and(|status| status.success()), "{}", self.process.log_tail());
    }
}

pub async fn http_get(port: &Port, path: &str) -> std::io::Result<(u16, String)> {
    let (mut stream, mut answer) = (tokio::net::TcpStream::connect(port.address).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut answer).await?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.into()))
}

/// Its stdout if it succeeds, and otherwise its stderr.
pub async fn wasmfleet(arguments: &[&str]) -> Result<String, String> {
    finish(command(), arguments).await
}

/// As [`wasmfleet`], with this folder for Docker's config, which is also on the PATH for its helpers.
pub async fn wasmfleet_with_docker(folder: &std::path::Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = command();
    command
        .env("DOCKER_CONFIG", folder)
        .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    finish(command, arguments).await
}

/// As [`wasmfleet`], for a tool that make installs.
pub async fn tool(name: &str, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(name);
    command
        .current_dir(scratch("files"))
        .env("HOME", scratch("home"))
        .env("COSIGN_PASSWORD", "")
        .env_remove("DOCKER_CONFIG");
    finish(command, arguments).await
}

async fn finish(command: Command, arguments: &[&str]) -> Result<String, String> {
    let mut command = tokio::process::Command::from(command);
    let output =
        tokio::time::timeout(2 * TIMEOUT, command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output());
    let output = output.await.expect("the command does not end").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Writes a file for a command to read, and returns its path.
pub fn file(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path = scratch("files").join(name);
    std::fs::write(&path, contents).unwrap();
    path.display().to_string()
}
