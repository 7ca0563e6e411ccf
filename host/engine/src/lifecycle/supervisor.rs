//! Follows one Module: loads what its spec asks for, swaps when that has worked, goes back if it fails, and reports.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Mutation, Write};

use super::authorization::{Verdict, review_until_allowed};
use super::candidate::Candidate;
use super::loading::{Attempt, Loader, Loading};
use super::revision::{LoadFailure, Revision};
use super::source::Known;
use super::status::{self, Facts, Progress};
use super::trial::{Conviction, Trial};
use crate::admission::Webhooks;
use crate::api::{self, Module, READY, ROLLED_BACK, Revisions, Truth};
use crate::engine::Shared;
use crate::runner::Runner;
use crate::telemetry::Event;

/// How often the status is compared with the facts, and so the most that a failing key can have it written.
const STATUS_PERIOD: Duration = Duration::from_millis(500);

/// The Module's latest state. None while it does not exist, or is another host's.
pub(crate) type Latest = watch::Receiver<Option<Arc<Module>>>;

/// Runs the Module that `latest` holds now, until that very object is gone or the host stops. Returns after the drain.
pub(crate) async fn supervise(host: Arc<Shared>, mut latest: Latest) {
    let Some(first) = latest.borrow_and_update().clone() else { return };
    let mut supervisor = Supervisor::new(first.clone(), host.clone());
    loop {
        let trial = supervisor.trial();
        let conviction = async {
            let Some(trial) = &trial else { return std::future::pending().await };
            trial.conviction().await
        };
        tokio::select! {
            biased;
            () = host.shutdown.cancelled() => break,
            conviction = conviction => supervisor.roll_back(&conviction),
            attempt = supervisor.loading.ended() => supervisor.conclude(attempt.unwrap_or_else(|failure| Attempt::Failed(failure, None))),
            ended = supervisor.candidate.loading.ended() => supervisor.candidate.conclude(ended, supervisor.loader()),
            changed = latest.changed() => {
                let current = latest.borrow_and_update().clone();
                let Some(module) = current.filter(|module| changed.is_ok() && module.metadata.uid == first.metadata.uid) else { break };
                let is_own_echo = module.metadata.generation == supervisor.module.metadata.generation && module.status == supervisor.written;
                supervisor.want(module);
                // Or a preview whose counts keep moving would have each write cause the next.
                if is_own_echo {
                    continue;
                }
            }
            () = tokio::time::sleep(STATUS_PERIOD) => {}
        }
        host.shutdown.run_until_cancelled(supervisor.report()).await;
    }
    let Supervisor { runner, webhooks, candidate, .. } = supervisor;
    drop(candidate);
    host.policies.shadow(first.name(), None);
    if !host.shutdown.is_cancelled() {
        host.policies.serve(first.name(), None);
        webhooks.withdraw().await;
    }
    runner.drain().await;
    host.metrics.forget_module(first.name());
    tracing::info!(module = first.name(), "the module has stopped");
}

struct Supervisor {
    host: Arc<Shared>,
    module: Arc<Module>,
    runner: Runner,
    /// Taken from the status at the start. From then on the status follows this.
    revisions: Revisions,
    progress: Progress,
    failures: u32,
    loading: Loading<Attempt>,
    candidate: Candidate,
    webhooks: Webhooks,
    authorization: (watch::Receiver<Verdict>, Option<AbortOnDropHandle<()>>),
    written: api::Status,
    status_error: Option<String>,
}

impl Supervisor {
    fn new(module: Arc<Module>, host: Arc<Shared>) -> Self {
        let mut supervisor = Self {
            runner: Runner::new(module.name(), host.clone()),
            revisions: module.status.revisions.clone(),
            progress: Progress::Loading,
            failures: 0,
            loading: Loading::idle(),
            candidate: Candidate::new(&module),
            webhooks: Webhooks::new(host.clone(), &module),
            authorization: (watch::channel(None).1, None),
            written: module.status.clone(),
            status_error: None,
            host,
            module,
        };
        supervisor.runner.suspend(supervisor.module.spec.suspend);
        supervisor.loading = Loading::start(0, supervisor.loader().run());
        supervisor.candidate.want(supervisor.loader(), &supervisor.runner);
        supervisor
    }

    fn trial(&self) -> Option<Arc<Trial>> {
        self.runner.serving()?.trial.clone().filter(|trial| trial.is_open())
    }

    fn loader(&self) -> Loader {
        let (serving, candidate) = (self.runner.serving(), self.candidate.revision());
        let loaded = serving
            .iter()
            .map(|serving| serving.revision.clone())
            .chain(self.trial().and_then(|trial| trial.fallback.clone()));
        let guests = loaded
            .chain(candidate.map(|(revision, _)| revision.clone()))
            .map(|revision| revision.guest.clone())
            .collect();
        // The candidate first, so that what is promoted is what was previewed.
        let previewed = candidate.map(|(_, record)| record).or(self
            .module
            .status
            .candidate
            .as_ref()
            .map(|candidate| &candidate.record));
        Loader {
            host: self.host.clone(),
            name: self.module.name().into(),
            spec: self.module.spec.clone(),
            revisions: self.revisions.clone(),
            known: Known { records: previewed.into_iter().chain(self.revisions.records()).cloned().collect(), guests },
            is_serving: serving.is_some(),
        }
    }

    fn want(&mut self, module: Arc<Module>) {
        let (before, spec) = (std::mem::replace(&mut self.module, module.clone()), &module.spec);
        if before.spec == *spec {
            return;
        }
        self.runner.suspend(spec.suspend);
        self.trial().iter().for_each(|trial| trial.set_terms(spec.probation.clone()));
        if (&before.spec.revision, before.spec.crds, &before.spec.probation)
            != (&spec.revision, spec.crds, &spec.probation)
        {
            (self.progress, self.failures) = (Progress::Loading, 0);
            self.loading = Loading::start(0, self.loader().run());
        }
        self.candidate.want(self.loader(), &self.runner);
    }

    fn conclude(&mut self, attempt: Attempt) {
        self.host.metrics.count_load(self.module.name(), matches!(attempt, Attempt::Loaded(..)));
        match attempt {
            Attempt::Loaded(revision, fallback) => {
                self.progress = Progress::Loaded;
                self.revisions.activate(revision.record(), &self.module.spec.probation);
                self.swap_to(revision, fallback);
            }
            Attempt::Failed(failure, active) => {
                if !matches!(&self.progress, Progress::Failed(known) if known.message == failure.message) {
                    tracing::error!(module = self.module.name(), cause = failure.message, "the revision does not load");
                }
                active.into_iter().for_each(|(revision, fallback)| self.swap_to(revision, fallback));
                self.failures += 1;
                if failure.may_pass {
                    self.loading = Loading::start(self.failures, self.loader().run());
                }
                self.progress = Progress::Failed(failure);
            }
        }
    }

    fn swap_to(&mut self, revision: Arc<Revision>, fallback: Option<Arc<Revision>>) {
        if self
            .runner
            .serving()
            .is_some_and(|serving| (&serving.revision.id, &serving.revision.within) == (&revision.id, &revision.within))
        {
            return;
        }
        tracing::info!(
            module = self.module.name(),
            revision = revision.id,
            digest = revision.guest.digest,
            "the revision is active"
        );
        let (sender, verdict) = watch::channel(None);
        let review = tokio::spawn(review_until_allowed(self.host.clone(), revision.clone(), sender));
        self.authorization = (verdict, Some(AbortOnDropHandle::new(review)));
        let (terms, deletions) =
            (self.module.spec.probation.clone(), self.revisions.deletions_on_probation.unwrap_or(0));
        self.runner.serve(revision, self.revisions.is_on_probation().then(|| Trial::new(fallback, terms, deletions)));
    }

    fn roll_back(&mut self, Conviction { reason, message }: &Conviction) {
        let (name, fallback) = (self.module.name().to_owned(), self.trial().and_then(|trial| trial.fallback.clone()));
        let failed = self.revisions.active.as_ref().map_or("", |active| &active.id);
        let message = format!(
            "revision {failed} was {}: {message}",
            if fallback.is_some() { "rolled back" } else { "stopped, with none to go back to" }
        );
        tracing::error!(module = name, cause = message, "the revision has failed its probation");
        self.revisions.roll_back(
            fallback.as_ref().map(|revision| revision.record()),
            &self.module.spec.probation,
            &message,
        );
        match fallback {
            Some(revision) => self.swap_to(revision, None),
            None => self.runner.withdraw(),
        }
        // The spec may have moved on to a revision that is still loading, or that does not load.
        if self.revisions.rejection_of(&self.module.spec).is_some() {
            (self.loading, self.progress) = (
                Loading::idle(),
                Progress::Failed(LoadFailure { reason: ROLLED_BACK, message: message.clone(), may_pass: false }),
            );
        }
        self.host.metrics.count_rollback(&name, reason);
        if let Ok(event) = Event::new(&self.module.as_owner().to_string(), true, ROLLED_BACK, &message, "wasmfleet") {
            self.host.events.post(self.host.clusters.local().clone(), event, &self.runner.services.event_limits);
        }
    }

    /// A revision is good once its time is up and every key has had its turn.
    fn advance_probation(&mut self) {
        let (Some(trial), Some(serving), Some(active)) = (self.trial(), self.runner.serving(), &self.revisions.active)
        else {
            return;
        };
        self.revisions.deletions_on_probation =
            Some(trial.deletions()).filter(|count| *count > 0 && self.module.spec.probation.max_deletions.is_some());
        let age = humantime::parse_rfc3339(&active.since).ok().and_then(|since| since.elapsed().ok());
        let is_due =
            self.module.spec.probation.period().is_ok_and(|period| age >= Some(period)) && !self.module.spec.suspend;
        if is_due
            && serving.primaries.iter().all(|primary| primary.check().is_ok())
            && trial.pass(&self.runner.services.inbox.keys())
        {
            tracing::info!(module = self.module.name(), revision = active.id, "the revision has passed its probation");
            self.revisions.confirm();
            // One that is still loading would fall back to the revision before this.
            if !matches!(self.progress, Progress::Loaded) {
                self.loading = Loading::start(self.failures, self.loader().run());
            }
        }
    }

    async fn report(&mut self) {
        self.advance_probation();
        let (module, authorization) = (self.module.clone(), self.authorization.0.borrow().clone());
        let facts = Facts {
            preview: self.candidate.report(&module, &self.runner).await,
            webhooks: self.webhooks.state(),
            progress: &self.progress,
            revisions: &self.revisions,
            runner: &self.runner,
            authorization,
        };
        let status = status::compute(&module, facts);
        let ready =
            status.condition(READY).is_some_and(|ready| ready.status == Truth::True) && self.runner.serving().is_some();
        self.host.metrics.observe_module(module.name(), ready, self.runner.services.inbox.depth());
        if status == module.status {
            return;
        }
        let write = async {
            let modules = self.host.clusters.local().objects(api::API_VERSION, api::KIND, None).await?;
            let object = json!({"metadata": module.metadata, "status": status});
            let replace = modules.write(Some(module.name()), Mutation::Replace(object.to_string()));
            modules.send(Write { subresource: Some("status".into()), ..replace }).await
        };
        // After a conflict or a deletion, the watch brings the news.
        let error =
            write.await.err().filter(|error| !matches!(error.code(), Some(404 | 409))).map(|error| error.to_string());
        if error.is_some() && error != self.status_error {
            tracing::warn!(module = module.name(), cause = error, "cannot write the Module's status");
        }
        (self.status_error, self.written) = (error, status);
    }
}
