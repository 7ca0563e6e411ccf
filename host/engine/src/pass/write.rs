//! A guest's writes: grant, policies, probation, API server, cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use wasmfleet_clusters::{Change, Cluster, Error, Mutation, Object, Paths, Result, Write, Written};
use wasmfleet_sandbox::{Pauses, abi};

use super::deletions::DeletionGuard;
use super::{Access, Origin, Pass, consult, convert, options};
use crate::grant::Action;
use crate::preview::Rehearsal;
use crate::queue::OwnWrites;

/// For each cluster, so that one large `submit` does not queue ahead of every other module.
const WRITES_IN_FLIGHT: usize = 16;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(crate) struct OperationOptions {
    dry_run: bool,
    quiet: bool,
    strict: bool,
}

/// Each write is a task of its own, so that stopping the guest does not cut one off halfway.
#[derive(Default)]
pub(super) struct Writes {
    tasks: TaskTracker,
    /// By the cluster's address.
    in_flight: Mutex<HashMap<usize, Arc<Semaphore>>>,
    results: Arc<Results>,
}

#[derive(Default)]
struct Results {
    made: Mutex<OwnWrites>,
    /// Of the objects that the current `submit` will return.
    bytes: AtomicUsize,
    guard: DeletionGuard,
}

impl Writes {
    /// `memo` is for rehearsing the pass on probation.
    pub fn new(memo: Option<String>) -> Self {
        Self { results: Arc::new(Results { guard: DeletionGuard::new(memo), ..Results::default() }), ..Self::default() }
    }

    pub(super) fn guard(&self) -> &DeletionGuard {
        &self.results.guard
    }

    /// Drops the writes that have not been sent, and waits for the others.
    pub async fn settled(&self) -> OwnWrites {
        self.in_flight.lock().values().for_each(|places| places.close());
        self.tasks.close();
        self.tasks.wait().await;
        std::mem::take(&mut self.results.made.lock())
    }

    fn places(&self, cluster: &Arc<Cluster>) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(WRITES_IN_FLIGHT));
        self.in_flight.lock().entry(Arc::as_ptr(cluster).addr()).or_insert_with(new).clone()
    }
}

type Sent = (Arc<Cluster>, JoinHandle<Result<abi::Written>>);

impl Pass {
    pub(super) async fn write_all(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written>> {
        self.writes.results.bytes.store(0, Ordering::Relaxed);
        let (mut sent, mut pauses) = (Vec::new(), Pauses::default());
        for operation in operations {
            pauses.before(&operation).await;
            let label = self.access.notes.as_ref().map(|notes| notes.label_write(&operation)).unwrap_or_default();
            let started = self.start_write(operation, label.clone()).await;
            if let (Err(error), Some(notes)) = (&started, &self.access.notes) {
                notes.wrote(label, Err(error), None);
            }
            sent.push(started);
        }
        let mut results = Vec::new();
        for write in sent {
            results.push(match write {
                Ok((cluster, task)) => {
                    self.slot.aside(&cluster, task).await.unwrap_or_else(|lost| Err(Error::Other(lost.to_string())))
                }
                Err(refused) => Err(refused),
            });
        }
        results
    }

    async fn start_write(&self, operation: abi::Operation, label: String) -> Result<Sent> {
        self.access.allowance.write()?;
        let origin = self.origin()?.clone();
        let (cluster, _) = self.access.cluster(&operation.cluster).await?;
        let (access, results, target) = (self.access.clone(), self.writes.results.clone(), cluster.clone());
        let places = self.writes.places(&cluster);
        let write = async move {
            let _place = places.acquire().await.map_err(|_| Error::Other("the pass was stopped".into()))?;
            let result = target.attempt(&access.reads, Box::pin(write(&access, &origin, operation, &results))).await;
            if let Some(notes) = &access.notes {
                let change = result.as_ref().ok().and_then(|(_, change)| change.clone());
                notes.wrote(label, result.as_ref().map(|(written, _)| written.changed), change);
            }
            result.map(|(written, _)| written)
        };
        // A rehearsal's writes happen in their order, so that the same ones always have the same result.
        let task = match self.access.rehearsal {
            Some(_) => tokio::spawn(std::future::ready(write.await)),
            None => self.writes.tasks.spawn(write.in_current_span()),
        };
        Ok((cluster, task))
    }
}

/// Also returns what it changed, where that is known.
async fn write(
    access: &Access,
    origin: &Origin,
    operation: abi::Operation,
    results: &Results,
) -> Result<(abi::Written, Option<Change>)> {
    let abi::Operation { cluster, kind, namespace, name, subresource, field_manager, change, fields, options: given } =
        operation;
    let (OperationOptions { dry_run, quiet, strict }, fields) =
        (options(given.as_deref())?, Paths::projection(&fields)?);
    let (cluster, place) = access.cluster(&cluster).await?;
    let resource = cluster.resolve(&convert::kind(&kind), Some(&access.reads)).await?;
    resource.check_address(namespace.as_deref(), name.as_deref(), false)?;

    let (mutation, verbs) = convert::mutation(change);
    if quiet && !matches!(mutation, Mutation::Create(_) | Mutation::Replace(_)) {
        let cause = "only a create or a replace can be quiet: any other result may hold someone else's change";
        return Err(Error::Invalid(cause.into()));
    }
    // Applying to a subresource cannot create anything.
    for verb in verbs.iter().take(if subresource.is_some() { 1 } else { verbs.len() }) {
        let action = Action::new(place, verb, &resource, namespace.as_deref());
        access.revision.grant.check(&Action {
            name: name.as_deref(),
            subresource: subresource.as_deref(),
            ..action
        })?;
    }
    let field_manager = field_manager.unwrap_or_else(|| access.services.name.clone());
    let write =
        Write { resource, namespace, name, subresource, field_manager, mutation, dry_run, strict, is_fenced: true };
    consult::about_write(access, origin, place, &write, verbs).await?;
    let is_deletion = matches!(write.mutation, Mutation::Delete(_)) && !dry_run;
    // A test of a guest makes the caches lag on purpose.
    if is_deletion && access.rehearsal.is_none() && access.services.meddler.get().is_none() {
        let timeout = access.services.host.clusters.settings().sync_timeout;
        access.reads.confirm_current(timeout).await?;
    }
    let trial = access.trial.as_ref().filter(|trial| trial.is_open());
    if let Some(trial) = trial {
        Box::pin(results.guard.admit(access, trial, origin, &cluster, &write)).await?;
    }
    let cached = || cluster.peek(&write.resource.kind, &write.key()?).flatten();
    let old = cached();
    let written = match (&access.rehearsal, access.services.meddler.get()) {
        (Some(rehearsal), _) => Box::pin(rehearse(access, rehearsal, &cluster, &write)).await,
        (None, Some(meddler)) => Box::pin(meddler.write(&cluster, &write, access, origin)).await,
        (None, None) => cluster.write(&write, Some(&access.reads)).await,
    };
    if let (Err(error), Some(_)) = (&written, trial) {
        results.guard.note_refusal(&cluster, &write, error);
    }
    let written = written?;
    let stored = || Object::parse_whole(written.object.as_ref()?, &write.resource.kind).ok().map(Arc::new);
    let is_known = old.is_some() || matches!(write.mutation, Mutation::Create(_));
    let new = (written.changed && is_known).then(|| cached().or_else(stored)).flatten();
    let change = new.map(|new| Change { key: new.key.clone(), old, new: Some(new) });
    results.made.lock().extend(written.mark.map(|mark| (mark, quiet && written.changed)));
    let object = written.object.map(|object| fields.select_from(&object));
    let bytes = object.as_ref().map_or(0, String::len);
    if results.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > access.revision.limits.memory {
        return Err(Error::Other("it was written, but the answers are larger than the module's memory".into()));
    }
    Ok((abi::Written { object, changed: written.changed }, change))
}

async fn rehearse(access: &Access, rehearsal: &Rehearsal, cluster: &Cluster, write: &Write) -> Result<Written> {
    access.allowance.check_kept()?;
    let mut written = rehearsal.write(cluster, write).await?;
    access.allowance.keep(2, written.object.as_ref().map_or(0, String::len));
    // A server would answer with a Scale or the like. The object itself may be more than the guest is granted.
    if write.subresource.as_ref().is_some_and(|subresource| subresource != "status") {
        let identity = Paths::projection(&["/kind".into()])?;
        written.object = written.object.map(|object| identity.select_from(&object));
    }
    Ok(written)
}
