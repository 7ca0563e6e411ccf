//! Writing Works, the same way for every controller.

use std::collections::BTreeMap;

use serde_json::Value;
use wasmfleet_sdk::{Api, Context, Error, MetaExt, ObjectMeta, Result, Write, submit};

use crate::keys::{self, COLLECTORS, INSTRUCTION, MANAGED, OLD_WORK_ID, OUR_COLLECTOR, SUPPRESSED, WORK_ID};
use crate::manifest::{self, Identity};
use crate::mcs::Reference;
use crate::work::{Spec, TRIGGER_FIELDS, Work, Workload, works_of};

const MAX_TRIES: usize = 4;

/// A Work as a controller wants it, with its object not yet prepared.
pub struct Wanted(Work);

impl Wanted {
    /// If one of `existing` holds the object already, its name is kept: later Karmada releases hash names differently.
    pub fn new(mcs: Reference, cluster: &str, object: &Value, existing: &[Work]) -> Self {
        let identity = Identity::of(object);
        let hashed = keys::work_name(cluster, identity.kind, identity.namespace, identity.name);
        let holders =
            existing.iter().filter(|work| work.cluster() == Some(cluster) && Identity::of(work.manifest()) == identity);
        let name = holders.map(|work| work.metadata.name()).min_by_key(|name| *name != hashed).unwrap_or(&hashed);
        let metadata = ObjectMeta {
            name: Some(name.into()),
            namespace: Some(keys::execution_space(cluster)),
            labels: Some(mcs.labels()),
            ..Default::default()
        };
        let spec = Spec { workload: Workload { manifests: vec![object.clone()] }, ..Default::default() };
        Self(Work { metadata, spec, ..Default::default() }).label(MANAGED, "true")
    }

    pub fn named(mut self, name: &str) -> Self {
        self.0.metadata.name = Some(name.into());
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0.metadata.labels.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub fn finalizer(mut self, name: &str) -> Self {
        self.0.metadata.finalizers.get_or_insert_default().push(name.into());
        self
    }

    /// Sets both the field and the label, because each Karmada release knows only one of them.
    pub fn suppressed(mut self) -> Self {
        self.0.spec.suspend_dispatching = true;
        self.label(INSTRUCTION, SUPPRESSED)
    }

    pub fn is(&self, work: &Work) -> bool {
        (&self.0.metadata.namespace, &self.0.metadata.name) == (&work.metadata.namespace, &work.metadata.name)
    }

    /// What to store, or None if `existing` is right as it is.
    fn merged(&self, existing: Option<&Work>, new_id: impl FnOnce() -> String) -> Result<Option<Work>> {
        let Self(wanted) = self;
        let mut work = existing.unwrap_or(wanted).clone();
        let is_anothers = Reference::on(&work.metadata).is_some_and(|mcs| Some(mcs) != Reference::on(&wanted.metadata));
        if work.metadata.is_deleting() {
            return Err(Error::new("the previous one is still being deleted"));
        } else if is_anothers || work.role() != wanted.role() {
            return Err(Error::new("a Work of that name holds something else"));
        }
        let mut collectors = work.other_collectors();
        collectors.push(OUR_COLLECTOR);
        collectors.sort_unstable();
        let collectors = wanted.metadata.label(COLLECTORS).map(|_| (COLLECTORS.into(), collectors.join(".")));

        let merge = |into: &mut Option<BTreeMap<_, _>>, from: &Option<BTreeMap<String, String>>| {
            if let Some(from) = from {
                into.get_or_insert_default().extend(from.clone());
            }
        };
        merge(&mut work.metadata.labels, &wanted.metadata.labels);
        merge(&mut work.metadata.annotations, &wanted.metadata.annotations);
        let labels = work.metadata.labels.get_or_insert_default();
        labels.extend(collectors);
        labels.retain(|key, value| key != OLD_WORK_ID && !(key == WORK_ID && value.is_empty()));
        labels.entry(WORK_ID.into()).or_insert_with(new_id);
        for finalizer in wanted.metadata.finalizers.iter().flatten() {
            if !work.metadata.has_finalizer(finalizer) {
                work.metadata.finalizers.get_or_insert_default().push(finalizer.clone());
            }
        }
        work.spec = Spec {
            workload: Workload { manifests: vec![manifest::prepare(wanted.manifest(), &work.metadata)] },
            ..wanted.spec
        };

        // An older CRD prunes suspendDispatching, so its absence alone is no reason to write.
        let is_right = |old: &Work| {
            old.metadata == work.metadata
                && work.spec
                    == Spec {
                        suspend_dispatching: old.spec.suspend_dispatching || wanted.spec.suspend_dispatching,
                        ..old.spec.clone()
                    }
        };
        Ok((!existing.is_some_and(is_right)).then_some(work))
    }

    fn write(&self, live: bool) -> Result<Option<Write<Work>>> {
        let works = works_of(self.0.cluster().unwrap_or_default()).wake_on(TRIGGER_FIELDS);
        let existing = if live { works.live() } else { works }.get(self.0.metadata.name())?;
        let work = self.merged(existing.as_ref(), keys::new_id)?;
        Ok(work.map(|work| if existing.is_some() { Api::all().replace(&work) } else { Api::all().create(&work) }))
    }

    fn write_error(&self, error: Error) -> Result<()> {
        Err(error).context(format_args!(
            "cannot write the Work {}/{}",
            self.0.metadata.namespace(),
            self.0.metadata.name()
        ))
    }
}

/// Creates or updates each Work. One that fails does not stop the others.
pub fn store(wanted: &[Wanted]) -> Result<()> {
    let (mut pending, mut failures): (Vec<_>, Vec<_>) = (wanted.iter().collect(), Vec::new());
    for tries in 1..=MAX_TRIES {
        let (mut sent, mut writes) = (Vec::new(), Vec::new());
        for wanted in pending.drain(..) {
            match wanted.write(tries > 1) {
                Ok(None) => {}
                Ok(Some(write)) => {
                    sent.push(wanted);
                    writes.push(write);
                }
                Err(error) => failures.push(wanted.write_error(error)),
            }
        }
        for (wanted, result) in sent.into_iter().zip(submit(writes)) {
            match result {
                Err(error) if error.is_conflict() && tries < MAX_TRIES => pending.push(wanted),
                Err(error) => failures.push(wanted.write_error(error)),
                Ok(()) => {}
            }
        }
    }
    Error::gather(failures.into_iter().filter_map(Result::err))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice() -> Value {
        json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": {"namespace": "n", "name": "s"}})
    }

    fn collected() -> Wanted {
        Wanted::new(Reference("n", "m"), "c", &slice(), &[])
            .suppressed()
            .label(COLLECTORS, OUR_COLLECTOR)
            .finalizer("ours")
    }

    #[test]
    fn an_update_keeps_the_id_and_whatever_others_have_added() {
        let mut stored = collected().merged(None, || "first".into()).unwrap().unwrap();
        stored.metadata.finalizers = Some(vec!["theirs".into()]);
        stored
            .metadata
            .labels
            .as_mut()
            .unwrap()
            .extend([("theirs".into(), "1".into()), (COLLECTORS.into(), "ServiceExport".into())]);
        let next = collected().merged(Some(&stored), || "second".into()).unwrap().unwrap().metadata;
        assert_eq!(
            [WORK_ID, "theirs", COLLECTORS].map(|key| next.label(key).unwrap()),
            ["first", "1", "MultiClusterService.ServiceExport"]
        );
        assert_eq!(next.finalizers.unwrap(), ["theirs", "ours"]);
    }

    #[test]
    fn a_crd_that_prunes_the_suspension_causes_no_rewrite() {
        let mut stored = collected().merged(None, || "id".into()).unwrap().unwrap();
        stored.spec.suspend_dispatching = false;
        assert!(collected().merged(Some(&stored), String::new).unwrap().is_none());
    }

    #[test]
    fn a_work_under_another_form_of_the_name_is_reused() {
        let Wanted(existing) = collected().named("s-other");
        assert!(Wanted::new(Reference("n", "m"), "c", &slice(), std::slice::from_ref(&existing)).is(&existing));
        assert!(Wanted::new(Reference("n", "m"), "d", &slice(), &[existing]).0.metadata.name() != "s-other");
    }
}
