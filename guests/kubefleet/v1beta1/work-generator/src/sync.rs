//! Writing a binding's Works.

use std::collections::{BTreeMap, BTreeSet};

use fleet_rules::annotations::{self, DELETE_DATA, ORIGINS, Origins};
use fleet_rules::go_json::fingerprint;
use fleet_rules::work::Workload;
use fleet_rules::{ResourceId, messages};
use fleet_v1beta1::keys;
use fleet_v1beta1::strategy::ReportBackStrategy;
use fleet_v1beta1::work::{Work, WorkSpec};
use serde_json::{Value, json};
use wasmfleet_sdk::{Context, Error, MetaExt, Metadata, ObjectMeta, Result, Write, log};

use crate::layout::{self, Wanted};
use crate::overriding::Overridden;
use crate::works::Works;

/// What every Work of a binding has alike, whichever snapshot it holds.
pub struct Settings {
    pub report_back: Option<ReportBackStrategy>,
    pub deletes_data: bool,
}

/// Returns whether it has written any Work.
pub fn spread(works: Works, existing: &[Work], settings: &Settings) -> Result<bool> {
    let strategy = works.0.spec.apply_strategy.unwrap_or_default();
    let mut has_written = false;
    for work in existing {
        let mut patch = json!({});
        if work.spec.apply_strategy != strategy || work.spec.report_back_strategy != settings.report_back {
            let report_back = settings.report_back.as_ref().map(ReportBackStrategy::as_patch);
            patch["spec"] = json!({"applyStrategy": strategy.as_patch(), "reportBackStrategy": report_back});
        }
        if let Some(metadata) = data_release(&work.metadata, settings.deletes_data) {
            patch["metadata"] = metadata;
        }
        if patch != json!({}) {
            works.api().merge_patch(work.metadata.name(), &patch).send().context(about(work.metadata.name()))?;
            has_written = true;
        }
    }
    Ok(has_written)
}

/// A merge patch for the metadata, unless it says so already.
pub fn data_release(work: &ObjectMeta, deletes_data: bool) -> Option<Value> {
    let wanted = deletes_data.then_some("true");
    (work.annotation(DELETE_DATA) != wanted).then(|| json!({"annotations": {DELETE_DATA: wanted}}))
}

fn about(work: &str) -> String {
    format!("cannot write the Work {work}")
}

/// The Works that a snapshot gives, before any is written.
pub struct Rendered {
    pub wanted: Vec<Wanted>,
    /// With their manifests.
    pub existing: Vec<Work>,
    pub index: String,
    pub origins: Origins,
    pub overridden: Overridden,
    /// Policies have had a say, so the stamp alone does not tell what a Work holds.
    pub is_shaped: bool,
}

impl Rendered {
    /// Returns whether it has written or deleted any Work. An object reaches its new Work before it leaves its old one,
    /// so that the member can hand it over.
    pub fn write(&self, works: Works, settings: &Settings) -> Result<bool> {
        let is_frozen = self.is_frozen(works)?;
        let (mut creations, mut gaining, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for wanted in &self.wanted {
            let Some(work) = self.existing.iter().find(|work| work.metadata.name() == wanted.name) else {
                check_name_is_free(works, &wanted.name)?;
                creations.push((&wanted.name, self.creation(works, wanted, settings)?));
                continue;
            };
            if is_frozen {
                continue;
            }
            let held: BTreeSet<_> = work.spec.workload.manifests.iter().map(layout::identity).collect();
            if wanted.manifests.iter().any(|manifest| !held.contains(&layout::identity(manifest))) {
                gaining.push((&wanted.name, self.update(works, wanted, &work.metadata)?));
            } else if !works.is_up_to_date(&work.metadata)?
                || self.overridden.differs_from(&work.metadata)
                || work.metadata.annotation(keys::SHAPED) != self.shape(wanted).as_deref()
            {
                others.push((&wanted.name, self.update(works, wanted, &work.metadata)?));
            }
        }
        let mut has_written = false;
        for (name, write) in creations.into_iter().chain(gaining).chain(others) {
            write.send().context(about(name))?;
            has_written = true;
        }
        for work in self
            .existing
            .iter()
            .filter(|work| !is_frozen && self.wanted.iter().all(|it| it.name != work.metadata.name()))
        {
            works.api().delete(&work.metadata).send().context(about(work.metadata.name()))?;
            let objects = messages::some(work.spec.workload.manifests.iter().map(ResourceId::of));
            log::info(format!("deleted the Work {}, which held: {objects}", work.metadata.name()));
            has_written = true;
        }
        Ok(has_written)
    }

    /// The objects that no Work holds yet.
    pub fn gains(&self) -> Vec<ResourceId> {
        let held: BTreeSet<_> =
            self.existing.iter().flat_map(|work| &work.spec.workload.manifests).map(layout::identity).collect();
        let wanted = self.wanted.iter().flat_map(|wanted| &wanted.manifests);
        wanted.filter(|manifest| !held.contains(&layout::identity(manifest))).map(ResourceId::of).collect()
    }

    /// Whether KubeFleet has rendered these Works with overrides, perhaps under labels that the member no longer has.
    /// Only one that is missing is then written.
    fn is_frozen(&self, works: Works) -> Result<bool> {
        let mut is_frozen = self.overridden.fingerprint.is_some() && !self.is_shaped;
        for work in &self.existing {
            is_frozen &= works.is_up_to_date(&work.metadata)? && work.metadata.annotation(keys::SHAPED).is_none();
        }
        Ok(is_frozen && self.existing.iter().any(|work| work.metadata.annotation(keys::OVERRIDDEN).is_none()))
    }

    fn shape(&self, wanted: &Wanted) -> Option<String> {
        self.is_shaped.then(|| fingerprint(&json!(wanted.manifests)))
    }

    fn annotations(&self, works: Works, wanted: &Wanted) -> Result<BTreeMap<&'static str, Option<String>>> {
        let objects = wanted.manifests.iter().map(|manifest| ResourceId::of(manifest).fingerprint());
        let origins = objects.filter_map(|object| Some((object.clone(), self.origins.get(&object)?.clone()))).collect();
        let own = [
            (ORIGINS, annotations::write_origins(&origins)),
            (keys::SHAPED, self.shape(wanted)),
            (keys::OVERRIDDEN, self.overridden.fingerprint.clone()),
        ];
        Ok(works.stamp()?.into_iter().map(|(key, value)| (key, Some(value))).chain(own).collect())
    }

    fn creation(&self, works: Works, wanted: &Wanted, settings: &Settings) -> Result<Write<Work>> {
        let mut annotations = self.annotations(works, wanted)?;
        annotations.insert(DELETE_DATA, settings.deletes_data.then(|| "true".into()));
        let metadata = ObjectMeta {
            name: Some(wanted.name.clone()),
            labels: Some(works.labels(&self.index, wanted.envelope.as_ref())),
            annotations: Some(annotations.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()),
            ..Default::default()
        };
        let spec = WorkSpec {
            workload: Workload { manifests: wanted.manifests.clone() },
            apply_strategy: works.0.spec.apply_strategy.unwrap_or_default().defaulted(),
            report_back_strategy: settings.report_back.clone(),
        };
        Ok(works.api().create(&Work { metadata, spec, status: Default::default() }))
    }

    /// It has no resourceVersion, so that the member's reports cannot keep it from succeeding.
    fn update(&self, works: Works, wanted: &Wanted, work: &ObjectMeta) -> Result<Write<Work>> {
        let labels = works.labels(&self.index, wanted.envelope.as_ref());
        let metadata = json!({"uid": work.uid, "labels": labels, "annotations": self.annotations(works, wanted)?});
        let patch = json!({"metadata": metadata, "spec": {"workload": {"manifests": wanted.manifests}}});
        Ok(works.api().merge_patch(&wanted.name, &patch))
    }
}

fn check_name_is_free(works: Works, name: &str) -> Result<()> {
    let Some(Metadata { metadata: work }) = works.api().get_view(name)? else { return Ok(()) };
    let cause = match (work.is_deleting(), work.label(keys::BINDING)) {
        (true, _) => {
            format!("the Work {name} is being deleted, and is made again once the member has removed its objects")
        }
        (false, Some(binding)) => format!("the name of the Work {name} is taken by the binding {binding}"),
        (false, None) => format!("the name of the Work {name} is taken by a Work that no placement has made"),
    };
    Err(Error::new(cause).terminal())
}
