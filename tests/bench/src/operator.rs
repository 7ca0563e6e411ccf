//! A process under measurement, as the kernel and its own metrics see it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wasmfleet_local::{Port, Process};

use crate::api::{TIMEOUT, until};

const TICKS_IN_A_SECOND: f64 = 100.0;
const STILL_FOR: Duration = Duration::from_millis(300);

pub struct Operator {
    process: Process,
    metrics: Port,
    pub started: Instant,
}

impl Operator {
    /// `last` is what has to follow the flags.
    pub fn start(name: &str, command: &mut Command, last: &[&str], logs: &Path) -> Result<Self> {
        let (metrics, started) = (Port::reserve()?, Instant::now());
        command.arg(format!("--metrics-bind-address={}", metrics.address)).args(last);
        Ok(Self { process: Process::spawn(name, command, &logs.join(format!("{name}.log")))?, metrics, started })
    }

    fn kernel(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{file}", self.process.id()))?)
    }

    /// In the process and in the kernel, with the children that have ended.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.kernel("stat")?;
        let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
        Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_IN_A_SECOND)
    }

    fn megabytes(&self, field: &str) -> Result<f64> {
        let status = self.kernel("status")?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        Ok(kibibytes.with_context(|| self.process.log_tail())?.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        self.megabytes("VmHWM:")
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        self.megabytes("VmRSS:")
    }

    /// Zero while nothing listens.
    pub async fn metric(&self, name: &str, label: &str) -> Result<f64> {
        self.resident_megabytes().context("the operator has stopped")?;
        let Ok(mut stream) = tokio::net::TcpStream::connect(self.metrics.address).await else { return Ok(0.0) };
        let mut answer = String::new();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await?;
        Ok(sum_of_series(&answer, name, |labels| labels.contains(label)))
    }

    pub async fn reconciles(&self, controller: &str) -> Result<f64> {
        self.metric("controller_runtime_reconcile_total", &format!("controller=\"{controller}\"")).await
    }

    /// Those that it has sent to the API servers whose `host` label starts with this.
    pub async fn requests(&self, host: &str) -> Result<f64> {
        self.metric("rest_client_requests_total", &format!("host=\"{host}")).await
    }

    /// The TCP connections that it has open to this port.
    pub fn connections(&self, port: u16) -> Result<usize> {
        let files = fs::read_dir(format!("/proc/{}/fd", self.process.id()))?;
        let files: HashSet<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
        let is_ours = |line: &&str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, remote, _, _, _, _, _, _, inode, ..] => {
                remote.ends_with(&format!(":{port:04X}")) && files.contains(Path::new(&format!("socket:[{inode}]")))
            }
            _ => false,
        };
        Ok(self.kernel("net/tcp")?.lines().filter(is_ours).count())
    }

    pub async fn until_modules_serve(&self, count: usize) -> Result<()> {
        until("the Modules to serve", async || Ok(self.metric("wasmfleet_module_ready", "").await? >= count as f64))
            .await
    }

    /// Waits for the reconciles that follow a last write, so that they are counted too.
    pub async fn until_still(&self) -> Result<()> {
        let still = async || {
            let before = self.cpu_seconds()?;
            tokio::time::sleep(STILL_FOR).await;
            Ok(self.cpu_seconds()? - before < 1.5 / TICKS_IN_A_SECOND)
        };
        until("the operator to be still", still).await
    }

    pub async fn stop(mut self) -> Result<()> {
        self.process.terminate()?;
        let status = self.process.exited(TIMEOUT).await?;
        ensure!(
            status.is_some_and(|status| status.success()),
            "it ended with {status:?}:\n{}",
            self.process.log_tail()
        );
        Ok(())
    }
}

pub fn sum_of_series(metrics: &str, name: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let series = metrics.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    let ours = series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && wanted(labels));
    ours.filter_map(|(_, value)| value.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
}
