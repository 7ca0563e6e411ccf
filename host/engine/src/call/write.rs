//! A guest's writes: grant, policies, probation, API server, cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use wasmfleet_clusters::{Change, Cluster, Error, Mutation, Object, Paths, Result, Write};
use wasmfleet_sandbox::{Pauses, abi};

use super::convert::{self, options};
use super::deletions::DeletionGuard;
use super::recording::{body_of, write_label};
use super::{CallContext, GuestCall, Origin, consult};
use crate::api::Action;
use crate::context::GuestWrite;
use crate::context::history::{self, Notes};
use crate::grant::Permission;
use crate::queue::OwnWrites;

/// The limit is for each cluster, so that one large `submit` does not queue ahead of every other module.
const WRITES_IN_FLIGHT: usize = 16;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(crate) struct OperationOptions {
    dry_run: bool,
    quiet: bool,
    strict: bool,
    grace_period_seconds: Option<i64>,
    default_propagation: bool,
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
    /// The size of the objects that the current `submit` will return.
    bytes: AtomicUsize,
    guard: DeletionGuard,
}

impl Writes {
    /// The dry runs that guard its deletions start from the same `memo`.
    pub fn on_probation(memo: Option<String>) -> Self {
        Self { results: Arc::new(Results { guard: DeletionGuard::new(memo), ..Results::default() }), ..Self::default() }
    }

    pub(super) fn guard(&self) -> &DeletionGuard {
        &self.results.guard
    }

    pub(super) fn tasks(&self) -> &TaskTracker {
        &self.tasks
    }

    /// Drops the writes that have not been sent, and waits for the others.
    pub async fn settled(&self) -> OwnWrites {
        for places in self.in_flight.lock().values() {
            places.close();
        }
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

impl GuestCall {
    pub(super) async fn write_all(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written>> {
        self.writes.results.bytes.store(0, Ordering::Relaxed);
        let mut sent = Vec::new();
        let mut pauses = Pauses::default();
        for operation in operations {
            pauses.before(&operation).await;
            let notes = self.context.effects.notes();
            let mut label = String::new();
            if let Some(notes) = notes {
                notes.saw_body(&operation.kind.kind, body_of(&operation.change).unwrap_or("null"));
                label = Notes::cut(&write_label(&operation));
            }
            let started = self.start_write(operation, label.clone()).await;
            if let (Err(error), Some(notes)) = (&started, notes) {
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
        self.context.allowance.write()?;
        let origin = self.origin()?.clone();
        let (cluster, _) = self.context.cluster(&operation.cluster).await?;
        let context = self.context.clone();
        let results = self.writes.results.clone();
        let target = cluster.clone();
        let places = self.writes.places(&cluster);
        let write = async move {
            let _place = places.acquire().await.map_err(|_| Error::Other("the reconcile was stopped".into()))?;
            let result = target.attempt(&context.reads, Box::pin(write(&context, &origin, operation, &results))).await;
            let (result, effect) = match result {
                Ok((written, effect)) => (Ok(written), effect),
                Err(error) => (Err(error), None),
            };
            if let Some(notes) = context.effects.notes() {
                notes.wrote(label, result.as_ref().map(|written| written.changed), effect);
            }
            result
        };
        Ok((cluster, self.context.effects.start_write(&self.writes.tasks, write).await))
    }
}

/// Also returns what it changed, where that is known.
async fn write(
    context: &CallContext,
    origin: &Origin,
    operation: abi::Operation,
    results: &Results,
) -> Result<(abi::Written, Option<(Change, history::Sent)>)> {
    let abi::Operation { cluster, kind, namespace, name, subresource, field_manager, change, fields, options: given } =
        operation;
    let OperationOptions { dry_run, quiet, strict, grace_period_seconds, default_propagation } =
        options(given.as_deref())?;
    let fields = Paths::projection(&fields)?;
    let (cluster, place) = context.cluster(&cluster).await?;
    let resource = cluster.resolve(&convert::kind(&kind), Some(&context.reads)).await?;
    resource.check_address(namespace.as_deref(), name.as_deref(), false)?;

    let (mut mutation, verbs) = convert::mutation(change);
    if let Mutation::Delete(deletion) = &mut mutation {
        deletion.grace_period_seconds = grace_period_seconds;
        if default_propagation {
            deletion.propagation = None;
        }
    } else if grace_period_seconds.is_some() || default_propagation {
        return Err(Error::Invalid("only a deletion takes gracePeriodSeconds or defaultPropagation".into()));
    }
    if quiet && !matches!(mutation, Mutation::Create(_) | Mutation::Replace(_)) {
        let cause = "only a create or a replace can be quiet: any other result may hold someone else's change";
        return Err(Error::Invalid(cause.into()));
    }
    // Applying to a subresource cannot create anything.
    let needed_verbs = if subresource.is_some() { &verbs[..1] } else { verbs };
    for verb in needed_verbs {
        let action = Action::new(place, verb, &resource, namespace.as_deref());
        context.authorize(Permission::Action(Action {
            name: name.as_deref(),
            subresource: subresource.as_deref(),
            ..action
        }))?;
    }
    let field_manager = field_manager.unwrap_or_else(|| context.module.name.clone());
    let write =
        Write { resource, namespace, name, subresource, field_manager, mutation, dry_run, strict, is_fenced: true };
    consult::about_write(context, origin, place, &write, verbs).await?;
    if matches!(write.mutation, Mutation::Delete(_)) && !dry_run {
        context.effects.confirm_reads(&context.module, &context.reads).await?;
    }
    let probation = context.ongoing_probation();
    if let Some(probation) = probation {
        Box::pin(results.guard.admit_write(context, probation, origin, &cluster, &write)).await?;
    }
    let cached = || cluster.peek(&write.resource.kind, &write.key()?).flatten();
    let old = cached();
    let primary = &context.controller(origin).primary;
    let outgoing = GuestWrite { cluster: &cluster, write: &write, reads: &context.reads, key: &origin.key, primary };
    let written = context.effects.write(&context.module, &context.allowance, outgoing).await;
    if let (Err(error), Some(_)) = (&written, probation) {
        results.guard.note_refusal(&cluster, &write, error);
    }
    let written = written?;
    let stored = || Object::parse_whole(written.object.as_ref()?, &write.resource.kind).ok().map(Arc::new);
    let is_new = matches!(write.mutation, Mutation::Create(_));
    let is_known = written.changed && written.mark.is_some() && (is_new || old.is_some());
    // The cache may have moved on to someone else's change already.
    let new = if is_known { cached().filter(|held| held.mark() == written.mark).or_else(stored) } else { None };
    let change = new.map(|new| Change { key: new.key.clone(), old: old.filter(|_| !is_new), new: Some(new) });
    results.made.lock().extend(written.mark.map(|mark| (mark, quiet && written.changed)));
    let object = written.object.map(|object| fields.select_from(&object));
    let bytes = object.as_ref().map_or(0, String::len);
    if results.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > context.revision.limits.memory {
        return Err(Error::Other("it was written, but the answers are larger than the module's memory".into()));
    }
    let sent = history::Sent { is_to_status: write.subresource.as_deref() == Some("status"), mutation: write.mutation };
    Ok((abi::Written { object, changed: written.changed }, change.map(|change| (change, sent))))
}
