//! Keeps loaded what the leader runs, so that this replica answers its policies and can take over at once.

use tokio_util::task::AbortOnDropHandle;

use super::decisions::Unwritten;
use crate::api::{FailureReport, Module, Record, RevisionSpec, Revisions, Source};
use crate::controller::Runner;
use crate::lifecycle::load_task::{LoadEvent, LoadFailure, LoadState, LoadTask};
use crate::lifecycle::loader::{Loaded, Loader};
use crate::lifecycle::source;
use crate::revision::probation::{Probation, RollbackDecision};
use crate::util::text::shorten;

pub(super) struct Standby {
    /// What the status says is active.
    following: Option<Record>,
    loading: LoadTask<Result<Loaded, LoadFailure>>,
    pub loaded: Option<Loaded>,
    /// Compiles the spec's code while the leader is still loading it, so that this replica is ready sooner.
    compiling_ahead: Option<(RevisionSpec, AbortOnDropHandle<()>)>,
    pub unwritten: Option<Unwritten>,
}

impl Default for Standby {
    fn default() -> Self {
        Self { following: None, loading: LoadTask::idle(), loaded: None, compiling_ahead: None, unwritten: None }
    }
}

/// Returns when the serving revision has failed its probation, and never if it has none.
pub(super) async fn probation_failure(runner: &Runner) -> RollbackDecision {
    match runner.ongoing_probation() {
        Some(probation) => probation.failure().await,
        None => std::future::pending().await,
    }
}

fn loader(module: &Module, runner: &Runner) -> Loader {
    Loader::new(module, runner, &module.status.revisions, None)
}

impl Standby {
    /// For a replica that was active until now. It goes on answering with what it has loaded.
    pub fn after_term(loaded: Option<Loaded>, known: Revisions, module: &Module, runner: &mut Runner) -> Self {
        let mut standby = Self { loaded, ..Self::default() };
        standby.serve(module, &known, runner);
        standby.unwritten = Some(Unwritten { in_status: module.status.revisions.clone(), known });
        standby
    }

    /// Returns a report for the leader if the revision has failed its probation in the reviews that were sent here.
    pub async fn handle_next_event(&mut self, module: &Module, runner: &mut Runner) -> Option<FailureReport> {
        tokio::select! {
            biased;
            ended = self.loading.ended() => {
                self.load_ended(ended.flatten(), module, runner);
                None
            }
            decision = probation_failure(runner) => {
                // The leader decides. Until it has, the revision serves on with a new probation.
                self.serve(module, &module.status.revisions, runner);
                let revision = self.leaders_id()?.into();
                let report = FailureReport { revision, message: shorten(&decision.message).into() };
                module.status.revisions.is_on_probation().then_some(report)
            }
        }
    }

    pub fn follow(&mut self, module: &Module, runner: &mut Runner) {
        self.compile_ahead(module, runner);
        let active = &module.status.revisions.active;
        if self.following != *active {
            self.following = active.clone();
            let event = if active.is_some() { LoadEvent::Wanted } else { LoadEvent::Unwanted };
            self.loading.handle(event, loader(module, runner).load_active());
        }
        if active.is_none() && runner.serving().is_some() {
            self.loaded = None;
            runner.withdraw();
        }
    }

    /// Whether it has yet to finish its first attempt at loading the leader's revision.
    pub fn is_starting(&self) -> bool {
        *self.loading.state() == LoadState::Loading && self.loaded.is_none()
    }

    fn compile_ahead(&mut self, module: &Module, runner: &Runner) {
        let spec = &module.spec.revision;
        let is_active = module.status.revisions.active.as_ref().is_some_and(|active| active.revision == *spec);
        let is_begun = self.compiling_ahead.as_ref().is_some_and(|(begun, _)| begun == spec);
        // A pull ends in a write, which is the leader's to make.
        if is_active || is_begun || matches!(spec.source, Source::Oci { .. }) {
            return;
        }
        let Loader { host, known, .. } = loader(module, runner);
        let wanted = spec.clone();
        let compiling = tokio::spawn(async move { drop(source::fetch(&host, &wanted, &known).await) });
        self.compiling_ahead = Some((spec.clone(), AbortOnDropHandle::new(compiling)));
    }

    /// The revision gets a probation of this replica's own, for the reviews that it answers.
    fn serve(&self, module: &Module, revisions: &Revisions, runner: &mut Runner) {
        if let Some(Loaded { revision, fallback }) = self.loaded.clone() {
            runner.serve_as_standby(revision, Probation::of(revisions, fallback, &module.spec.probation, Vec::new()));
        }
    }

    /// The id that the leader knows the loaded revision by. For a builtin of another release, that is not our own.
    fn leaders_id(&self) -> Option<&str> {
        let loaded = self.loaded.as_ref()?;
        let active = self.following.as_ref()?;
        (active.revision == loaded.revision.spec).then_some(&active.id)
    }

    fn load_ended(&mut self, ended: Result<Loaded, LoadFailure>, module: &Module, runner: &mut Runner) {
        runner.context.host.metrics.count_load(module.name(), ended.is_ok());
        let again = loader(module, runner).load_active();
        match ended {
            Ok(loaded) => {
                self.loaded = Some(loaded);
                self.serve(module, &module.status.revisions, runner);
                self.loading.handle(LoadEvent::Succeeded, again);
            }
            Err(failure) => {
                // Any earlier revision is withdrawn, since it could allow what the active one denies.
                let is_current = match (&self.loaded, &self.following) {
                    (Some(loaded), Some(active)) => loaded.revision.is_recorded_as(active),
                    _ => false,
                };
                if !is_current {
                    self.loaded = None;
                    runner.withdraw();
                }
                if self.loading.state().failure().is_none() {
                    tracing::warn!(module = module.name(), cause = failure.message, "cannot load what the leader runs");
                }
                self.loading.handle(LoadEvent::Failed(failure), again);
            }
        }
    }
}
