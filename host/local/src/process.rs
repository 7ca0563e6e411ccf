//! A child process that never outlives its parent.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

const LOG_LINES_SHOWN: usize = 12;

pub struct Process {
    name: String,
    log: PathBuf,
    child: Child,
    /// A shell that kills the child if its stdin closes unannounced, as it does even when this process is killed.
    watchdog: Child,
}

impl Process {
    /// Output is added to `log`. The child gets its own process group, so Ctrl-C reaches the parent alone.
    pub fn spawn(name: &str, command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", r#"read -r released || kill -KILL "$0""#, &child.id().to_string()]);
        match watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn() {
            Ok(watchdog) => Ok(Self { name: name.into(), log: log.into(), child, watchdog }),
            Err(error) => child.kill().and(Err(error)).context("cannot start /bin/sh"),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Fails, with the end of the log, if the process has exited.
    pub fn check_running(&mut self) -> Result<()> {
        let Some(status) = self.exit_status()? else { return Ok(()) };
        bail!("{} has stopped ({status}). Its log ends:\n{}", self.name, self.log_tail())
    }

    /// Returns whether SIGKILL had ended it. Fails like [`Self::check_running`] if anything else has.
    pub fn restart_if_killed(&mut self, command: &mut Command) -> Result<bool> {
        let Some(status) = self.exit_status()? else { return Ok(false) };
        if status.signal() != Some(Signal::KILL.as_raw()) {
            self.check_running()?;
        }
        *self = Self::spawn(&self.name, command, &self.log)?;
        Ok(true)
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    pub fn terminate(&mut self) -> Result<()> {
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        }
        Ok(())
    }

    /// Returns once it has gone.
    pub fn kill(&mut self) {
        let _gone_already = self.child.kill();
        self.release_watchdog();
        let _reaped = (self.child.wait(), self.watchdog.wait());
    }

    /// None if it is still running after `longest`.
    pub async fn exited(&mut self, longest: Duration) -> Result<Option<ExitStatus>> {
        let deadline = Instant::now() + longest;
        while self.exit_status()?.is_none() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.exit_status()
    }

    fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            self.release_watchdog();
        }
        Ok(status)
    }

    /// Stops the watchdog, since the id of a child that has been reaped may become another process's.
    fn release_watchdog(&mut self) {
        if let Some(mut stdin) = self.watchdog.stdin.take() {
            let _gone_already = writeln!(stdin);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
