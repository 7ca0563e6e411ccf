//! Compilation, in a child process: its memory goes back to the system, and it can be killed.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::machine::MAX_COMPILER_MEMORY;
use crate::output::shorten;
use crate::{LoadError, Machine};

/// The argument that makes the host's binary act as the compiler.
pub const COMPILE_COMMAND: &str = "compile-stdin";

const MAX_COMPILE_TIME: Duration = Duration::from_secs(300);
const MEMORY_VARIABLE: &str = "WASMFLEET_COMPILER_MEMORY";
/// The compiler's threads are limited because each takes memory of its own.
const MAX_THREADS: usize = 4;
const EXIT_INVALID: u8 = 65;
/// What Rust, Wasmtime and the system say when the limit refuses an allocation, or a thread's stack.
const OUT_OF_MEMORY: [&str; 4] = ["memory allocation of", "out of memory", "Cannot allocate memory", "(os error 11)"];
/// A generous fit of what the templates take: so much, and so many times the component's size.
const BASE_MEMORY: u64 = 256 << 20;
const MEMORY_PER_BYTE: u64 = 16;
const ADVICE_STEP: u64 = 256 << 20;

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
    machine: Machine,
    /// The digests of the code that this process's memory does not suffice for.
    too_large: Mutex<HashSet<String>>,
    longest: Duration,
}

impl Compiler {
    pub fn new(program: PathBuf, machine: &Machine) -> Self {
        let slots = Semaphore::new(machine.compilers() as usize);
        Self { program, slots, machine: machine.clone(), too_large: Mutex::default(), longest: MAX_COMPILE_TIME }
    }

    /// Fails for code that has run out of memory before.
    pub fn admit(&self, digest: &str, wasm: &[u8]) -> Result<(), LoadError> {
        let is_too_large = self.too_large.lock().contains(digest);
        if is_too_large { Err(shortage(self.machine.memory_for_compiler(1), wasm.len())) } else { Ok(()) }
    }

    /// Code that its share of the memory does not suffice for is tried once more, alone.
    pub async fn compile(&self, digest: &str, wasm: &[u8]) -> Result<NativeCode, LoadError> {
        let compilers = self.machine.compilers();
        let [share, whole] = [compilers, 1].map(|sharing| self.machine.memory_for_compiler(sharing));
        let mut compiled = self.run(wasm, 1, share).await;
        if matches!(compiled, Err(LoadError::OutOfMemory(_))) && whole > share {
            compiled = self.run(wasm, compilers, whole).await;
        }
        if matches!(compiled, Err(LoadError::OutOfMemory(_))) {
            self.too_large.lock().insert(digest.into());
        }
        compiled
    }

    async fn run(&self, wasm: &[u8], slots: u32, memory: u64) -> Result<NativeCode, LoadError> {
        let _slots = self.slots.acquire_many(slots).await;
        let failed = |error: std::io::Error| LoadError::Compiler(format!("{}: {error}", self.program.display()));
        let mut command = Command::new(&self.program);
        command
            .arg(COMPILE_COMMAND)
            .env(MEMORY_VARIABLE, memory.to_string())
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
            _ if OUT_OF_MEMORY.iter().any(|sign| complaint.contains(sign)) => Err(shortage(memory, wasm.len())),
            Some(code) if code == i32::from(EXIT_INVALID) => Err(LoadError::Invalid(complaint)),
            _ => Err(LoadError::Compiler(format!(
                "{}, with {} MiB of memory allowed: {complaint}",
                output.status,
                memory >> 20
            ))),
        }
    }
}

/// A compile that was cut short does not tell what it would have taken, so the advice is an estimate.
fn shortage(allowed: u64, component_bytes: usize) -> LoadError {
    let estimate = (BASE_MEMORY + MEMORY_PER_BYTE * component_bytes as u64).max(2 * allowed);
    let host = (2 * estimate.min(MAX_COMPILER_MEMORY)).next_multiple_of(ADVICE_STEP) >> 20;
    let advice = if allowed < MAX_COMPILER_MEMORY {
        format!("give the host {host}Mi, as its memory limit or with --memory. It is not tried again until then")
    } else {
        "no compiler gets more, so make the code smaller".into()
    };
    LoadError::OutOfMemory(format!("with {} MiB of memory allowed; {advice}", allowed >> 20))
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
    async fn a_compile_that_lacks_memory_is_tried_alone_and_then_no_more() {
        let dir = tempfile::tempdir().unwrap();
        let program = dir.path().join("hungry");
        let script =
            "echo $WASMFLEET_COMPILER_MEMORY >> \"$0.log\"; echo memory allocation of 8 bytes failed >&2; exit 134";
        std::fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
        let compiler = Compiler::new(program, &Machine { memory: Some(4 << 30), ..Machine::default() });
        let refusal = compiler.compile("large", b"any").await.err().unwrap().to_string();
        assert!(refusal.contains("with 2048 MiB of memory allowed; give the host 8192Mi"), "{refusal}");
        assert_eq!(std::fs::read_to_string(dir.path().join("hungry.log")).unwrap(), "1073741824\n2147483648\n");
        assert_eq!(compiler.admit("large", b"any").unwrap_err().to_string(), refusal);
        compiler.admit("other", b"any").unwrap();
    }

    #[tokio::test]
    async fn a_compile_that_runs_out_of_time_is_refused_and_its_process_ends() {
        let dir = tempfile::tempdir().unwrap();
        let program = dir.path().join("endless");
        std::fs::write(&program, "#!/bin/sh\necho $$ > \"$0.pid\"\nexec sleep 100\n").unwrap();
        std::fs::set_permissions(&program, std::fs::Permissions::from_mode(0o700)).unwrap();
        let compiler = Compiler { longest: Duration::from_secs(3), ..Compiler::new(program, &Machine::default()) };
        let refusal = compiler.compile("any", b"any").await.err().unwrap();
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
