//! One loaded component, and a call into a fresh instance of it.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::SemaphorePermit;
use wasmtime::component::ResourceTable;
use wasmtime::{Store, Trap};
use wasmtime_wasi::{WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use crate::abi::{Failure, Request, Review, Success, Verdict};
use crate::blocking::Blocking;
use crate::epoch::Ticker;
use crate::http::{self, Dispatcher, Outbox, Withheld};
use crate::limits::{Budget, NoRoom, OverLimit, Share};
use crate::linked::{Linked, Loaded};
use crate::output::shorten;
use crate::renewal::Current;
use crate::wasi::Wasi;
use crate::{Host, Limits, sizes};

const MAX_WASI_RESOURCES: usize = 1024;
/// One call may hand over as much as the guest's memory, or this. The host's form of a value can be the larger.
const MIN_COPIED_IN_A_CALL: usize = 32 << 20;

/// Why a call ended without an answer.
#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("the guest trapped: {0}")]
    Trapped(String),
    #[error("the guest {0}")]
    OverLimit(String),
    #[error("the guest {0}")]
    NoRoom(String),
    #[error("the guest was still {doing} at its time limit of {limit:?}")]
    OutOfTime { limit: Duration, doing: String, waited: Duration },
    #[error(transparent)]
    Withheld(Withheld),
}

impl Stopped {
    /// Whether the guest may not be at fault: other guests had the memory, or time ran out in one long call to the
    /// host, which may be a slow server's doing. A loop of quick calls is the guest's fault.
    pub fn may_be_blameless(&self) -> bool {
        matches!(self, Self::NoRoom(_) | Self::Withheld(_))
            || matches!(self, Self::OutOfTime { limit, waited, .. } if *waited > (*limit / 4).min(Duration::from_secs(1)))
    }

    /// A fixed word for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Trapped(_) => "trap",
            Self::OverLimit(_) | Self::NoRoom(_) => "memory",
            Self::OutOfTime { .. } => "timeout",
            Self::Withheld(_) => "withheld",
        }
    }
}

pub(crate) struct State {
    pub host: Arc<dyn Host>,
    pub calls: Calls,
    pub budget: Budget,
    wasi: Wasi,
    http: Outbox,
    resources: ResourceTable,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: self.wasi.context(&self.host), table: &mut self.resources }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http.context, hooks: &mut self.http.hooks, table: &mut self.resources }
    }
}

/// What the guest did last, to explain an abrupt end.
#[derive(Default)]
pub(crate) struct Calls {
    waiting_in: Option<(&'static str, Instant)>,
    pub last_error: Option<String>,
}

impl Calls {
    pub async fn during<T>(&mut self, name: &'static str, call: impl Future<Output = T>) -> T {
        self.waiting_in = Some((name, Instant::now()));
        self.last_error = None;
        let answer = call.await;
        self.waiting_in = None;
        answer
    }
}

#[derive(Clone)]
pub struct Guest {
    pub(crate) current: Arc<Current>,
    pub(crate) ticker: Arc<Ticker>,
    pub(crate) memory: Arc<Share>,
    pub digest: String,
}

impl Guest {
    /// A call keeps this to its end, even if the component moves to a new pool meanwhile.
    fn loaded(&self) -> Arc<Loaded> {
        self.current.lock().clone()
    }

    /// Whether memory is so short that a module with so many calls under way should start no more.
    pub fn is_crowded(&self, calls: usize) -> bool {
        self.memory.is_used_up(calls)
    }

    pub fn reconciles(&self) -> bool {
        self.loaded().usual.reconciler.is_some()
    }

    pub fn reviews(&self) -> bool {
        self.loaded().usual.reviewer.is_some()
    }

    /// The names of its imports and of its exports.
    pub fn interfaces(&self) -> (Vec<String>, Vec<String>) {
        let loaded = self.loaded();
        let code = &loaded.usual.code;
        let component = code.component().component_type();
        let engine = code.engine();
        (
            component.imports(engine).map(|(name, _)| name.into()).collect(),
            component.exports(engine).map(|(name, _)| name.into()).collect(),
        )
    }

    pub async fn describe(
        &self,
        host: Arc<dyn Host>,
        limits: Limits,
        config: &str,
    ) -> Result<Result<String, String>, Stopped> {
        let config = config.to_owned();
        let loaded = self.loaded();
        let (linked, mut call) = Call::begin(self, &loaded, host.clone(), limits).await?;
        let answer = within(limits.timeout, &*host, call.blocking.clone(), &mut call.http, async {
            let instance = linked.code.instantiate_async(&mut call.store).await?;
            linked.module.load(&mut call.store, &instance)?.call_describe(&mut call.store, &config).await
        });
        let answer = answer.await;
        call.finish(answer).map(|answer| answer.map_err(sizes::cut))
    }

    pub async fn reconcile(
        &self,
        host: Arc<dyn Host>,
        limits: Limits,
        request: &Request,
    ) -> Result<Result<Success, Failure>, Stopped> {
        let loaded = self.loaded();
        let (linked, mut call) = Call::begin(self, &loaded, host.clone(), limits).await?;
        let answer = within(limits.timeout, &*host, call.blocking.clone(), &mut call.http, async {
            let Some(export) = &linked.reconciler else { wasmtime::bail!("it exports no reconciler") };
            let instance = linked.code.instantiate_async(&mut call.store).await?;
            export.load(&mut call.store, &instance)?.call_reconcile(&mut call.store, request).await
        });
        let answer = answer.await;
        call.finish(answer).map(|answer| answer.map_err(sizes::failure))
    }

    pub async fn review(
        &self,
        host: Arc<dyn Host>,
        limits: Limits,
        request: &Review,
    ) -> Result<Result<Verdict, String>, Stopped> {
        let loaded = self.loaded();
        let (linked, mut call) = Call::begin(self, &loaded, host.clone(), limits).await?;
        let answer = within(limits.timeout, &*host, call.blocking.clone(), &mut call.http, async {
            let Some(export) = &linked.reviewer else { wasmtime::bail!("it exports no reviewer") };
            let instance = linked.code.instantiate_async(&mut call.store).await?;
            export.load(&mut call.store, &instance)?.call_review(&mut call.store, request).await
        });
        let answer = answer.await;
        call.finish(answer).map(sizes::verdict)
    }
}

/// None if time runs out.
async fn within<T>(
    limit: Duration,
    host: &dyn Host,
    blocking: Arc<Blocking>,
    http: &mut Dispatcher,
    call: impl Future<Output = wasmtime::Result<T>>,
) -> Option<wasmtime::Result<T>> {
    let began = Instant::now();
    let mut call = std::pin::pin!(async {
        tokio::select! {
            biased;
            answer = call => answer,
            error = http.serve(host) => Err(error),
        }
    });
    let time_left = || (limit + host.excused_time()).checked_sub(began.elapsed());
    let mut call = std::future::poll_fn(|context| {
        // A timeout polls once more before it gives up, which would let the guest start another long instruction.
        if blocking.is_large() && time_left().is_none() {
            return Poll::Ready(None);
        }
        blocking.run(|| call.as_mut().poll(context)).map(Some)
    });
    loop {
        if let Ok(answer) = tokio::time::timeout(time_left()?, &mut call).await {
            return answer;
        }
    }
}

struct Call<'a> {
    store: Store<State>,
    /// This is declared after the store, so that the store gives its memory back first.
    _slot: Option<SemaphorePermit<'a>>,
    http: Dispatcher,
    limits: Limits,
    blocking: Arc<Blocking>,
    _ticking: crate::epoch::Ticking,
}

impl<'a> Call<'a> {
    async fn begin(
        guest: &Guest,
        loaded: &'a Loaded,
        host: Arc<dyn Host>,
        limits: Limits,
    ) -> Result<(&'a Linked, Self), Stopped> {
        let no_room = |cause| Stopped::NoRoom(format!("has no room for another instance: {cause:#}"));
        let (linked, slot) = loaded.slot().await.map_err(no_room)?;
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_WASI_RESOURCES);
        let blocking = Arc::new(Blocking::new(linked.code.engine().clone()));
        let wasi = Wasi::new(&*host);
        let budget = Budget::new(limits, guest.memory.clone(), blocking.clone());
        let (outbox, http) = http::channel(budget.another());

        let state = State { host, calls: Calls::default(), budget, wasi, http: outbox, resources };
        let mut store = Store::new(linked.code.engine(), state);
        store.limiter(|state| &mut state.budget);
        store.set_hostcall_fuel(limits.memory.max(MIN_COPIED_IN_A_CALL));
        // Yielding at each tick lets other tasks run, and lets the time limit drop the call.
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        Ok((linked, Self { store, _slot: slot, http, limits, blocking, _ticking: guest.ticker.keep_ticking() }))
    }

    /// `answer` is None if time ran out.
    fn finish<T>(self, answer: Option<wasmtime::Result<T>>) -> Result<T, Stopped> {
        // Freeing a large memory takes long too.
        self.blocking.clone().run(|| self.into_result(answer))
    }

    fn into_result<T>(mut self, answer: Option<wasmtime::Result<T>>) -> Result<T, Stopped> {
        let State { host, calls, budget, wasi, .. } = self.store.data_mut();
        wasi.flush_lines();
        host.used_memory(budget.used);
        let error = match answer {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(error)) => error,
            None => {
                let waiting_in = calls.waiting_in.or(self.http.waiting_since.map(|since| ("an HTTP request", since)));
                let doing = waiting_in.map_or("running".into(), |(call, _)| format!("waiting in {call}"));
                let waited = waiting_in.map_or(Duration::ZERO, |(_, since)| since.elapsed());
                return Err(Stopped::OutOfTime { limit: self.limits.timeout, doing, waited });
            }
        };
        if let Some(Withheld(request)) = error.downcast_ref() {
            return Err(Stopped::Withheld(Withheld(request.clone())));
        }
        if let Some(over) = error.downcast_ref::<OverLimit>() {
            return Err(Stopped::OverLimit(over.to_string()));
        }
        if let Some(full) = error.downcast_ref::<NoRoom>() {
            return Err(Stopped::NoRoom(full.to_string()));
        }
        let cause = error.downcast_ref::<Trap>().map_or_else(|| error.root_cause().to_string(), Trap::to_string);
        Err(Stopped::Trapped(match calls.last_error.take().or_else(|| wasi.last_words()) {
            Some(words) => shorten(&words).to_owned(),
            None => cause.trim_start_matches("wasm trap: ").to_owned(),
        }))
    }
}
