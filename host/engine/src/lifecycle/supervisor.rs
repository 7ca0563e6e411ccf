//! Follows one Module: loads what its spec asks for, swaps when that has worked, goes back if it fails, and reports.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::assessment::Assessment;
use super::authorization::{Verdict, review_until_allowed};
use super::candidate::Candidate;
use super::charge::{self, Charge};
use super::loading::{Attempt, Loader, Loading};
use super::revision::{LoadFailure, Revision};
use super::source::Known;
use super::standby::{Pair, Standby};
use super::status::{self, Facts, Progress};
use super::trial::{Conviction, Fallback, Trial};
use super::{crds, probation};
use crate::admission::Webhooks;
use crate::api::{self, CrdPolicy, Module, READY, ROLLED_BACK, Revisions, Truth};
use crate::engine::Shared;
use crate::runner::Runner;
use crate::telemetry::{Event, shorten};

/// How often the status is compared with the facts, and so the most that a failing key can have it written.
const STATUS_PERIOD: Duration = Duration::from_millis(500);
const LAST_REPORT: Duration = Duration::from_secs(2);

/// The Module's latest state. None while it does not exist, or is another host's.
pub(crate) type Latest = watch::Receiver<Option<Arc<Module>>>;

/// Runs the Module that `latest` holds now, until that very object is gone or the host stops. Returns after the drain.
pub(crate) async fn supervise(host: Arc<Shared>, mut latest: Latest) {
    let Some(first) = latest.borrow_and_update().clone() else { return };
    let mut supervisor = Supervisor::new(first.clone(), host.clone());
    let has_panicked = AssertUnwindSafe(follow(&mut supervisor, &mut latest)).catch_unwind().await.is_err();
    if has_panicked {
        host.stop_after_panic();
    }
    // What a supervisor knew when it panicked is not to be written down.
    let is_in_charge = supervisor.is_in_charge() && !has_panicked;
    supervisor.candidate = Candidate::new(&first);
    host.policies.shadow(first.name(), None);
    if !host.shutdown.is_cancelled() {
        host.policies.serve(first.name(), None);
        if is_in_charge {
            supervisor.webhooks.withdraw().await;
        }
    }
    supervisor.crd_keeper = None;
    supervisor.runner.drain().await;
    if is_in_charge {
        let _or_given_up = tokio::time::timeout(LAST_REPORT, supervisor.hand_over()).await;
    }
    host.running.lock().remove(first.name());
    host.options.log_levels.set(first.name(), None);
    if is_in_charge && !host.shutdown.is_cancelled() && host.still_has(&first) && !host.policies.knows(first.name()) {
        charge::release(&host, &first).await;
    }
    host.metrics.forget_module(first.name());
    tracing::info!(module = first.name(), "the module has stopped");
}

/// Returns when the Module is no longer this host's, or the host stops.
async fn follow(supervisor: &mut Supervisor, latest: &mut Latest) {
    let (host, first) = (supervisor.host.clone(), supervisor.module.clone());
    let mut leading = host.leading.subscribe();
    host.shutdown.run_until_cancelled(supervisor.review_charge()).await;
    loop {
        let trial = supervisor.trial();
        let conviction = async {
            let Some(trial) = &trial else { return std::future::pending().await };
            trial.conviction().await
        };
        tokio::select! {
            biased;
            () = host.shutdown.cancelled() => break,
            _ = leading.changed() => {}
            ended = supervisor.standby.loading.ended() => supervisor.conclude_standing_by(ended.flatten()),
            conviction = conviction => supervisor.act_on(conviction).await,
            attempt = supervisor.loading.ended() => supervisor.conclude(attempt.unwrap_or_else(|failure| Attempt::Failed(failure, None))),
            ended = supervisor.candidate.loading.ended() => supervisor.candidate.conclude(ended, supervisor.loader()),
            changed = latest.changed() => {
                let current = latest.borrow_and_update().clone();
                let Some(module) = current.filter(|module| changed.is_ok() && module.metadata.uid == first.metadata.uid) else { break };
                // The watch lags behind a live read, or else etcd has been restored. Only another read can tell.
                if module.is_older_than(&supervisor.module) {
                    supervisor.must_read = true;
                    continue;
                }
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
    charge: Charge,
    in_charge: watch::Sender<bool>,
    standby: Standby,
    /// From a term that ended before it could write its last status: what that said then, and what it should.
    unwritten: Option<(Revisions, Revisions)>,
    webhooks: Webhooks,
    authorization: (watch::Receiver<Verdict>, Option<AbortOnDropHandle<()>>),
    written: api::Status,
    status_error: Option<String>,
    /// `module` may be from a history that is no more.
    must_read: bool,
    assessment: Option<Assessment>,
    /// With the revision whose CRDs it puts back.
    crd_keeper: Option<(String, AbortOnDropHandle<()>)>,
}

impl Supervisor {
    fn new(module: Arc<Module>, host: Arc<Shared>) -> Self {
        let in_charge = watch::Sender::new(false);
        let supervisor = Self {
            runner: Runner::new(module.name(), host.clone()),
            revisions: module.status.revisions.clone(),
            progress: Progress::Loading,
            failures: 0,
            loading: Loading::idle(),
            candidate: Candidate::new(&module),
            charge: Charge::default(),
            standby: Standby::new(None),
            unwritten: None,
            webhooks: Webhooks::new(host.clone(), &module, in_charge.subscribe()),
            in_charge,
            authorization: (watch::channel(None).1, None),
            written: module.status.clone(),
            status_error: None,
            must_read: false,
            assessment: None,
            crd_keeper: None,
            host,
            module,
        };
        supervisor.runner.stand_by();
        supervisor.apply_switches();
        supervisor
    }

    /// The parts of the spec that need no loading.
    fn apply_switches(&self) {
        self.runner.suspend(self.module.spec.suspend);
        self.runner.services.journal.set_recording(self.module.spec.recording.clone());
        self.host.options.log_levels.set(self.module.name(), self.module.spec.log_level);
    }

    fn is_in_charge(&self) -> bool {
        *self.in_charge.borrow()
    }

    async fn review_charge(&mut self) {
        let (mut module, was) = (self.module.clone(), self.is_in_charge());
        let is = self.charge.decide(&self.host, &mut module, was).await;
        self.want(module);
        self.in_charge.send_if_modified(|held| std::mem::replace(held, is) != is);
        match (was, is) {
            (false, true) => self.take_charge(),
            (true, false) => self.give_up_charge(),
            _ => {}
        }
        if !is {
            self.revisions = self.module.status.revisions.clone();
            let loader = self.loader();
            self.standby.follow(loader, &mut self.runner);
        }
    }

    /// As after a restart, except that what stood by need not be loaded.
    fn take_charge(&mut self) {
        (self.revisions, self.written) = (self.module.status.revisions.clone(), self.module.status.clone());
        if let Some((_, own)) = self.unwritten.take().filter(|(written, _)| *written == self.revisions) {
            self.revisions = own;
        }
        self.host.running.lock().insert(self.module.name().into(), Arc::downgrade(&self.runner.services));
        let is_active = |(revision, _): &Pair| {
            self.revisions
                .active
                .as_ref()
                .is_some_and(|active| (&active.id, &active.within) == (&revision.id, &revision.within))
        };
        if let Some((revision, fallback)) = self.standby.loaded.clone().filter(is_active) {
            self.swap_to(revision, fallback);
        }
        (self.progress, self.failures, self.candidate) = (Progress::Loading, 0, Candidate::new(&self.module));
        self.loading = Loading::start(0, self.loader().run());
        self.candidate.want(self.loader(), &self.runner);
        self.standby = Standby::new(None);
    }

    /// Brings the revisions up to date with what the trial has seen.
    fn take_stock(&mut self) {
        if let Some(conviction) = self.trial().and_then(|trial| trial.conviction().now_or_never()) {
            self.roll_back(&conviction);
        }
        let has_budget = self.module.spec.probation.max_deletions.is_some();
        if let Some(trial) = self.trial() {
            self.revisions.deletions_on_probation = Some(trial.deletions()).filter(|count| *count > 0 && has_budget);
        }
    }

    /// After the drain, so that the next leader neither runs what has just failed nor spends a budget again.
    async fn hand_over(&mut self) {
        self.take_stock();
        if self.revisions != self.module.status.revisions
            && let Ok(Some(live)) = charge::read(&self.host, &self.module).await
        {
            let status = api::Status { revisions: self.revisions.clone(), ..live.status.clone() };
            if let Err(cause) = charge::write_status(&self.host, &live, charge::status_update(&live, &status)).await {
                tracing::warn!(module = live.name(), %cause, "cannot write the Module's last status");
            }
        }
    }

    async fn act_on(&mut self, conviction: Conviction) {
        if self.is_in_charge() {
            return self.roll_back(&conviction);
        }
        if let Some(revision) =
            self.standby.following().filter(|_| !self.charge.has_rival && self.revisions.is_on_probation())
        {
            let accusation =
                api::Accusation { revision: revision.into(), message: shorten(&conviction.message).into() };
            let _or_at_the_next_failure =
                self.host.shutdown.run_until_cancelled(charge::accuse(&self.host, &self.module, accusation)).await;
        }
        let loader = self.loader();
        self.standby.serve(&loader, &mut self.runner);
    }

    fn give_up_charge(&mut self) {
        self.take_stock();
        self.unwritten = Some((self.module.status.revisions.clone(), self.revisions.clone()));
        for serving in self.runner.serving().iter() {
            self.runner.services.inbox.keys().iter().for_each(|key| serving.revision.metrics.forget(key));
        }
        self.runner.stand_by();
        self.host.running.lock().remove(self.module.name());
        self.host.policies.shadow(self.module.name(), None);
        let fallback = self.trial().and_then(|trial| trial.fallback.clone());
        self.standby = Standby::new(self.runner.serving().map(|serving| (serving.revision.clone(), fallback)));
        let loader = self.loader();
        self.standby.serve(&loader, &mut self.runner);
        (self.loading, self.candidate, self.authorization) =
            (Loading::idle(), Candidate::new(&self.module), (watch::channel(None).1, None));
    }

    fn conclude_standing_by(&mut self, ended: Result<Pair, LoadFailure>) {
        self.host.metrics.count_load(self.module.name(), ended.is_ok());
        let loader = self.loader();
        self.standby.conclude(ended, loader, &mut self.runner);
    }

    fn trial(&self) -> Option<Arc<Trial>> {
        self.runner.serving()?.trial.clone().filter(|trial| trial.is_open())
    }

    fn loader(&self) -> Loader {
        let (serving, candidate) = (self.runner.serving(), self.candidate.revision());
        let loaded = serving
            .iter()
            .map(|serving| serving.revision.clone())
            .chain(self.trial().and_then(|trial| Some(trial.fallback.clone()?.bounded)))
            .chain(self.standby.loaded.iter().filter_map(|(_, fallback)| Some(fallback.clone()?.bounded)));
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
            is_serving: serving.is_some() && !self.runner.is_standing_by(),
        }
    }

    fn want(&mut self, module: Arc<Module>) {
        let (before, spec) = (std::mem::replace(&mut self.module, module.clone()), &module.spec);
        if before.spec == *spec {
            return;
        }
        self.apply_switches();
        if !self.is_in_charge() {
            return;
        }
        self.trial().iter().for_each(|trial| trial.set_terms(spec.probation.clone()));
        if (&before.spec.revision, before.spec.crds, &before.spec.probation, &before.spec.unreadable)
            != (&spec.revision, spec.crds, &spec.probation, &spec.unreadable)
        {
            (self.progress, self.failures) = (Progress::Loading, 0);
            self.loading = Loading::start(0, self.loader().run());
        }
        self.candidate.want(self.loader(), &self.runner);
    }

    fn conclude(&mut self, attempt: Attempt) {
        if !self.runner.is_standing_by() {
            self.take_stock();
        }
        self.host.metrics.count_load(self.module.name(), matches!(attempt, Attempt::Loaded(..)));
        match attempt {
            Attempt::Loaded(revision, fallback) => {
                self.progress = Progress::Loaded;
                self.revisions.activate(revision.record());
                self.swap_to(revision, fallback);
            }
            Attempt::Failed(failure, active) => {
                if !matches!(&self.progress, Progress::Failed(known) if known.message == failure.message) {
                    tracing::error!(module = self.module.name(), cause = failure.message, "the revision does not load");
                }
                active.into_iter().for_each(|(revision, fallback)| self.swap_to(revision, fallback));
                // What stood by is not what is active.
                if self.runner.is_standing_by() {
                    self.runner.withdraw();
                }
                self.failures += 1;
                if failure.may_pass {
                    self.loading = Loading::start(self.failures, self.loader().run());
                }
                self.progress = Progress::Failed(failure);
            }
        }
    }

    fn swap_to(&mut self, revision: Arc<Revision>, fallback: Option<Fallback>) {
        let gains_fallback = fallback.is_some() && self.trial().is_some_and(|trial| trial.fallback.is_none());
        if !self.runner.is_standing_by()
            && !gains_fallback
            && self.runner.serving().is_some_and(|serving| {
                (&serving.revision.id, &serving.revision.within) == (&revision.id, &revision.within)
            })
        {
            return;
        }
        tracing::info!(
            module = self.module.name(),
            revision = revision.id,
            digest = revision.guest.digest,
            "the revision is active"
        );
        let is_swap = self.runner.serving().is_some_and(|serving| serving.revision.id != revision.id);
        let (sender, verdict) = watch::channel(None);
        let review = tokio::spawn(review_until_allowed(self.host.clone(), revision.clone(), sender));
        self.authorization = (verdict, Some(AbortOnDropHandle::new(review)));
        self.assessment = None;
        let trial = Trial::of(&self.revisions, fallback, &self.module.spec.probation);
        if let Some(trial) = &trial {
            let inherited = self.trial().map(|earlier| earlier.earlier_keys()).filter(|keys| !keys.is_empty());
            trial.set_earlier_keys(inherited.unwrap_or_else(|| self.runner.services.inbox.keys()));
        }
        self.runner.take_up(revision, trial);
        self.host.metrics.count_swap(self.module.name(), is_swap);
    }

    fn roll_back(&mut self, Conviction { reason, message }: &Conviction) {
        let name = self.module.name().to_owned();
        let fallback = self.trial().and_then(|trial| Some(trial.fallback.clone()?.bounded));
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

    /// A revision is good once its time is up, and it has done no worse than the last good one on every key.
    fn advance_probation(&mut self) {
        let (Some(trial), Some(serving), Some(active)) = (self.trial(), self.runner.serving(), &self.revisions.active)
        else {
            return;
        };
        let age = humantime::parse_rfc3339(&active.since).ok().map(|since| since.elapsed().unwrap_or_default());
        let period = self.revisions.probation_period(&self.module.spec.probation);
        let is_due = period.is_ok_and(|period| age >= Some(period)) && !self.module.spec.suspend;
        let assessment = probation::assess(&trial, &serving, &self.runner.services, is_due);
        // Every new key and every conflict would otherwise have the status written twice.
        if assessment != Assessment::Sweeping || !matches!(self.assessment, Some(Assessment::Clear { .. })) {
            self.assessment = Some(assessment);
        }
        if !trial.is_open() {
            tracing::info!(module = self.module.name(), revision = active.id, "the revision has passed its probation");
            self.revisions.confirm();
            // One that is still loading would fall back to the revision before this.
            if !matches!(self.progress, Progress::Loaded) {
                self.loading = Loading::start(self.failures, self.loader().run());
            }
        }
    }

    /// Only the leader puts back CRDs, and only those of the revision that it runs.
    fn keep_crds(&mut self) {
        let spec = &self.module.spec;
        let is_wanted =
            self.is_in_charge() && spec.crds != CrdPolicy::Skip && !spec.suspend && spec.unreadable.is_none();
        let Some(revision) = self.runner.serving().filter(|_| is_wanted).map(|serving| serving.revision.clone()) else {
            self.crd_keeper = None;
            return;
        };
        if self.crd_keeper.as_ref().is_none_or(|(id, _)| *id != revision.id) {
            let (id, name) = (revision.id.clone(), self.module.name().to_owned());
            let cluster = self.host.clusters.local().clone();
            let keep = async move {
                loop {
                    crds::until_restored(&cluster, &name, &revision.description.crds).await;
                }
            };
            self.crd_keeper = Some((id, self.host.spawn_vital::<()>(keep)));
        }
    }

    async fn report(&mut self) {
        crate::failpoint::reach("supervisor");
        if self.must_read
            && let Ok(live) = charge::read(&self.host, &self.module).await
        {
            self.must_read = false;
            if let Some(live) = live {
                self.want(Arc::new(live));
            }
        }
        self.review_charge().await;
        self.keep_crds();
        let is_starting =
            if self.is_in_charge() { matches!(self.progress, Progress::Loading) } else { self.standby.is_starting() };
        if !is_starting && self.webhooks.state().is_some() {
            self.host.starting.lock().remove(self.module.name());
        }
        if !self.is_in_charge() {
            return self.host.metrics.observe_standby(self.module.name(), self.charge.has_rival);
        }
        let is_accused = |accusation: &api::Accusation| {
            self.revisions.active.as_ref().is_some_and(|active| active.id == accusation.revision)
        };
        if let Some(accusation) =
            self.module.status.accusation.clone().filter(is_accused).filter(|_| self.trial().is_some())
        {
            self.roll_back(&Conviction { reason: "failures", message: accusation.message });
        }
        self.take_stock();
        self.advance_probation();
        let (module, authorization) = (self.module.clone(), self.authorization.0.borrow().clone());
        let facts = Facts {
            preview: self.candidate.report(&module, &self.runner).await,
            webhooks: self.webhooks.state(),
            progress: &self.progress,
            revisions: &self.revisions,
            runner: &self.runner,
            authorization,
            rival: self.charge.rival(&self.host),
            assessment: self.assessment.as_ref(),
        };
        let status = status::compute(&module, facts);
        let ready =
            status.condition(READY).is_some_and(|ready| ready.status == Truth::True) && self.runner.serving().is_some();
        self.host.metrics.observe_module(module.name(), ready, &status);
        if status == module.status {
            return;
        }
        let write = charge::write_status(&self.host, &module, charge::status_update(&module, &status));
        // After a conflict or a deletion, the watch brings the news.
        let error =
            write.await.err().filter(|error| !matches!(error.code(), Some(404 | 409))).map(|error| error.to_string());
        if error.is_some() && error != self.status_error {
            tracing::warn!(module = module.name(), cause = error, "cannot write the Module's status");
        }
        (self.status_error, self.written) = (error, status);
    }
}
