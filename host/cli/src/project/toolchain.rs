//! The programs that build guests.

use std::io::ErrorKind;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;

pub struct Tool {
    program: &'static str,
    /// How to get it.
    install: &'static str,
}

const RUSTUP: &str = "install Rust with `curl https://sh.rustup.rs -sSf | sh -s -- --target wasm32-unknown-unknown`";
pub const CARGO: Tool = Tool { program: "cargo", install: RUSTUP };
pub const RUSTC: Tool = Tool { program: "rustc", install: RUSTUP };
pub const GO: Tool = Tool {
    program: "go",
    install: "install Go with `sudo snap install go --classic` or `brew install go`, or from https://go.dev/dl",
};
pub const PYTHON: Tool = Tool {
    program: "python3",
    install: "install Python with `sudo apt install python3 python3-venv` or `sudo dnf install python3`",
};
pub const NODE: Tool = Tool {
    program: "node",
    install: "install Node.js with `sudo snap install node --classic` or `brew install node`, or from https://nodejs.org",
};

impl Tool {
    pub fn command(&self, dir: &Path, arguments: &[&str]) -> Command {
        self.command_at(Path::new(self.program), dir, arguments)
    }

    /// For a copy of the tool that is not the one on the PATH.
    pub fn command_at(&self, program: &Path, dir: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(dir).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// Returns its stdout. Its stderr goes to the user, since it says what is fetched and what is wrong.
    pub async fn finish(&self, command: &mut Command) -> Result<String> {
        let child = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("{} is not on the PATH; {}", self.program, self.install),
            _ => anyhow!("cannot start {}: {error}", self.program),
        })?;
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), "the build failed: {} ended with {}", self.program, output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub async fn run_script(&self, dir: &Path, script: &str) -> Result<()> {
        ensure!(
            dir.join(script).is_file(),
            "{} is missing; `wasmfleet new` makes a project with its SDK",
            dir.join(script).display()
        );
        let cache = std::path::absolute(wasmfleet_local::cache_dir()).context("cannot find the cache")?;
        self.finish(self.command(dir, &[script]).env("WASMFLEET_CACHE", cache).stdout(std::io::stderr()))
            .await
            .map(drop)
    }
}
