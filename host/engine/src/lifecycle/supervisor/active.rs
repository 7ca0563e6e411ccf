//! The replica that runs a Module: it swaps revisions, rolls them back, and writes the status.

use std::sync::Arc;

use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::candidate::Candidate;
use super::decisions;
use super::standby::{Standby, probation_failure};
use super::status::{self, Facts};
use crate::admission::Webhooks;
use crate::api::{self, ConflictingHost, CrdPolicy, Module, READY, ROLLED_BACK, Revisions, Spec, Status, Truth};
use crate::controller::{Runner, evaluate_probation};
use crate::lifecycle::authorization::AuthorizationCheck;
use crate::lifecycle::crds;
use crate::lifecycle::load_task::{LoadEvent, LoadFailure, LoadState, LoadTask};
use crate::lifecycle::loader::{Attempt, Loaded, Loader};
use crate::lifecycle::status_writes::{read_live, write_status};
use crate::revision::probation::{Assessment, Probation, RollbackDecision};
use crate::telemetry::Event;

pub(super) struct Active {
    /// These are read from the status when the term begins. From then on the status is written from them.
    revisions: Revisions,
    /// Loads the spec's own revision.
    loading: LoadTask<Attempt>,
    candidate: Candidate,
    /// These two are about the revision that serves.
    authorization: Option<AuthorizationCheck>,
    assessment: Option<Assessment>,
    /// The task that restores deleted CRDs, with the id of the revision that carries them.
    crd_keeper: Option<(String, AbortOnDropHandle<()>)>,
    written: Status,
    write_error: Option<String>,
}

impl Active {
    /// Starts as after a restart, except that what the standby has loaded serves at once.
    pub fn take_over(standby: &mut Standby, module: &Module, runner: &mut Runner) -> Self {
        let mut active = Self {
            revisions: decisions::revisions_at_takeover(&module.status, standby.unwritten.take()),
            loading: LoadTask::idle(),
            candidate: Candidate::new(module),
            authorization: None,
            assessment: None,
            crd_keeper: None,
            written: module.status.clone(),
            write_error: None,
        };
        if let (Some(loaded), Some(record)) = (standby.loaded.take(), &active.revisions.active)
            && loaded.revision.is_recorded_as(record)
        {
            active.swap_to(loaded, module, runner);
        }
        active.advance_loading(LoadEvent::Wanted, module, runner);
        active.candidate.want(module, active.loader(module, runner), runner);
        active
    }

    pub fn step_down(&mut self, module: &Module, runner: &mut Runner) -> Standby {
        self.catch_up_with_probation(module, runner);
        runner.stand_by();
        runner.context.host.policies.set_observer(module.name(), None);
        let loaded = runner.serving().map(|serving| {
            // Its gauges would go stale beside those of the new leader.
            for key in runner.context.queue.keys() {
                serving.revision.metrics.forget(&key);
            }
            let fallback = serving.ongoing_probation().and_then(|probation| probation.fallback.clone());
            Loaded { revision: serving.revision.clone(), fallback }
        });
        Standby::after_term(loaded, self.revisions.clone(), module, runner)
    }

    pub async fn handle_next_event(&mut self, module: &Module, runner: &mut Runner) {
        tokio::select! {
            biased;
            decision = probation_failure(runner) => self.roll_back(&decision, module, runner),
            ended = self.loading.ended() => {
                self.load_ended(ended.unwrap_or_else(|failure| Attempt::Failed(failure, None)), module, runner);
            }
            ended = self.candidate.loading.ended() => self.candidate.load_ended(ended.flatten(), self.loader(module, runner)),
        }
    }

    pub fn spec_changed(&mut self, before: &Spec, module: &Module, runner: &Runner) {
        if let Some(probation) = runner.ongoing_probation() {
            probation.set_terms(module.spec.probation.clone());
        }
        if decisions::needs_loading(before, &module.spec) {
            self.advance_loading(LoadEvent::Wanted, module, runner);
        }
        self.candidate.want(module, self.loader(module, runner), runner);
    }

    pub fn written(&self) -> &Status {
        &self.written
    }

    pub fn is_starting(&self) -> bool {
        *self.loading.state() == LoadState::Loading
    }

    pub fn stop_background_work(&mut self, module: &Module) {
        self.candidate = Candidate::new(module);
        self.crd_keeper = None;
    }

    fn loader(&self, module: &Module, runner: &Runner) -> Loader {
        Loader::new(module, runner, &self.revisions, self.candidate.loaded.as_ref())
    }

    fn advance_loading(&mut self, event: LoadEvent, module: &Module, runner: &Runner) {
        self.loading.handle(event, self.loader(module, runner).load_spec());
    }

    fn load_ended(&mut self, attempt: Attempt, module: &Module, runner: &mut Runner) {
        if !runner.is_standing_by() {
            self.catch_up_with_probation(module, runner);
        }
        runner.context.host.metrics.count_load(module.name(), matches!(attempt, Attempt::Loaded(_)));
        let event = match attempt {
            Attempt::Loaded(loaded) => {
                self.revisions.activate_in_steps(loaded.revision.record(), &module.spec.probation);
                self.swap_to(loaded, module, runner);
                LoadEvent::Succeeded
            }
            Attempt::Failed(failure, previous) => {
                if self.loading.state().failure().is_none_or(|known| known.message != failure.message) {
                    tracing::error!(module = module.name(), cause = failure.message, "the revision does not load");
                }
                match previous {
                    Some(previous) => self.swap_to(previous, module, runner),
                    // What the standby had loaded is not the active revision, so it must not answer for it.
                    None if runner.is_standing_by() => runner.withdraw(),
                    None => {}
                }
                LoadEvent::Failed(failure)
            }
        };
        self.advance_loading(event, module, runner);
    }

    fn swap_to(&mut self, loaded: Loaded, module: &Module, runner: &mut Runner) {
        let (can_share_keys, Loaded { revision, fallback }) = (loaded.can_share_keys(), loaded);
        let serving = runner.serving();
        let earlier = runner.ongoing_probation();
        let is_same = serving
            .as_ref()
            .is_some_and(|old| old.revision.id == revision.id && old.revision.within == revision.within);
        let gains_fallback = fallback.is_some() && earlier.as_ref().is_some_and(|earlier| earlier.fallback.is_none());
        if is_same && !gains_fallback && !runner.is_standing_by() {
            return;
        }
        // The keys beyond the share would otherwise be served by nobody.
        if !can_share_keys {
            self.revisions.probation_step = None;
        }
        let host = runner.context.host.clone();
        let digest = &revision.guest.digest;
        tracing::info!(module = module.name(), revision = revision.id, digest, "the revision is active");
        let is_swap = serving.is_some_and(|old| old.revision.id != revision.id);
        self.authorization = Some(AuthorizationCheck::start(host.clone(), revision.clone()));
        self.assessment = None;
        // A revision that never passed its probation may have dropped keys, so the keys from before it count.
        let inherited = earlier.map(|earlier| earlier.earlier_keys()).filter(|keys| !keys.is_empty());
        let earlier_keys = inherited.unwrap_or_else(|| runner.context.queue.keys());
        let probation = Probation::of(&self.revisions, fallback, &module.spec.probation, earlier_keys);
        runner.serve(revision, probation, self.revisions.canary_percent());
        host.metrics.count_swap(module.name(), is_swap);
    }

    fn roll_back(&mut self, decision: &RollbackDecision, module: &Module, runner: &mut Runner) {
        let fallback = runner.ongoing_probation().and_then(|probation| Some(probation.fallback.clone()?.bounded));
        let failed = self.revisions.active.as_ref().map_or("", |active| &active.id);
        let action = if fallback.is_some() { "rolled back" } else { "stopped, with none to go back to" };
        let message = format!("revision {failed} was {action}: {}", decision.message);
        tracing::error!(module = module.name(), cause = message, "the revision has failed its probation");
        self.revisions.roll_back(fallback.as_ref().map(|revision| revision.record()), &module.spec.probation, &message);
        match fallback {
            Some(revision) => self.swap_to(Loaded { revision, fallback: None }, module, runner),
            None => runner.withdraw(),
        }
        // The spec may have moved on to a revision that is still loading, or that does not load.
        if self.revisions.rejection_of(&module.spec).is_some() {
            let failure = LoadFailure { reason: ROLLED_BACK, message: message.clone(), is_transient: false };
            self.advance_loading(LoadEvent::Failed(failure), module, runner);
        }
        let context = &runner.context;
        let host = &runner.context.host;
        host.metrics.count_rollback(module.name(), decision.reason);
        if let Ok(event) = Event::new(&json!(module.as_owner()).to_string(), true, ROLLED_BACK, &message, "wasmfleet") {
            host.events.post(host.clusters.local().clone(), event, &context.event_limits);
        }
    }

    /// Rolls back if the probation has failed, and notes how much of its budget is spent.
    fn catch_up_with_probation(&mut self, module: &Module, runner: &mut Runner) {
        if let Some(decision) = runner.ongoing_probation().and_then(|probation| probation.rollback_decision()) {
            self.roll_back(&decision, module, runner);
        }
        if let Some(deletions) = runner.ongoing_probation().and_then(|probation| probation.deletions()) {
            let has_budget = module.spec.probation.max_deletions.is_some();
            self.revisions.deletions_on_probation = (has_budget && deletions > 0).then_some(deletions);
        }
    }

    fn evaluate_probation(&mut self, module: &Module, runner: &mut Runner) {
        let (Some(serving), Some(probation)) = (runner.serving(), runner.ongoing_probation()) else { return };
        let now = runner.context.clock.wall_time();
        let is_due = !module.spec.suspend && self.revisions.has_served_period(&module.spec.probation, now);
        let is_canary = self.revisions.canary_percent().is_some();
        let assessment = evaluate_probation(&probation, &serving, &runner.context, is_due && !is_canary);
        let has_passed_step = is_due && matches!(assessment, Some(Assessment::Clear { is_final: true, .. }));
        // The spec's steps are only about its own revision.
        let is_wanted = serving.revision.spec == module.spec.revision && *self.loading.state() == LoadState::Loaded;
        if is_canary && is_wanted && (has_passed_step || module.spec.probation.steps.is_empty()) {
            self.revisions.take_next_step(&module.spec.probation, api::timestamp());
            let percent = self.revisions.canary_percent();
            tracing::info!(
                module = module.name(),
                revision = serving.revision.id,
                percent = percent.unwrap_or(100),
                "the revision gets more keys"
            );
            self.assessment = None;
            return runner.serve(serving.revision.clone(), Some(probation), percent);
        }
        match (assessment, &self.assessment) {
            // Every new key and every conflict would otherwise have the status written twice.
            (Some(Assessment::Incomplete), Some(Assessment::Clear { .. })) | (None, _) => {}
            (assessment, _) => self.assessment = assessment,
        }
        if !probation.is_ongoing() {
            tracing::info!(
                module = module.name(),
                revision = serving.revision.id,
                "the revision has passed its probation"
            );
            self.revisions.confirm();
            self.advance_loading(LoadEvent::FallbackChanged, module, runner);
        }
    }

    /// Puts back the CRDs of the serving revision if they are deleted.
    fn keep_crds(&mut self, module: &Module, runner: &Runner) {
        let is_wanted = module.spec.crds != CrdPolicy::Skip && !module.spec.suspend && module.spec.unreadable.is_none();
        let revision = match runner.serving() {
            Some(serving) if is_wanted => serving.revision.clone(),
            _ => {
                self.crd_keeper = None;
                return;
            }
        };
        if self.crd_keeper.as_ref().is_none_or(|(id, _)| *id != revision.id) {
            let host = &runner.context.host;
            let id = revision.id.clone();
            let name = module.name().to_owned();
            let cluster = Arc::clone(host.clusters.local());
            let keep = async move {
                loop {
                    crds::until_restored(&cluster, &name, &revision.description.crds).await;
                }
            };
            self.crd_keeper = Some((id, host.spawn_critical::<()>(keep)));
        }
    }

    /// Moves the probation on, and writes the status if it differs from the facts.
    pub async fn report(
        &mut self,
        module: &Module,
        runner: &mut Runner,
        webhooks: &Webhooks,
        conflicting_host: Option<ConflictingHost>,
    ) {
        self.keep_crds(module, runner);
        if let Some(report) = decisions::current_failure_report(&module.status, &self.revisions)
            && runner.ongoing_probation().is_some()
        {
            self.roll_back(&RollbackDecision::for_failures(report.message.clone()), module, runner);
        }
        self.catch_up_with_probation(module, runner);
        self.evaluate_probation(module, runner);
        let facts = Facts {
            preview: self.candidate.report(module, runner).await,
            webhooks: webhooks.state(),
            loading: self.loading.state(),
            revisions: &self.revisions,
            runner,
            refusals: self.authorization.as_ref().and_then(AuthorizationCheck::refusals),
            conflicting_host,
            assessment: self.assessment.as_ref(),
        };
        let host = &runner.context.host;
        let status = status::compute(module, facts);
        let is_ready = status.condition(READY).is_some_and(|ready| ready.status == Truth::True);
        host.metrics.observe_module(module.name(), is_ready && runner.serving().is_some(), &status);
        if status == module.status {
            return;
        }
        let error = match write_status(host, module, &status).await {
            // After a conflict or a deletion, the watch delivers the new state.
            Err(error) if !matches!(error.code(), Some(404 | 409)) => Some(error.to_string()),
            _ => None,
        };
        if error.is_some() && error != self.write_error {
            tracing::warn!(module = module.name(), cause = error, "cannot write the Module's status");
        }
        self.write_error = error;
        self.written = status;
    }

    /// Called after the drain, so that the next leader neither runs what has just failed nor spends a budget again.
    pub async fn write_last_status(&mut self, module: &Module, runner: &mut Runner) {
        self.catch_up_with_probation(module, runner);
        let host = &runner.context.host;
        if self.revisions != module.status.revisions
            && let Ok(Some(live)) = read_live(host, module).await
        {
            let status = Status { revisions: self.revisions.clone(), ..live.status.clone() };
            if let Err(cause) = write_status(host, &live, &status).await {
                tracing::warn!(module = live.name(), %cause, "cannot write the Module's last status");
            }
        }
    }
}
