//! The part of WASI that Go's runtime needs to start. It answers alike in every build, so that the same source gives
//! the same component. Any other import ends the attempt, since only a host can answer it.

use anyhow::Result;
use wasmi::{Caller, Error, Extern, Linker, Module, Val};

const WASI: &str = "wasi_snapshot_preview1";
/// As on a host. Some libraries read the program's name as they start.
const ARGUMENT: &[u8] = b"guest\0";
/// It tells the SDK to record what a snapshot would freeze. The guest's own code does not see it.
const VARIABLE: &[u8] = b"WASMFLEET_SNAPSHOT=1\0";
/// The SDK finds the times that were taken by this value, so it has an odd nanosecond.
const WALL_CLOCK_NS: u64 = 1_767_225_600_918_273_645;
/// A host's monotonic clock starts here in each call. The build's must stay below, or time would run backwards.
const FIRST_TICK_NS: u64 = 1_000_000;
const MAX_SLEEP_NS: u64 = 100_000_000;
const SLEEPS: &str = "initialisation sleeps, or waits for a timer";
const MAX_OUTPUT_BYTES: usize = 1 << 20;

const REPORT_FD: usize = 3;
const SUCCESS: i32 = 0;
const BAD_DESCRIPTOR: i32 = 8;
const SUBSCRIPTION_TIMEOUT_AT: usize = 24;
const EVENT_BYTES: usize = 32;
const FDSTAT_BYTES: usize = 24;

#[derive(Default)]
pub(super) struct System {
    later_ns: u64,
    slept_ns: u64,
    random_bytes: usize,
    /// Both stdout and stderr.
    output: Vec<u8>,
    /// Lines from the SDK, each of which begins with a topic.
    report: String,
}

pub(super) fn link(linker: &mut Linker<System>, module: &Module) -> Result<()> {
    // Go imports a function once for each package that declares it.
    linker.allow_shadowing(true);
    for import in module.imports() {
        let Some(signature) = import.ty().func() else { continue };
        let (interface, name) = (import.module().to_owned(), import.name().to_owned());
        let answer = move |mut caller: Caller<'_, System>, arguments: &[Val], results: &mut [Val]| {
            if interface != WASI {
                return Err(Error::new(format!("initialisation calls the host, with {name} of {interface}")));
            }
            let memory = caller.get_export("memory").and_then(Extern::into_memory);
            let (memory, system) =
                memory.ok_or_else(|| Error::new("it has no memory"))?.data_and_store_mut(&mut caller);
            let number = |value: &Val| value.i32().unwrap_or_default().cast_unsigned() as usize;
            let errno = system.call(&name, &arguments.iter().map(number).collect::<Vec<_>>(), &mut Memory(memory))?;
            results.fill(Val::I32(errno));
            Ok(())
        };
        linker.func_new(import.module(), import.name(), signature.clone(), answer)?;
    }
    Ok(())
}

impl System {
    /// Each unit of its time differs from the usual one's, and so do its random bytes.
    pub fn at_another_time() -> Self {
        Self { later_ns: 90_061_001_001_002, random_bytes: 1 << 20, ..Self::default() }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.output).into()
    }

    /// Why no snapshot can be taken of an instance that has run to its end.
    pub fn obstacle(&self) -> Option<&str> {
        self.reported("obstacle").next().or((self.slept_ns >= FIRST_TICK_NS).then_some(SLEEPS))
    }

    pub fn reported(&self, topic: &str) -> impl Iterator<Item = &str> {
        self.report.lines().filter_map(move |line| line.strip_prefix(topic)?.strip_prefix(' '))
    }

    fn call(&mut self, name: &str, arguments: &[usize], memory: &mut Memory) -> Result<i32, Error> {
        match (name, arguments) {
            ("args_sizes_get", &[count, size]) => memory.write_sizes(count, size, ARGUMENT)?,
            ("args_get", &[list, text]) => memory.write_list(list, text, ARGUMENT)?,
            ("environ_sizes_get", &[count, size]) => memory.write_sizes(count, size, VARIABLE)?,
            ("environ_get", &[list, text]) => memory.write_list(list, text, VARIABLE)?,
            ("clock_time_get", &[0, _, time]) => memory.write(time, &(WALL_CLOCK_NS + self.later_ns).to_le_bytes())?,
            // Go's runtime takes zero for a broken clock.
            ("clock_time_get", &[_, _, time]) => memory.write(time, &(self.slept_ns + 1).to_le_bytes())?,
            ("poll_oneoff", &[subscription, event, 1, count]) => {
                self.sleep(u64::from_le_bytes(memory.read(subscription + SUBSCRIPTION_TIMEOUT_AT)?))?;
                memory.write(event, &[0; EVENT_BYTES])?;
                memory.write_number(count, 1)?;
            }
            ("random_get", &[start, length]) => self.fill(memory.slice(start, length)?),
            ("fd_write", &[fd @ 1..=REPORT_FD, vectors, count, written]) => {
                let bytes = memory.gather(vectors, count)?;
                self.keep(fd, &bytes);
                memory.write_number(written, bytes.len())?;
            }
            ("fd_fdstat_get", &[0..=2, status]) => memory.write(status, &[0; FDSTAT_BYTES])?,
            // A guest has no folders, and its standard streams always block.
            ("fd_prestat_get" | "fd_fdstat_set_flags", _) => return Ok(BAD_DESCRIPTOR),
            ("sched_yield" | "adapter_monotonic_clock_set_paused", _) => {}
            ("proc_exit", &[status]) => return Err(Error::i32_exit(status as i32)),
            _ => return Err(Error::new(format!("initialisation calls the host, with {name} of WASI"))),
        }
        Ok(SUCCESS)
    }

    /// The runtime itself sleeps for microseconds at times, and for milliseconds before it reports a panic.
    fn sleep(&mut self, nanoseconds: u64) -> Result<(), Error> {
        self.slept_ns = self.slept_ns.saturating_add(nanoseconds);
        if self.slept_ns < MAX_SLEEP_NS { Ok(()) } else { Err(Error::new(SLEEPS)) }
    }

    /// These bytes only seed hash tables. The SDK refuses a snapshot that would keep any other use of them.
    fn fill(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            self.random_bytes += 1;
            *byte = (self.random_bytes.wrapping_mul(0x9e37_79b9) >> 16) as u8;
        }
    }

    fn keep(&mut self, fd: usize, bytes: &[u8]) {
        if fd == REPORT_FD {
            self.report.push_str(&String::from_utf8_lossy(bytes));
        } else if self.output.len() < MAX_OUTPUT_BYTES {
            self.output.extend(bytes);
        }
    }
}

struct Memory<'a>(&'a mut [u8]);

impl Memory<'_> {
    fn slice(&mut self, start: usize, length: usize) -> Result<&mut [u8], Error> {
        let bytes = self.0.get_mut(start..start.saturating_add(length));
        bytes.ok_or_else(|| Error::new("initialisation gives WASI an address outside its memory"))
    }

    fn read<const N: usize>(&mut self, start: usize) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.slice(start, N)?);
        Ok(bytes)
    }

    fn write(&mut self, start: usize, bytes: &[u8]) -> Result<(), Error> {
        self.slice(start, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn write_number(&mut self, start: usize, number: usize) -> Result<(), Error> {
        self.write(start, &(number as u32).to_le_bytes())
    }

    /// For a list of this one string.
    fn write_sizes(&mut self, count: usize, size: usize, only: &[u8]) -> Result<(), Error> {
        self.write_number(count, 1)?;
        self.write_number(size, only.len())
    }

    fn write_list(&mut self, list: usize, text: usize, only: &[u8]) -> Result<(), Error> {
        self.write_number(list, text)?;
        self.write(text, only)
    }

    /// Each vector is an address and a length.
    fn gather(&mut self, vectors: usize, count: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        for vector in (vectors..).step_by(8).take(count) {
            let start = u32::from_le_bytes(self.read(vector)?);
            let length = u32::from_le_bytes(self.read(vector + 4)?);
            bytes.extend_from_slice(self.slice(start as usize, length as usize)?);
        }
        Ok(bytes)
    }
}
