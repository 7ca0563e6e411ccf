//! A guest's project in a temporary folder, and its author's commands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use wasmfleet_local::Process;

use super::{host, scratch};

/// Building Rust's dependencies for the first time takes minutes.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(1200);

pub struct Project {
    pub dir: PathBuf,
    _parent: tempfile::TempDir,
    /// Each project keeps the cores busy with compilers and a control plane of its own.
    _permit: SemaphorePermit<'static>,
}

impl Project {
    /// With a folder of this name that does not exist yet.
    pub async fn named(name: &str) -> Self {
        static PERMITS: Semaphore = Semaphore::const_new(2);
        let (permit, parent) = (PERMITS.acquire().await.unwrap(), tempfile::tempdir().unwrap());
        Self { dir: parent.path().join(name), _parent: parent, _permit: permit }
    }

    pub async fn new(name: &str, flags: &[&str]) -> Self {
        let project = Self::named(name).await;
        host::wasmfleet(&[&["new", project.dir.to_str().unwrap()], flags].concat()).await.unwrap();
        project
    }

    /// Links are followed.
    pub fn copy(&self, from: impl AsRef<Path>, to: &str) {
        let to = self.dir.join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        assert!(Command::new("cp").arg("-RLT").args([from.as_ref(), &to]).status().unwrap().success());
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.dir.join(file), contents).unwrap();
    }

    pub fn edit(&self, file: &str, from: &str, to: &str) {
        let text = self.read(file);
        assert!(text.contains(from), "no {from:?} in {file}");
        self.write(file, text.replace(from, to));
    }

    /// Make has fetched the tools and the crates, so no build needs the network.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let tools = wasmfleet_local::cache_dir().join("tools");
        let _linked_already = std::os::unix::fs::symlink(&tools, scratch("cache").join("tools"));
        let mut command = host::command();
        command
            .args(arguments)
            .current_dir(&self.dir)
            .env("CARGO_TARGET_DIR", wasmfleet_local::cache_dir().join("target-of-projects"));
        command.envs([
            ("CARGO_NET_OFFLINE", "true"),
            ("GOPROXY", "off"),
            ("PIP_NO_INDEX", "1"),
            ("npm_config_offline", "true"),
        ]);
        command
    }

    /// All that it prints, as an error if it fails.
    pub async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        Self::finish(self.command(arguments)).await
    }

    pub async fn finish(command: Command) -> Result<String, String> {
        let output = tokio::process::Command::from(command).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(COMMAND_TIMEOUT, output).await.expect("the command does not end").unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    pub async fn succeeds(&self, arguments: &[&str]) -> String {
        self.run(arguments).await.unwrap_or_else(|text| panic!("{arguments:?} failed:\n{text}"))
    }

    pub fn spawn(&self, name: &str, arguments: &[&str]) -> Process {
        Process::spawn(name, &mut self.command(arguments), &scratch("hosts").join(format!("{name}.log"))).unwrap()
    }
}
