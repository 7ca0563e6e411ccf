//! One attempt at loading all that a Module's spec calls for.

use std::sync::Arc;

use super::crds::Installing;
use super::load_revision::load;
use super::load_task::{BACKOFF, LoadFailure, permanent, transient};
use super::source::Known;
use crate::api::{Bound, CrdPolicy, Module, ROLLED_BACK, Record, RevisionSpec, Revisions, Source, Spec};
use crate::context::HostContext;
use crate::controller::Runner;
use crate::revision::Revision;
use crate::revision::probation::Fallback;

const FALLBACK_RETRIES: u32 = 5;
const NO_CRDS: Installing = Installing { policy: CrdPolicy::Skip, may_be_older: true, dry_run: false };

/// A revision, and what it would fall back to.
#[derive(Clone)]
pub(super) struct Loaded {
    pub revision: Arc<Revision>,
    pub fallback: Option<Fallback>,
}

pub(super) enum Attempt {
    /// The spec's own revision has loaded.
    Loaded(Loaded),
    /// The spec's own revision did not load. If nothing serves, as after a restart, the revision that was active is
    /// loaded in its place.
    Failed(LoadFailure, Option<Loaded>),
}

impl Loaded {
    /// Whether the last good revision could serve some of the keys. It has only what the new one is granted too.
    pub fn can_share_keys(&self) -> bool {
        let new = &self.revision.spec;
        self.fallback.as_ref().map(|fallback| &fallback.original.spec).is_some_and(|old| {
            with_grant_of(new.clone(), old) == *new && old.connections.iter().all(|it| new.connections.contains(it))
        })
    }
}

#[derive(Clone)]
pub(super) struct Loader {
    pub host: Arc<HostContext>,
    name: String,
    spec: Spec,
    revisions: Revisions,
    pub known: Known,
    is_serving: bool,
}

impl Loader {
    pub fn new(
        module: &Module,
        runner: &Runner,
        revisions: &Revisions,
        candidate: Option<&(Arc<Revision>, Record)>,
    ) -> Self {
        let serving = runner.serving();
        let mut known = Known::default();
        if let Some(serving) = &serving {
            known.guests.push(serving.revision.guest.clone());
            let fallback = serving.ongoing_probation().and_then(|probation| probation.fallback.as_ref());
            known.guests.extend(fallback.map(|fallback| fallback.bounded.guest.clone()));
        }
        // The candidate's record comes first, so that what is promoted is what was previewed.
        match (candidate, &module.status.candidate) {
            (Some((revision, record)), _) => {
                known.guests.push(revision.guest.clone());
                known.records.push(record.clone());
            }
            (None, Some(previewed)) => known.records.push(previewed.record.clone()),
            (None, None) => {}
        }
        known.records.extend(revisions.records().cloned());
        Self {
            host: runner.context.host.clone(),
            name: module.name().into(),
            spec: module.spec.clone(),
            revisions: revisions.clone(),
            known,
            is_serving: serving.is_some() && !runner.is_standing_by(),
        }
    }

    pub async fn load_spec(self) -> Attempt {
        let failure = match self.load_own().await {
            Ok(revision) => return Attempt::Loaded(self.with_fallback(revision).await),
            Err(failure) => failure,
        };
        if self.is_serving || self.revisions.active.is_none() {
            return Attempt::Failed(failure, None);
        }
        let name = self.name.clone();
        match self.load_active().await {
            Ok(active) => Attempt::Failed(failure, Some(active)),
            Err(second) => {
                tracing::warn!(
                    module = name,
                    cause = second.message,
                    "the revision that was active does not load either"
                );
                Attempt::Failed(
                    LoadFailure { is_transient: failure.is_transient || second.is_transient, ..failure },
                    None,
                )
            }
        }
    }

    /// Loads what the status says is active, and writes nothing.
    pub async fn load_active(self) -> Result<Loaded, LoadFailure> {
        let Some(active) = &self.revisions.active else {
            return Err(permanent("NotActive")(anyhow::anyhow!("no revision is active")));
        };
        let revision = self.load_again(active, active.within.clone()).await?;
        Ok(self.with_fallback(revision).await)
    }

    pub async fn load_candidate(self) -> Result<Arc<Revision>, LoadFailure> {
        let Some(spec) = &self.spec.candidate else {
            return Err(permanent("NoCandidate")(anyhow::anyhow!("the spec has no candidate")));
        };
        let crds = Installing { dry_run: true, ..self.installing(spec) };
        load(&self.host, &self.name, spec, None, crds, &self.known).await
    }

    async fn with_fallback(&self, revision: Arc<Revision>) -> Loaded {
        Loaded { fallback: self.fallback_for(&revision).await, revision }
    }

    async fn load_own(&self) -> Result<Arc<Revision>, LoadFailure> {
        let spec = &self.spec.revision;
        if let Some(message) = self.spec.unreadable.clone() {
            return Err(LoadFailure { reason: "Unreadable", message, is_transient: false });
        }
        self.spec.probation.duration().map_err(permanent("InvalidSpec"))?;
        // A host with newer builtins gives one that failed another chance.
        let has_new_code = |record: &Record| match &spec.source {
            Source::Builtin(name) => self.host.builtin(name).is_ok_and(|builtin| builtin.digest != record.digest),
            _ => false,
        };
        if let Some(rejection) =
            self.revisions.rejection_of(&self.spec).filter(|rejection| !has_new_code(&rejection.record))
        {
            return Err(LoadFailure { reason: ROLLED_BACK, message: rejection.message.clone(), is_transient: false });
        }
        self.check_moved_policies().map_err(transient("UnknownPoint"))?;
        load(&self.host, &self.name, spec, None, self.installing(spec), &self.known).await
    }

    /// A point may be opened after its policies are attached. But a typo in a point's name must not turn off a policy
    /// that is being enforced.
    fn check_moved_policies(&self) -> anyhow::Result<()> {
        let wanted = &self.spec.revision.policies;
        let open = self.host.policies.open_points();
        let held = self.revisions.active.iter().flat_map(|active| &active.revision.policies);
        for old in held.filter(|old| open.contains(&old.point) && !wanted.iter().any(|new| new.is_same(old))) {
            if let Some(new) = wanted.iter().find(|new| new.name == old.name && !open.contains(&new.point)) {
                anyhow::bail!(
                    "it moves the policy {} from {} to {}, which nothing opens",
                    old.name,
                    old.point,
                    new.point
                );
            }
        }
        Ok(())
    }

    fn installing(&self, spec: &RevisionSpec) -> Installing {
        let has_served = self.revisions.records().any(|record| record.revision == *spec);
        Installing {
            policy: self.spec.crds,
            may_be_older: has_served || matches!(spec.source, Source::Builtin(_)),
            dry_run: false,
        }
    }

    async fn load_again(&self, record: &Record, within: Option<Bound>) -> Result<Arc<Revision>, LoadFailure> {
        let known = Known { records: vec![record.clone()], guests: self.known.guests.clone() };
        load(&self.host, &self.name, &record.revision, within, NO_CRDS, &known).await
    }

    /// The fallback is loaded in advance, so that a rollback takes no time and cannot fail.
    async fn fallback_for(&self, revision: &Revision) -> Option<Fallback> {
        let record = self.revisions.fallback_for(&revision.spec)?;
        let RevisionSpec { connections, permissions, http, .. } = revision.spec.clone();
        let bound = Bound { connections, permissions, http };
        let mut record = record.clone();
        // A builtin's code has changed with the host, and the old permissions may be too few for it.
        if matches!(record.revision.source, Source::Builtin(_))
            && record.revision.source == revision.spec.source
            && record.digest != revision.guest.digest
        {
            record.revision = with_grant_of(record.revision, &revision.spec);
        }
        let load_both = async || {
            let bounded = self.load_again(&record, Some(bound.clone())).await?;
            let known = Known { records: vec![record.clone()], guests: vec![bounded.guest.clone()] };
            let mut original = load(&self.host, &self.name, &record.revision, None, NO_CRDS, &known).await?;
            Arc::get_mut(&mut original).expect("it is new").bounded = Some(bounded.clone());
            Ok::<_, LoadFailure>(Fallback { bounded, original })
        };
        let mut loaded = load_both().await;
        // The retries are bounded, or code that is lost for good would keep the new revision from serving.
        for failures in 1..=FALLBACK_RETRIES {
            if loaded.as_ref().is_err_and(|failure| failure.is_transient) {
                BACKOFF.wait(failures).await;
                loaded = load_both().await;
            }
        }
        loaded
            .inspect_err(|failure| {
                tracing::warn!(
                    module = self.name,
                    cause = failure.message,
                    "the last good revision does not load, so there can be no rollback"
                )
            })
            .ok()
    }
}

/// The old spec, with the permissions and connections that only the new one has.
fn with_grant_of(mut old: RevisionSpec, new: &RevisionSpec) -> RevisionSpec {
    let permissions: Vec<_> = new.permissions.iter().filter(|rule| !rule.is_covered_by(&old.permissions)).collect();
    let is_new = |name: &String| old.connections.iter().all(|connection| connection.name != *name);
    let connections: Vec<_> = new.connections.iter().filter(|connection| is_new(&connection.name)).collect();
    let http: Vec<_> = new.http.iter().filter(|rule| !rule.is_reached_by(&old.http)).collect();
    old.http.extend(http.into_iter().cloned());
    old.permissions.extend(permissions.into_iter().cloned());
    old.connections.extend(connections.into_iter().cloned());
    old
}
