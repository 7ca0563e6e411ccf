//! A Module's candidate: loading it, comparing it with the active revision, and publishing the Preview.

use std::sync::Arc;

use serde_json::{Value, json};
use wasmfleet_clusters::Result;

use crate::api::{self, Module, PREVIEW_KIND, Record, Report, RevisionSpec, Truth};
use crate::context::Observer;
use crate::controller::Runner;
use crate::lifecycle::load_task::{LoadEvent, LoadFailure, LoadTask};
use crate::lifecycle::loader::Loader;
use crate::preview::RunningPreview;
use crate::revision::Revision;

pub(super) struct Candidate {
    wanted: Option<RevisionSpec>,
    pub loading: LoadTask<Result<Arc<Revision>, LoadFailure>>,
    pub loaded: Option<(Arc<Revision>, Record)>,
    /// The running preview, and the revision that it compares the candidate with.
    running: Option<(RunningPreview, Option<Arc<Revision>>)>,
    /// What the Preview holds. None means that there is none, and an empty report that it is unknown.
    published: Option<Report>,
}

/// What the Module's status says about the preview.
pub(super) struct Previewed {
    pub status: Option<api::Candidate>,
    pub condition: (Truth, &'static str, String),
}

impl Candidate {
    pub fn new(module: &Module) -> Self {
        let published = module.status.candidate.as_ref().map(|_| Report::default());
        Self { wanted: None, loading: LoadTask::idle(), loaded: None, running: None, published }
    }

    pub fn want(&mut self, module: &Module, loader: Loader, runner: &Runner) {
        if self.wanted != module.spec.candidate {
            self.wanted = module.spec.candidate.clone();
            self.loaded = None;
            let event = if self.wanted.is_some() { LoadEvent::Wanted } else { LoadEvent::Unwanted };
            self.loading.handle(event, loader.load_candidate());
            self.keep_preview_current(runner);
        }
    }

    pub fn load_ended(&mut self, ended: Result<Arc<Revision>, LoadFailure>, loader: Loader) {
        self.loaded = ended.as_ref().ok().map(|revision| (revision.clone(), revision.record()));
        self.loading.handle(ended.map_or_else(LoadEvent::Failed, |_| LoadEvent::Succeeded), loader.load_candidate());
    }

    /// Restarts the preview whenever the active revision or the candidate changes.
    fn keep_preview_current(&mut self, runner: &Runner) {
        let context = &runner.context;
        let active = runner.serving().map(|serving| serving.revision.clone());
        match (&self.loaded, &self.running) {
            (None, None) => return,
            (Some(_), Some((_, against))) if against.as_ref().map(Arc::as_ptr) == active.as_ref().map(Arc::as_ptr) => {
                return;
            }
            (None, Some(_)) => self.running = None,
            (Some((candidate, _)), _) => {
                self.running = Some((RunningPreview::start(context, active.clone(), candidate.clone()), active));
            }
        }
        let observer = self.running.as_ref().map(|(running, _)| running.preview.clone() as Arc<dyn Observer>);
        context.host.policies.set_observer(&context.name, observer);
    }

    /// The Preview is written first, so that a status which says that it is complete is never ahead of it.
    pub async fn report(&mut self, module: &Module, runner: &Runner) -> Option<Previewed> {
        self.keep_preview_current(runner);
        let (report, obstacle) = self.running.as_ref().map(|(running, _)| running.preview.report()).unzip();
        let published = self.publish(module, runner, &report).await;
        self.wanted.as_ref()?;
        let unknown = |reason, message: String| (Truth::Unknown, reason, message);
        let condition = match (self.loading.state().failure(), &report, published) {
            (Some(failure), ..) => (Truth::False, failure.reason, failure.message.clone()),
            (_, None, _) => unknown("Loading", "the candidate is being loaded".into()),
            (_, _, Err(cause)) => unknown("Rehearsing", format!("cannot write the Preview: {cause}")),
            (_, Some(report), _) if report.complete => (Truth::True, "Rehearsed", String::new()),
            _ => unknown("Rehearsing", obstacle.flatten().unwrap_or("not every key has had a dry run yet".into())),
        };
        let status = match (&self.loaded, report) {
            (Some((_, record)), Some(report)) => Some(api::Candidate { record: record.clone(), counts: report.counts }),
            _ => None,
        };
        Some(Previewed { status, condition })
    }

    async fn publish(&mut self, module: &Module, runner: &Runner, report: &Option<Report>) -> Result<()> {
        if self.published == *report {
            return Ok(());
        }
        let previews = runner.context.host.clusters.local().objects(api::API_VERSION, PREVIEW_KIND, None).await?;
        let preview: Value =
            json!({"metadata": {"name": module.name(), "ownerReferences": [module.as_owner()]}, "report": report});
        match report {
            None => previews.delete(&json!({"name": module.name()})).await?,
            Some(_) => match previews.merge(module.name(), &preview).await {
                Err(error) if error.code() == Some(404) => previews.create(&preview).await.map(drop)?,
                merged => merged.map(drop)?,
            },
        }
        self.published = report.clone();
        Ok(())
    }
}
