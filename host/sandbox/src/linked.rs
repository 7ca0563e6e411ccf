//! A component linked against the WIT, and the choice of where each instance of it is made.

use std::sync::Arc;

use tokio::sync::{OnceCell, SemaphorePermit};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Engine, Result};

use crate::Machine;
use crate::adapter::{self, module, reconciler, reviewer};
use crate::guest::State;
use crate::native::code_cache;
use crate::pool::Pool;

/// An engine allocates in one way only, so there are two. They run the same native code.
pub(crate) struct Engines {
    pub pool: Option<Pool>,
    on_demand: Linker<State>,
}

impl Engines {
    pub fn new(machine: &Machine) -> Result<Self> {
        Ok(Self { pool: Pool::new(machine), on_demand: adapter::linker(&Engine::new(&crate::config())?)? })
    }

    /// The engines in order of preference.
    pub fn all(&self) -> Vec<Engine> {
        self.pool.iter().map(|pool| &pool.linker).chain([&self.on_demand]).map(|it| it.engine().clone()).collect()
    }

    fn pool_of(&self, component: &Component) -> Option<&Pool> {
        self.pool.as_ref().filter(|pool| Engine::same(pool.linker.engine(), component.engine()))
    }
}

pub(crate) struct Linked {
    pub code: InstancePre<State>,
    pub module: module::GuestIndices,
    pub reconciler: Option<reconciler::GuestIndices>,
    pub reviewer: Option<reviewer::GuestIndices>,
}

impl Linked {
    fn new(component: &Component, engines: &Engines) -> Result<Self> {
        let code =
            engines.pool_of(component).map_or(&engines.on_demand, |pool| &pool.linker).instantiate_pre(component)?;
        let module = module::GuestIndices::new(&code)?;
        let (reconciler, reviewer) = match (reconciler::GuestIndices::new(&code), reviewer::GuestIndices::new(&code)) {
            (Err(neither), Err(_)) => return Err(neither),
            (reconciler, reviewer) => (reconciler.ok(), reviewer.ok()),
        };
        Ok(Self { code, module, reconciler, reviewer })
    }
}

pub(crate) struct Loaded {
    pub usual: Linked,
    /// For calls that find the pool full. It doubles the code in memory, so it is made only when one does.
    overflow: OnceCell<Linked>,
    pub engines: Arc<Engines>,
}

impl Loaded {
    pub fn new(component: &Component, engines: Arc<Engines>) -> Result<Self> {
        Ok(Self { usual: Linked::new(component, &engines)?, overflow: OnceCell::new(), engines })
    }

    /// The permit has to outlive the instance's store.
    pub async fn slot(&self) -> Result<(&Linked, Option<SemaphorePermit<'_>>)> {
        let component = self.usual.code.component();
        let Some(pool) = self.engines.pool_of(component) else { return Ok((&self.usual, None)) };
        if let Some(slot) = pool.try_slot() {
            return Ok((&self.usual, Some(slot)));
        }
        let component = component.clone();
        let engines = self.engines.clone();
        let on_demand = [engines.on_demand.engine().clone()];
        let link = move || Linked::new(&code_cache::copy(&component, &on_demand)?, &engines);
        Ok((self.overflow.get_or_try_init(async || tokio::task::spawn_blocking(link).await?).await?, None))
    }
}
