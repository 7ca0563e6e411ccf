//! One attempt at loading all that a Module's spec calls for.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::Backoff;

use super::crds::Installing;
use super::revision::{LoadFailure, Revision, lasting, passing};
use super::source::Known;
use super::standby::Pair;
use super::trial::Fallback;
use crate::api::{Bound, CrdPolicy, ROLLED_BACK, Record, RevisionSpec, Revisions, Source, Spec};
use crate::engine::Shared;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(30) };
const FALLBACK_RETRIES: u32 = 5;
const NO_CRDS: Installing = Installing { policy: CrdPolicy::Skip, may_be_older: true, dry_run: false };

/// A task of its own, so that a slow status write does not hold it up. Dropping it abandons the attempt.
pub(super) struct Loading<T>(Option<AbortOnDropHandle<T>>);

impl<T: Send + 'static> Loading<T> {
    pub fn idle() -> Self {
        Self(None)
    }

    pub fn start(failures: u32, attempt: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if failures > 0 {
                BACKOFF.wait(failures).await;
            }
            attempt.await
        }))))
    }

    pub async fn ended(&mut self) -> Result<T, LoadFailure> {
        let Some(task) = &mut self.0 else { return std::future::pending().await };
        let ended = task.await;
        self.0 = None;
        ended.map_err(|lost| LoadFailure { reason: "HostFault", message: lost.to_string(), may_pass: true })
    }
}

pub(super) enum Attempt {
    /// The spec's own revision, and what it would fall back to.
    Loaded(Arc<Revision>, Option<Fallback>),
    /// With the revision that was active before a restart, and its own fallback.
    Failed(LoadFailure, Option<Pair>),
}

#[derive(Clone)]
pub(super) struct Loader {
    pub host: Arc<Shared>,
    pub name: String,
    pub spec: Spec,
    pub revisions: Revisions,
    pub known: Known,
    pub is_serving: bool,
}

impl Loader {
    pub async fn run(self) -> Attempt {
        let failure = match self.load_own().await {
            Ok(revision) => return Attempt::Loaded(revision.clone(), self.fallback_for(&revision).await),
            Err(failure) => failure,
        };
        let Some(active) = self.revisions.active.as_ref().filter(|_| !self.is_serving) else {
            return Attempt::Failed(failure, None);
        };
        match self.load_again(active, active.within.clone()).await {
            Ok(revision) => Attempt::Failed(failure, Some((revision.clone(), self.fallback_for(&revision).await))),
            Err(second) => {
                tracing::warn!(
                    module = self.name,
                    cause = second.message,
                    "the revision that was active does not load either"
                );
                Attempt::Failed(LoadFailure { may_pass: failure.may_pass || second.may_pass, ..failure }, None)
            }
        }
    }

    /// What the status says is active, with no write.
    pub async fn run_active(self) -> Result<Pair, LoadFailure> {
        let active = self
            .revisions
            .active
            .as_ref()
            .ok_or_else(|| lasting("NotActive")(anyhow::anyhow!("no revision is active")))?;
        let revision = self.load_again(active, active.within.clone()).await?;
        Ok((revision.clone(), self.fallback_for(&revision).await))
    }

    pub async fn run_candidate(self) -> Option<Result<Arc<Revision>, LoadFailure>> {
        let spec = self.spec.candidate.as_ref()?;
        Some(
            Revision::load(
                &self.host,
                &self.name,
                spec,
                None,
                Installing { dry_run: true, ..self.installing(spec) },
                &self.known,
            )
            .await,
        )
    }

    async fn load_own(&self) -> Result<Arc<Revision>, LoadFailure> {
        let spec = &self.spec.revision;
        if let Some(message) = self.spec.unreadable.clone() {
            return Err(LoadFailure { reason: "Unreadable", message, may_pass: false });
        }
        self.spec.probation.period().map_err(lasting("InvalidSpec"))?;
        // A host with newer builtins gives one that failed another chance.
        let has_new_code = |record: &Record| match &spec.source {
            Source::Builtin(name) => {
                self.host.builtin(name).is_ok_and(|wasm| wasmfleet_sandbox::digest(wasm) != record.digest)
            }
            _ => false,
        };
        if let Some(rejection) =
            self.revisions.rejection_of(&self.spec).filter(|rejection| !has_new_code(&rejection.record))
        {
            return Err(LoadFailure { reason: ROLLED_BACK, message: rejection.message.clone(), may_pass: false });
        }
        self.check_moved_policies().map_err(passing("UnknownPoint"))?;
        Revision::load(&self.host, &self.name, spec, None, self.installing(spec), &self.known).await
    }

    /// A point may well be opened after its policies are attached. But a slip in its name must not lift one that serves.
    fn check_moved_policies(&self) -> anyhow::Result<()> {
        let (wanted, open) = (&self.spec.revision.policies, self.host.policies.open_points());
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
        Revision::load(&self.host, &self.name, &record.revision, within, NO_CRDS, &known).await
    }

    /// It is loaded now, so that going back takes no time and cannot fail.
    async fn fallback_for(&self, revision: &Revision) -> Option<Fallback> {
        let record = self.revisions.fallback_for(&revision.spec)?;
        let bound =
            Bound { connections: revision.spec.connections.clone(), permissions: revision.spec.permissions.clone() };
        let mut record = record.clone();
        // A builtin's code has changed with the host, and the old permissions may be too few for it.
        if matches!(record.revision.source, Source::Builtin(_))
            && record.revision.source == revision.spec.source
            && record.digest != revision.guest.digest
        {
            record.revision = with_grant_of(record.revision, &revision.spec);
        }
        let load = async || {
            let bounded = self.load_again(&record, Some(bound.clone())).await?;
            let known = Known { records: vec![record.clone()], guests: vec![bounded.guest.clone()] };
            let original = Revision::load(&self.host, &self.name, &record.revision, None, NO_CRDS, &known).await?;
            Ok::<_, LoadFailure>(Fallback { bounded, original })
        };
        let mut loaded = load().await;
        // Not for ever, or code that is lost for good would keep the new revision from serving.
        for failures in 1..=FALLBACK_RETRIES {
            if loaded.as_ref().is_err_and(|failure| failure.may_pass) {
                BACKOFF.wait(failures).await;
                loaded = load().await;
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
    old.permissions.extend(permissions.into_iter().cloned());
    old.connections.extend(connections.into_iter().cloned());
    old
}
