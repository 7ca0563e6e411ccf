//! Initialises a Go module ahead of time, so that each call starts from the result.
//!
//! The exports that this calls are in the Go SDK's `internal/snapshot`. The module is interpreted: little of its code
//! runs, and compiling all of it would take most of a minute with controller-runtime.

mod segments;
mod system;

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmfleet_sandbox::LARGEST_COMPONENT;
use wasmi::{CompilationMode, Config, Engine, Linker, Module, Store, TrapCode, Val, WasmParams};
use wasmtime_wizer::{InstanceState, SnapshotVal, ValType, Wizer};

use self::system::System;

const INITIALIZE: &str = "_initialize";
const SCOUT: &str = "wasmfleet-scout";
const WARM: &str = "wasmfleet-warm";
const SCOUTED: &str = "wasmfleet-scouted";
const PREPARE: &str = "wasmfleet-prepare";
const RESUME: &str = "wasmfleet-resume";

/// At least one for each instruction: a jump is charged for the whole block that it enters.
const FUEL: u64 = 40_000_000_000;
const MAX_CALL_DEPTH: usize = 20_000;
const MAX_STACK_BYTES: usize = 64 << 20;
/// What a component has beside its module.
const WRAPPING_BYTES: usize = 1 << 20;

/// No call of such a guest could work, with or without a snapshot.
#[derive(Debug, thiserror::Error)]
#[error("the guest panics as it is initialised:\n{0}")]
pub struct Panic(String);

/// An error says why this module has to be initialised in each call. It blocks for seconds.
pub fn take(module: &[u8]) -> Result<Vec<u8>> {
    let mut wizer = Wizer::new();
    wizer.init_func(PREPARE).func_rename(INITIALIZE, RESUME);
    let (context, instrumented) = wizer.instrument(module).map_err(|error| anyhow!("{error:#}"))?;
    let mut config = Config::default();
    config.compilation_mode(CompilationMode::Lazy).consume_fuel(true);
    config.set_max_recursion_depth(MAX_CALL_DEPTH).set_max_stack_height(MAX_STACK_BYTES);
    let engine = Engine::new(&config);
    let module = Module::new(&engine, instrumented)?;
    ensure!(module.get_export(PREPARE).is_some(), "the program does not import the SDK");

    let scout = scout(&module)?;
    let mut instance = Instance::initialized(&module, System::default())?;
    for address in scout.reported("type").map(str::parse).collect::<Result<BTreeSet<u32>, _>>()? {
        instance.call(WARM, address)?;
    }
    for first_value in scout.reported("generator") {
        instance.call(SCOUTED, first_value.parse::<u64>()?)?;
    }
    instance.call(PREPARE, ())?;
    if let Some(obstacle) = instance.store.data().obstacle() {
        bail!("{obstacle}");
    }
    eprint!("{}", instance.store.data().output());

    // Nothing in it waits, since the instance is at hand.
    let snapshot = futures::FutureExt::now_or_never(wizer.snapshot(&context, &mut instance));
    let snapshot =
        segments::merge(&snapshot.context("Wizer has not finished")?.map_err(|error| anyhow!("{error:#}"))?)?;
    ensure!(
        snapshot.len() + WRAPPING_BYTES <= LARGEST_COMPONENT,
        "with its initialised memory the component would have more than {} MiB",
        LARGEST_COMPONENT >> 20
    );
    Ok(snapshot)
}

/// Reports the types that the guest works with, and what its random generators would give in another build. That runs
/// the guest's own code, so it has an instance of its own, which no call will see.
fn scout(module: &Module) -> Result<System> {
    let mut instance = Instance::initialized(module, System::at_another_time())?;
    // A guest may refuse an empty config in any way. The types that it has named until then still count.
    let _refused = instance.call(SCOUT, ());
    Ok(instance.store.into_data())
}

struct Instance {
    store: Store<System>,
    exports: wasmi::Instance,
}

impl Instance {
    fn initialized(module: &Module, system: System) -> Result<Self> {
        let mut store = Store::new(module.engine(), system);
        store.set_fuel(FUEL)?;
        let mut linker = Linker::new(module.engine());
        system::link(&mut linker, module)?;
        let exports = linker.instantiate_and_start(&mut store, module)?;
        let mut instance = Self { store, exports };
        instance.call(INITIALIZE, ())?;
        Ok(instance)
    }

    fn call(&mut self, name: &str, arguments: impl WasmParams) -> Result<()> {
        let function = self.exports.get_typed_func::<_, ()>(&self.store, name)?;
        let Err(error) = function.call(&mut self.store, arguments) else { return Ok(()) };
        if error.as_trap_code() == Some(TrapCode::OutOfFuel) {
            bail!("initialisation has not ended after {FUEL} instructions");
        }
        if error.as_trap_code().is_some() || error.i32_exit_status().is_some() {
            let output = self.store.data().output().trim_end().to_owned();
            ensure!(!output.lines().any(|line| line.starts_with("panic: ")), Panic(output));
            bail!("initialisation crashes: {error}\n{output}");
        }
        bail!("{error}")
    }
}

/// Wizer asks only for the exports that it has added.
impl InstanceState for Instance {
    async fn global_get(&mut self, name: &str, _: ValType) -> SnapshotVal {
        match self.exports.get_global(&self.store, name).expect("Wizer exports each global").get(&self.store) {
            Val::I32(value) => SnapshotVal::I32(value),
            Val::I64(value) => SnapshotVal::I64(value),
            Val::F32(value) => SnapshotVal::F32(value.to_bits()),
            Val::F64(value) => SnapshotVal::F64(value.to_bits()),
            other => unreachable!("Wizer refuses references and the interpreter vectors, yet {name} is {other:?}"),
        }
    }

    async fn memory_contents(&mut self, name: &str, contents: impl FnOnce(&[u8]) + Send) {
        contents(self.exports.get_memory(&self.store, name).expect("Wizer exports each memory").data(&self.store));
    }
}
