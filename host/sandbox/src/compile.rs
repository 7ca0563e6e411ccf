//! Compilation, in a child process: its memory goes back to the system, and it can be killed.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::output::shorten;
use crate::{LoadError, Machine};

/// The argument that makes the host's binary act as the compiler.
pub const COMPILE_COMMAND: &str = "compile-stdin";

const MAX_COMPILE_TIME: Duration = Duration::from_secs(300);
const MEMORY_VARIABLE: &str = "WASMFLEET_COMPILER_MEMORY";
/// The compiler's threads are limited because each takes memory of its own.
const MAX_THREADS: usize = 4;
const EXIT_INVALID: u8 = 65;

/// The compiler's own output. Nothing else can be made into one.
pub(crate) struct NativeCode(Vec<u8>);

impl NativeCode {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub(crate) struct Compiler {
    program: PathBuf,
    slots: Semaphore,
    memory: u64,
    longest: Duration,
}

impl Compiler {
    pub fn new(program: PathBuf, machine: &Machine) -> Self {
        let (at_once, memory) = machine.compilers();
        Self { program, slots: Semaphore::new(at_once), memory, longest: MAX_COMPILE_TIME }
    }

    pub async fn compile(&self, wasm: &[u8]) -> Result<NativeCode, LoadError> {
        let _slot = self.slots.acquire().await;
        let failed = |error: std::io::Error| LoadError::Compiler(format!("{}: {error}", self.program.display()));
        let mut command = Command::new(&self.program);
        command
            .arg(COMPILE_COMMAND)
            .env(MEMORY_VARIABLE, self.memory.to_string())
            .env("RAYON_NUM_THREADS", threads().to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().map_err(failed)?;
        let run = async {
            if let Some(mut stdin) = child.stdin.take() {
                // If it has died, its exit status says more than the broken pipe.
                let _ = stdin.write_all(wasm).await;
            }
            child.wait_with_output().await
        };
        let too_slow = |_| LoadError::Invalid(format!("compiling takes more than {:?}", self.longest));
        let output = tokio::time::timeout(self.longest, run).await.map_err(too_slow)?.map_err(failed)?;
        let complaint = shorten(String::from_utf8_lossy(&output.stderr).trim()).to_owned();
        match output.status.code() {
            Some(0) => Ok(NativeCode(output.stdout)),
            Some(code) if code == i32::from(EXIT_INVALID) => Err(LoadError::Invalid(complaint)),
            _ => Err(LoadError::Compiler(format!(
                "{}, with {} MiB of memory allowed: {complaint}",
                output.status,
                self.memory >> 20
            ))),
        }
    }
}

/// The child's side: reads a component from stdin and writes its native code to stdout.
pub fn compile_stdin() -> ExitCode {
    let compile = || -> wasmtime::Result<_> {
        lower_limit(Resource::Data, std::env::var(MEMORY_VARIABLE)?.parse()?)?;
        // Ends a compile whose parent was killed.
        lower_limit(Resource::Cpu, MAX_COMPILE_TIME.as_secs() * threads() as u64)?;
        let mut wasm = Vec::new();
        std::io::stdin().read_to_end(&mut wasm)?;
        match wasmtime::Engine::new(&crate::config())?.precompile_component(&wasm) {
            Ok(code) => std::io::stdout().write_all(&code).and_then(|()| std::io::stdout().flush())?,
            Err(error) => return Ok(Err(error)),
        }
        Ok(Ok(()))
    };
    let (error, code) = match compile() {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (error, ExitCode::from(EXIT_INVALID)),
        Err(error) => (error, ExitCode::FAILURE),
    };
    eprintln!("{error:#}");
    code
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
}

fn lower_limit(resource: Resource, most: u64) -> std::io::Result<()> {
    let limit = getrlimit(resource);
    Ok(setrlimit(resource, Rlimit { current: Some(limit.current.map_or(most, |current| current.min(most))), ..limit })?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[tokio::test]
    async fn a_compile_that_runs_out_of_time_is_refused_and_its_process_ends() {
        let dir = tempfile::tempdir().unwrap();
        let program = dir.path().join("endless");
        std::fs::write(&program, "#!/bin/sh\necho $$ > \"$0.pid\"\nexec sleep 100\n").unwrap();
        std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
        let compiler = Compiler { longest: Duration::from_secs(3), ..Compiler::new(program, &Machine::default()) };
        let refusal = compiler.compile(b"any").await.err().unwrap();
        assert_eq!(refusal.to_string(), "it does not compile: compiling takes more than 3s");

        let id = std::fs::read_to_string(dir.path().join("endless.pid")).unwrap();
        let runs = || std::fs::read_to_string(format!("/proc/{}/stat", id.trim())).is_ok_and(|it| !it.contains(") Z"));
        let ended = async {
            while runs() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), ended).await.expect("the compiler lives on");
    }
}
