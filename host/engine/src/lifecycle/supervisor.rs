//! Follows one Module: loads what its spec asks for, swaps when that has worked, and reports.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Backoff, Mutation, Object, Write};

use super::authorization::{Verdict, review_until_allowed};
use super::revision::{LoadFailure, Revision};
use super::status::{self, Progress};
use crate::api::{self, CrdPolicy, Module, READY, RevisionSpec, Truth};
use crate::engine::Shared;
use crate::runner::Runner;

/// How often the status is compared with the facts, and so the most that a failing key can have it written.
const STATUS_PERIOD: Duration = Duration::from_millis(500);
const LOAD_BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };

/// The Module's latest state. None while it does not exist, or is another host's.
pub(crate) type Latest = watch::Receiver<Option<Arc<Object>>>;

/// Runs the Module that `latest` holds now, until that very object is gone or the host stops. Returns after the drain.
pub(crate) async fn supervise(host: Arc<Shared>, mut latest: Latest) {
    let Some(first) = latest.borrow().clone() else { return };
    let mut supervisor = Supervisor::new(first.key.name(), host.clone());
    let mut module = None;
    latest.mark_changed();
    loop {
        tokio::select! {
            () = host.shutdown.cancelled() => break,
            changed = latest.changed() => {
                let current = latest.borrow_and_update().clone();
                let Some(object) = current.filter(|object| changed.is_ok() && object.uid == first.uid) else { break };
                match serde_json::from_str::<Module>(&object.to_json()) {
                    Ok(parsed) => supervisor.want(module.insert(parsed)),
                    Err(cause) => tracing::error!(module = first.key.name(), %cause, "cannot read the Module, so it runs on as it was"),
                }
            }
            attempt = supervisor.loaded() => supervisor.conclude(attempt, module.as_ref()),
            () = tokio::time::sleep(STATUS_PERIOD) => {}
        }
        if let Some(module) = &module {
            host.shutdown.run_until_cancelled(supervisor.report(module)).await;
        }
    }
    supervisor.runner.drain().await;
    host.metrics.forget_module(first.key.name());
    tracing::info!(module = first.key.name(), "the module has stopped");
}

/// The spec's own revision or why it did not load, and then perhaps the one that served before a restart.
type Attempt = Result<Arc<Revision>, (LoadFailure, Option<Arc<Revision>>)>;

struct Supervisor {
    host: Arc<Shared>,
    runner: Runner,
    wanted: Option<(RevisionSpec, CrdPolicy)>,
    progress: Progress,
    failures: u32,
    /// Replacing it abandons the attempt.
    loading: Option<AbortOnDropHandle<Attempt>>,
    authorization: (watch::Receiver<Verdict>, Option<AbortOnDropHandle<()>>),
    status_error: Option<String>,
}

impl Supervisor {
    fn new(name: &str, host: Arc<Shared>) -> Self {
        Self {
            runner: Runner::new(name, host.clone()),
            host,
            wanted: None,
            progress: Progress::Loading,
            failures: 0,
            loading: None,
            authorization: (watch::channel(None).1, None),
            status_error: None,
        }
    }

    fn name(&self) -> &str {
        &self.runner.services.name
    }

    fn want(&mut self, module: &Module) {
        self.runner.suspend(module.spec.suspend);
        let wanted = Some((module.spec.revision.clone(), module.spec.crds));
        if self.wanted != wanted {
            (self.wanted, self.progress, self.failures) = (wanted, Progress::Loading, 0);
            self.start_loading(module);
        }
    }

    fn start_loading(&mut self, module: &Module) {
        let (host, spec, failures, name) =
            (self.host.clone(), module.spec.clone(), self.failures, self.name().to_owned());
        let serving = self.runner.serving().map(|serving| serving.revision.clone());
        let fallback = self.fallback(module).cloned();
        let attempt = async move {
            if failures > 0 {
                LOAD_BACKOFF.wait(failures).await;
            }
            let failure = match Revision::load(&host, &name, &spec.revision, spec.crds, serving.as_deref()).await {
                Ok(revision) => return Ok(revision),
                Err(failure) => failure,
            };
            let Some(fallback) = fallback else { return Err((failure, None)) };
            match Revision::load(&host, &name, &fallback, CrdPolicy::Skip, None).await {
                Ok(revision) => Err((failure, Some(revision))),
                Err(second) => {
                    tracing::warn!(
                        module = name,
                        cause = second.message,
                        "the revision that was active does not load either"
                    );
                    Err((LoadFailure { may_pass: failure.may_pass || second.may_pass, ..failure }, None))
                }
            }
        };
        // A task of its own, so that a slow status write does not hold it up.
        self.loading = Some(AbortOnDropHandle::new(tokio::spawn(attempt)));
    }

    async fn loaded(&mut self) -> Attempt {
        let Some(task) = &mut self.loading else { return std::future::pending().await };
        let attempt = task.await;
        self.loading = None;
        attempt.unwrap_or_else(|lost| {
            Err((LoadFailure { reason: "HostFault", message: lost.to_string(), may_pass: true }, None))
        })
    }

    /// The revision that served before this host started, for as long as nothing serves.
    fn fallback<'a>(&self, module: &'a Module) -> Option<&'a RevisionSpec> {
        module.status.active.as_ref().filter(|_| self.runner.serving().is_none()).map(|active| &active.revision)
    }

    fn conclude(&mut self, attempt: Attempt, module: Option<&Module>) {
        self.host.metrics.count_load(self.name(), attempt.is_ok());
        match attempt {
            Ok(revision) => {
                self.progress = Progress::Loaded;
                self.swap_to(revision);
            }
            Err((failure, fallback)) => {
                if !matches!(&self.progress, Progress::Failed(known) if known.message == failure.message) {
                    tracing::error!(module = self.name(), cause = failure.message, "the revision does not load");
                }
                fallback.into_iter().for_each(|revision| self.swap_to(revision));
                self.failures += 1;
                if let (true, Some(module)) = (failure.may_pass, module) {
                    self.start_loading(module);
                }
                self.progress = Progress::Failed(failure);
            }
        }
    }

    fn swap_to(&mut self, revision: Arc<Revision>) {
        if self.runner.serving().is_some_and(|serving| serving.revision.id == revision.id) {
            return;
        }
        tracing::info!(
            module = self.name(),
            revision = revision.id,
            digest = revision.guest.digest,
            "the revision is active"
        );
        let (sender, verdict) = watch::channel(None);
        let review = tokio::spawn(review_until_allowed(self.host.clone(), revision.clone(), sender));
        self.authorization = (verdict, Some(AbortOnDropHandle::new(review)));
        self.runner.serve(revision);
    }

    async fn report(&mut self, module: &Module) {
        let verdict = self.authorization.0.borrow().clone();
        let status = status::compute(module, &self.progress, &self.runner, &verdict);
        let ready =
            status.condition(READY).is_some_and(|ready| ready.status == Truth::True) && self.runner.serving().is_some();
        self.host.metrics.observe_module(self.name(), ready, self.runner.services.inbox.depth());
        if status == module.status {
            return;
        }
        let write = async {
            let modules = self.host.clusters.local().objects(api::API_VERSION, api::KIND, None).await?;
            let object = json!({"metadata": module.metadata, "status": status});
            let replace = modules.write(Some(self.name()), Mutation::Replace(object.to_string()));
            modules.send(Write { subresource: Some("status".into()), ..replace }).await
        };
        // After a conflict or a deletion, the watch brings the news.
        let error =
            write.await.err().filter(|error| !matches!(error.code(), Some(404 | 409))).map(|error| error.to_string());
        if error.is_some() && error != self.status_error {
            tracing::warn!(module = self.name(), cause = error, "cannot write the Module's status");
        }
        self.status_error = error;
    }
}
