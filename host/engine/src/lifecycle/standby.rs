//! Keeps loaded what the leader runs, so that this replica answers its policies and can take over at once.

use std::sync::Arc;

use super::loading::{Loader, Loading};
use super::revision::{LoadFailure, Revision};
use super::trial::Fallback;
use super::{Trial, source};
use crate::api::{Record, RevisionSpec, Source};
use crate::runner::Runner;

/// The active revision, and what it would fall back to.
pub(super) type Pair = (Arc<Revision>, Option<Fallback>);

pub(super) struct Standby {
    following: Option<Record>,
    pub loading: Loading<Result<Pair, LoadFailure>>,
    failures: u32,
    pub loaded: Option<Pair>,
    /// The spec's code is compiled while the leader loads it, and not only after.
    ahead: Option<(RevisionSpec, Loading<()>)>,
}

impl Standby {
    pub fn new(loaded: Option<Pair>) -> Self {
        Self { following: None, loading: Loading::idle(), failures: 0, loaded, ahead: None }
    }

    pub fn follow(&mut self, loader: Loader, runner: &mut Runner) {
        let Loader { host, spec, revisions, known, .. } = loader.clone();
        let is_new = revisions.active.as_ref().is_none_or(|active| active.revision != spec.revision)
            && self.ahead.as_ref().is_none_or(|(ahead, _)| *ahead != spec.revision);
        // A pull ends in a write, which is the leader's to make.
        if is_new && !matches!(spec.revision.source, Source::Oci { .. }) {
            let revision = spec.revision.clone();
            self.ahead = Some((
                spec.revision,
                Loading::start(0, async move { drop(source::fetch(&host, &revision, &known).await) }),
            ));
        }
        if self.following != revisions.active {
            (self.following, self.failures) = (revisions.active, 0);
            self.loading = Loading::start(0, loader.run_active());
        }
        if self.following.is_none() && runner.serving().is_some() {
            (self.loading, self.loaded) = (Loading::idle(), None);
            runner.withdraw();
        }
    }

    /// With a trial of its own, for the reviews that it answers.
    pub fn serve(&self, Loader { spec, revisions, .. }: &Loader, runner: &mut Runner) {
        for (revision, fallback) in self.loaded.iter().cloned() {
            runner.serve(revision, Trial::of(revisions, fallback, &spec.probation));
        }
    }

    /// The id that the leader knows its revision by.
    pub fn following(&self) -> Option<&str> {
        let (loaded, _) = self.loaded.as_ref()?;
        self.following.as_ref().filter(|active| active.revision == loaded.spec).map(|active| active.id.as_str())
    }

    /// Whether it has yet to try what the leader runs.
    pub fn is_starting(&self) -> bool {
        self.following.is_some() && self.loaded.is_none() && self.failures == 0
    }

    pub fn conclude(&mut self, ended: Result<Pair, LoadFailure>, loader: Loader, runner: &mut Runner) {
        match ended {
            Ok(pair) => {
                self.loaded = Some(pair);
                self.serve(&loader, runner);
            }
            Err(failure) => {
                // An earlier revision could allow what the active one denies.
                let is_active = |(revision, _): &Pair| {
                    self.following
                        .as_ref()
                        .is_some_and(|active| (&active.id, &active.within) == (&revision.id, &revision.within))
                };
                if !self.loaded.as_ref().is_some_and(is_active) {
                    self.loaded = None;
                    runner.withdraw();
                }
                if self.failures == 0 {
                    tracing::warn!(module = loader.name, cause = failure.message, "cannot load what the leader runs");
                }
                self.failures += 1;
                self.loading =
                    if failure.may_pass { Loading::start(self.failures, loader.run_active()) } else { Loading::idle() };
            }
        }
    }
}
