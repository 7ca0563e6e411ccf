//! What a call does to the world: all of it for real, or all of it in a dry run.
//!
//! No other file can tell which of the two a call is. So a new effect needs a method here, whose `match` has to say
//! what a dry run does in its place.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use wasmfleet_clusters::{Catalog, Cluster, Error, Object, Paths, Reads, Result, Target, Written};
use wasmfleet_sandbox::{HttpRequest, HttpResponse, Withheld, abi};

use super::allowance::Allowance;
use super::convert;
use super::dry_run::{Collection, DryRun, ProbeAnswer};
use crate::api::HttpRule;
use crate::context::history::Notes;
use crate::context::{GuestWrite, ModuleContext};
use crate::util::clock::Clock;
use crate::util::random::random_bytes;

#[derive(Clone)]
pub(crate) struct Effects(Mode);

#[derive(Clone)]
enum Mode {
    /// A real call, with the notes for its entry in the Module's history.
    Real(Arc<Notes>),
    DryRun(Arc<DryRun>),
}

/// One read of a guest's, with what it costs a dry run to remember the answer.
pub(super) struct Read<'a> {
    pub cluster: &'a Cluster,
    pub query: &'a abi::Query,
    pub target: &'a Target,
    pub allowance: &'a Allowance,
}

/// An HTTP request of a guest's, with the rule that allows it.
pub(super) struct Outgoing<'a> {
    pub request: &'a HttpRequest,
    pub rule: &'a HttpRule,
    /// The Module's spec no longer allows it, so only the last good revision's dry run can have come to it.
    pub is_withdrawn: bool,
    pub tasks: &'a TaskTracker,
    pub allowance: &'a Allowance,
}

impl Effects {
    pub fn real() -> Self {
        Self(Mode::Real(Arc::default()))
    }

    pub fn dry_run(dry_run: Arc<DryRun>) -> Self {
        Self(Mode::DryRun(dry_run))
    }

    /// For a review that this call asks for. It has its own entry in the history, or is part of the same dry run.
    pub(super) fn for_review(&self) -> Self {
        match &self.0 {
            Mode::Real(_) => Self::real(),
            Mode::DryRun(_) => self.clone(),
        }
    }

    /// A dry run did not happen, so it has no entry in the history.
    pub fn notes(&self) -> Option<&Arc<Notes>> {
        match &self.0 {
            Mode::Real(notes) => Some(notes),
            Mode::DryRun(_) => None,
        }
    }

    /// Runs `report` only in a real call. It is for log lines, Events, metrics, and reports to a probation or a
    /// preview.
    pub(super) fn report(&self, report: impl FnOnce()) {
        match &self.0 {
            Mode::Real(_) => report(),
            Mode::DryRun(_) => {}
        }
    }

    pub(super) async fn report_async(&self, report: impl Future<Output = ()>) {
        match &self.0 {
            Mode::Real(_) => report.await,
            Mode::DryRun(_) => {}
        }
    }

    pub(super) fn unix_millis(&self, clock: &dyn Clock) -> u64 {
        match &self.0 {
            Mode::Real(_) => clock.unix_millis(),
            Mode::DryRun(dry_run) => dry_run.now_ms(),
        }
    }

    pub(super) fn random(&self, bytes: &mut [u8]) {
        match &self.0 {
            Mode::Real(_) => random_bytes(bytes),
            Mode::DryRun(dry_run) => dry_run.rng.fill(bytes),
        }
    }

    /// A dry run asks only once, and sees its own writes in the answer.
    pub(super) async fn read(
        &self,
        Read { cluster, query, target, allowance }: Read<'_>,
        fetch: impl Future<Output = Result<Vec<Arc<Object>>>>,
    ) -> Result<Vec<Arc<Object>>> {
        let fetch = Box::pin(fetch);
        let dry_run = match &self.0 {
            Mode::Real(_) => return fetch.await,
            Mode::DryRun(dry_run) => dry_run,
        };
        let is_live = query.mode == abi::Mode::Live;
        // The guest's name for the cluster is part of it, since two identities may be shown different things.
        let label = format!("{:?}", (&query.cluster, &query.kind, is_live, &query.options, target));
        let label_bytes = label.len();
        let fetch = async {
            let objects = fetch.await;
            // The snapshot shares a cached object with the cache.
            let size = |object: &Arc<Object>| if is_live { object.size } else { size_of::<usize>() };
            allowance.keep(1, label_bytes + objects.iter().flatten().map(size).sum::<usize>());
            objects
        };
        dry_run.read(Collection::new(cluster, &convert::kind(&query.kind)), label, target, fetch).await
    }

    /// As [`Self::read`], for one object from the API server. A real call need not parse it.
    pub(super) async fn get_live(
        &self,
        read: Read<'_>,
        fields: &Paths,
        fetch: impl Future<Output = Result<Option<String>>>,
    ) -> Result<Option<String>> {
        match &self.0 {
            Mode::Real(_) => Ok(fetch.await?.map(|text| fields.select_from(&text))),
            Mode::DryRun(_) => {
                let kind = convert::kind(&read.query.kind);
                let parse = |text: &String| Object::parse_whole(text, &kind).map(Arc::new);
                let objects = self.read(read, async { fetch.await?.iter().map(parse).collect() }).await?;
                Ok(objects.first().map(|object| object.select(fields)))
            }
        }
    }

    pub(super) async fn discover(
        &self,
        cluster: &Cluster,
        ask: impl Future<Output = Result<Arc<Catalog>>>,
    ) -> Result<Arc<Catalog>> {
        match &self.0 {
            Mode::Real(_) => ask.await,
            Mode::DryRun(dry_run) => dry_run.discover(cluster.name(), ask).await,
        }
    }

    /// A probe changes nothing, so a dry run sends it too, once.
    pub(super) async fn probe(
        &self,
        label: &str,
        allowance: &Allowance,
        send: impl Future<Output = ProbeAnswer>,
    ) -> ProbeAnswer {
        match &self.0 {
            Mode::Real(_) => send.await,
            Mode::DryRun(dry_run) => {
                let (status, body) = dry_run.probe(label.into(), send).await?;
                allowance.keep(1, body.len());
                Ok((status, body))
            }
        }
    }

    /// A real request with effects is a task of its own, as a write is. A dry run ends in its place.
    pub(super) async fn send(
        &self,
        Outgoing { request, rule, is_withdrawn, tasks, allowance }: Outgoing<'_>,
        exchange: impl Future<Output = Result<HttpResponse>> + Send + 'static,
    ) -> Result<Result<HttpResponse>, Withheld> {
        match &self.0 {
            Mode::Real(_) if request.has_effects() => {
                let sent = tasks.spawn(exchange.in_current_span());
                Ok(sent.await.unwrap_or_else(|lost| Err(Error::Other(lost.to_string()))))
            }
            Mode::Real(_) => Ok(exchange.await),
            Mode::DryRun(dry_run) => {
                let answer = dry_run.send(request, rule, (!is_withdrawn).then_some(exchange)).await?;
                allowance.keep(2, request.url.len() + answer.as_ref().map_or(0, |response| response.body.0.len()));
                Ok(answer)
            }
        }
    }

    /// Fails unless what the call has read from caches was current. A deletion must not rest on anything less.
    pub(super) async fn confirm_reads(&self, module: &ModuleContext, reads: &Reads) -> Result<()> {
        match &self.0 {
            Mode::Real(_) => {
                module.interceptor.confirm_reads(reads, module.host.clusters.settings().sync_timeout).await
            }
            Mode::DryRun(_) => Ok(()),
        }
    }

    /// Real writes run side by side. A dry run makes them in order, so that the same ones always have the same result.
    pub(super) async fn start_write<T: Send + 'static>(
        &self,
        tasks: &TaskTracker,
        write: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        match &self.0 {
            Mode::Real(_) => tasks.spawn(write.in_current_span()),
            Mode::DryRun(_) => tokio::spawn(std::future::ready(write.await)),
        }
    }

    pub(super) async fn write(
        &self,
        module: &ModuleContext,
        allowance: &Allowance,
        write: GuestWrite<'_>,
    ) -> Result<Written> {
        match &self.0 {
            Mode::Real(_) => module.interceptor.write(write).await,
            Mode::DryRun(dry_run) => Box::pin(simulate(dry_run, allowance, write)).await,
        }
    }
}

async fn simulate(dry_run: &DryRun, allowance: &Allowance, write: GuestWrite<'_>) -> Result<Written> {
    let GuestWrite { cluster, write, .. } = write;
    allowance.check_kept()?;
    let mut written = dry_run.write(cluster, write).await?;
    allowance.keep(2, written.object.as_ref().map_or(0, String::len));
    // A server would answer with a Scale or the like. The object itself may be more than the guest is granted.
    if write.subresource.as_ref().is_some_and(|subresource| subresource != "status") {
        let identity = Paths::projection(&["/kind".into()])?;
        written.object = written.object.map(|object| identity.select_from(&object));
    }
    Ok(written)
}
