//! A Module's candidate: loading it, shadowing the active revision with it, and publishing the Preview.

use std::sync::Arc;

use serde_json::{Value, json};
use wasmfleet_clusters::Result;

use super::loading::{Loader, Loading};
use super::revision::{LoadFailure, Revision};
use crate::api::{self, Module, PREVIEW_KIND, Record, Report, RevisionSpec, Truth};
use crate::preview::Shadowing;
use crate::runner::Runner;

type Loaded = Option<Result<Arc<Revision>, LoadFailure>>;

pub(super) struct Candidate {
    wanted: Option<RevisionSpec>,
    pub loading: Loading<Loaded>,
    failures: u32,
    loaded: Option<Result<(Arc<Revision>, Record), LoadFailure>>,
    /// With the revision that it is compared with.
    shadowing: Option<(Shadowing, Option<Arc<Revision>>)>,
    /// What the Preview holds. None means that there is none, and an empty report that it is unknown.
    published: Option<Report>,
}

/// For the Module's status.
pub(super) struct Previewed {
    pub status: Option<api::Candidate>,
    pub condition: (Truth, &'static str, String),
}

impl Candidate {
    pub fn new(module: &Module) -> Self {
        let published = module.status.candidate.as_ref().map(|_| Report::default());
        Self { wanted: None, loading: Loading::idle(), failures: 0, loaded: None, shadowing: None, published }
    }

    pub fn revision(&self) -> Option<&(Arc<Revision>, Record)> {
        self.loaded.as_ref()?.as_ref().ok()
    }

    pub fn want(&mut self, loader: Loader, runner: &Runner) {
        if self.wanted != loader.spec.candidate {
            (self.wanted, self.loaded, self.failures) = (loader.spec.candidate.clone(), None, 0);
            self.loading = Loading::start(0, loader.run_candidate());
            self.follow(runner);
        }
    }

    pub fn conclude(&mut self, ended: Result<Loaded, LoadFailure>, loader: Loader) {
        let loaded = ended.unwrap_or_else(|failure| Some(Err(failure)));
        self.loaded = loaded.map(|loaded| loaded.map(|revision| (revision.clone(), revision.record())));
        if matches!(&self.loaded, Some(Err(failure)) if failure.may_pass) {
            self.failures += 1;
            self.loading = Loading::start(self.failures, loader.run_candidate());
        }
    }

    /// Starts afresh whenever either revision is another.
    fn follow(&mut self, runner: &Runner) {
        let (services, active) = (&runner.services, runner.serving().map(|serving| serving.revision.clone()));
        let is_current = |(_, against): &(_, Option<Arc<Revision>>)| {
            against.as_ref().map(Arc::as_ptr) == active.as_ref().map(Arc::as_ptr)
        };
        match self.revision().map(|(candidate, _)| candidate.clone()) {
            Some(_) if self.shadowing.as_ref().is_some_and(is_current) => return,
            None if self.shadowing.is_none() => return,
            candidate => {
                self.shadowing =
                    candidate.map(|candidate| (Shadowing::start(services, active.clone(), candidate), active))
            }
        }
        services
            .host
            .policies
            .shadow(&services.name, self.shadowing.as_ref().map(|(shadowing, _)| shadowing.shadow.clone()));
    }

    /// The Preview is written first, so that a status which says that it is complete is never ahead of it.
    pub async fn report(&mut self, module: &Module, runner: &Runner) -> Option<Previewed> {
        self.follow(runner);
        let (report, obstacle) = self.shadowing.as_ref().map(|(shadowing, _)| shadowing.shadow.report()).unzip();
        let published = self.publish(module, runner, &report).await;
        self.wanted.as_ref()?;
        let unknown = |reason, message: String| (Truth::Unknown, reason, message);
        let condition = match (&self.loaded, &report, published) {
            (Some(Err(failure)), ..) => (Truth::False, failure.reason, failure.message.clone()),
            (_, None, _) => unknown("Loading", "the candidate is being loaded".into()),
            (_, _, Err(cause)) => unknown("Rehearsing", format!("cannot write the Preview: {cause}")),
            (_, Some(report), _) if report.complete => (Truth::True, "Rehearsed", String::new()),
            _ => unknown("Rehearsing", obstacle.flatten().unwrap_or("not every key has been rehearsed yet".into())),
        };
        let status = self
            .revision()
            .zip(report)
            .map(|((_, record), report)| api::Candidate { record: record.clone(), counts: report.counts });
        Some(Previewed { status, condition })
    }

    async fn publish(&mut self, module: &Module, runner: &Runner, report: &Option<Report>) -> Result<()> {
        if self.published == *report {
            return Ok(());
        }
        let previews = runner.services.host.clusters.local().objects(api::API_VERSION, PREVIEW_KIND, None).await?;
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
