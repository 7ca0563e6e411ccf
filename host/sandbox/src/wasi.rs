//! WASI's clocks and randomness come from the [`Host`], so that two calls can be given the same.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand_core::TryRng;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx};

use crate::Host;
use crate::output::Output;

struct FromHost(Arc<dyn Host>);

struct Stopwatch(Arc<dyn Host>, Instant);

/// It is set up when the guest first calls it, which most Rust guests never do.
pub(crate) struct Wasi {
    seed: u128,
    began: Instant,
    in_use: Option<Box<(WasiCtx, [Output; 2])>>,
}

impl Wasi {
    /// The seed is drawn at once, since a recording has it first among the random bytes.
    pub fn new(host: &dyn Host) -> Self {
        let mut seed = [0; 16];
        host.random(&mut seed);
        Self { seed: u128::from_le_bytes(seed), began: Instant::now(), in_use: None }
    }

    pub fn context(&mut self, host: &Arc<dyn Host>) -> &mut WasiCtx {
        let set_up = || {
            let outputs = ["stdout", "stderr"].map(|stream| Output::new(host.clone(), stream));
            Box::new((context(host, &outputs, self.seed, self.began), outputs))
        };
        &mut self.in_use.get_or_insert_with(set_up).0
    }

    pub fn flush_lines(&self) {
        if let Some((_, outputs)) = self.in_use.as_deref() {
            for output in outputs {
                output.flush_line();
            }
        }
    }

    pub fn last_words(&self) -> Option<String> {
        let (_, [_, stderr]) = self.in_use.as_deref()?;
        stderr.last_words()
    }
}

fn context(host: &Arc<dyn Host>, [stdout, stderr]: &[Output; 2], seed: u128, began: Instant) -> WasiCtx {
    let source = || FromHost(host.clone());
    let mut wasi = WasiCtx::builder();
    wasi.stdout(stdout.clone()).stderr(stderr.clone()).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
    // Some libraries read the program's name as they start.
    wasi.arg("guest");
    wasi.wall_clock(source()).secure_random(source()).insecure_random(source());
    // A request for random bytes is bounded, since nothing can interrupt generating them.
    wasi.max_random_size(crate::sizes::MAX_RANDOM_BYTES.into());
    wasi.monotonic_clock(Stopwatch(host.clone(), began));
    wasi.insecure_random_seed(seed).build()
}

impl FromHost {
    fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.random(&mut bytes);
        bytes
    }
}

impl HostWallClock for FromHost {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        Duration::from_millis(self.0.now())
    }
}

impl HostMonotonicClock for Stopwatch {
    fn resolution(&self) -> u64 {
        1_000_000
    }

    /// Never zero, which Go's runtime takes for a broken clock.
    fn now(&self) -> u64 {
        self.0.stopwatch(self.1.elapsed().as_millis() as u64).saturating_add(1).saturating_mul(self.resolution())
    }
}

impl TryRng for FromHost {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(self.bytes()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(self.bytes()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.random(bytes);
        Ok(())
    }
}
