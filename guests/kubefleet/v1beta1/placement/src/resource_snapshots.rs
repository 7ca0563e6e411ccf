//! A placement's resource snapshots: when one is cut, and how it is split.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fleet_rules::ResourceId;
use fleet_rules::annotations::{self, EARLIER_RULES, ORIGINS, Origins};
use fleet_rules::go_json::{encode, sha256};
use fleet_rules::hub::departures::confirm_placement;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::ENVELOPES;
use fleet_v1beta1::placement::Placement;
use fleet_v1beta1::snapshot::{self, MAX_SELECTION_BYTES, ResourceSnapshot, ResourceSnapshotSpec};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use wasmfleet_sdk::{Context, Error, MetaExt, ObjectMeta, Result};

use crate::config::Pacing;
use crate::draft::{Draft, Placed};
use crate::history::{self, History};

const PART_BYTES: usize = 800 << 10;
/// A larger manifest leaves no room in a Work for its status. A Secret of the largest size still fits.
const MAX_MANIFEST_BYTES: usize = 1400 << 10;

pub struct ResourceSnapshots<'a> {
    placement: &'a Placement,
    history: History<'a>,
    pub placed: Placed,
}

/// The snapshot that members are to have.
pub struct Current {
    pub index: String,
    pub ids: Vec<ResourceId>,
    /// Set while a change waits for its snapshot.
    pub next_due: Option<Timestamp>,
}

/// A draft in the form that is hashed and split.
pub struct Encoded<'a> {
    draft: &'a Draft,
    texts: Vec<String>,
    hash: String,
}

impl<'a> Encoded<'a> {
    /// Fails terminally if the draft is too large.
    pub fn new(draft: &'a Draft) -> Result<Self> {
        let texts: Vec<_> = draft.manifests.iter().map(encode).collect();
        let total: usize = texts.iter().map(String::len).sum();
        if let Some((text, largest)) = texts.iter().zip(&draft.manifests).max_by_key(|(text, _)| text.len())
            && (text.len() > MAX_MANIFEST_BYTES || total > MAX_SELECTION_BYTES)
        {
            let cause = format!(
                "the selection is too large: it has {} KiB, of which {} has {} KiB. The limits are {} KiB in all and {} KiB for one object",
                total.div_ceil(1024),
                ResourceId::of(largest),
                text.len().div_ceil(1024),
                MAX_SELECTION_BYTES >> 10,
                MAX_MANIFEST_BYTES >> 10,
            );
            return Err(Error::new(cause).terminal());
        }
        Ok(Self { draft, hash: sha256(&format!(r#"{{"selectedResources":[{}]}}"#, texts.join(","))), texts })
    }

    /// An empty selection is one empty part.
    fn parts(&self) -> Vec<Range<usize>> {
        let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, size) in self.texts.iter().map(|text| text.len() + 1).enumerate() {
            if index > start && bytes + size > PART_BYTES {
                parts.push(start..index);
                start = index;
                bytes = 0;
            }
            bytes += size;
        }
        parts.push(start..self.texts.len());
        parts
    }

    /// The order does not count, since KubeFleet has had more than one.
    fn has_same_manifests(&self, placed: &Placed) -> bool {
        if placed.ids.len() != self.texts.len() {
            return false;
        }
        let (mut ours, mut theirs) = (self.texts.clone(), placed.manifests().map(encode).collect::<Vec<_>>());
        ours.sort_unstable();
        theirs.sort_unstable();
        ours == theirs
    }
}

impl<'a> ResourceSnapshots<'a> {
    pub fn read(placement: &'a Placement) -> Result<Self> {
        let history = History::of_resources(placement)?;
        // A snapshot that was never whole has reached no member, so the one before it says what they hold.
        let is_whole = |master: &&ObjectMeta| snapshot::part_names(master).iter().all(|name| history.has(name));
        let master = history.latest().into_iter().chain(history.masters()).find(is_whole).or(history.latest());
        let mut parts = Vec::new();
        for name in master.map(snapshot::part_names).unwrap_or_default() {
            parts.extend(history.api::<ResourceSnapshot>().cached().get(&name)?);
        }
        Ok(Self { placement, history, placed: Placed::new(parts) })
    }

    pub fn ensure(&self, wanted: &Encoded, pacing: Pacing) -> Result<Current> {
        let history = &self.history;
        let current = |index: &str| Current {
            index: index.into(),
            ids: wanted.draft.manifests.iter().map(ResourceId::of).collect(),
            next_due: None,
        };
        if let Some(latest) = history.latest() {
            let is_whole = snapshot::part_names(latest).iter().all(|name| history.has(name));
            let has_same_hash = latest.annotation(keys::RESOURCE_HASH) == Some(&wanted.hash);
            if has_same_hash || (is_whole && wanted.has_same_manifests(&self.placed)) {
                if !is_whole {
                    self.create_missing_parts(wanted, history.index_of(latest))?;
                }
                history.label_latest(Some(latest))?;
                if latest.annotation(keys::DETECTION_TIME).is_some() {
                    self.set_detection_time(latest, Value::Null)?;
                }
                history.prune(latest)?;
                return Ok(current(history.index_of(latest)));
            }
            if is_whole && let Some(due) = self.postpone(latest, pacing)? {
                return Ok(Current {
                    index: history.index_of(latest).into(),
                    ids: self.placed.ids.clone(),
                    next_due: Some(due),
                });
            }
        }
        confirm_placement(self.placement.kind(), &self.placement.metadata)?;
        wanted.draft.confirm_namespaces(self.placement)?;
        let index = history.next_index(|binding| &binding.resource_snapshot_name)?;
        history.label_latest(None)?;
        let master = self.create_missing_parts(wanted, &index)?;
        history.prune(&master)?;
        Ok(current(&index))
    }

    /// Returns when the next snapshot is due, unless that is now.
    fn postpone(&self, latest: &ObjectMeta, pacing: Pacing) -> Result<Option<Timestamp>> {
        if !history::is_labelled_latest(latest) || (pacing.minimum_interval.is_zero() && pacing.collection.is_zero()) {
            return Ok(None);
        }
        let now = wasmfleet_sdk::now();
        // A time in the future would hold every change back until then.
        let recorded =
            latest.annotation(keys::DETECTION_TIME).and_then(|time| time.parse().ok()).filter(|time| *time <= now.0);
        if recorded.is_none() {
            self.set_detection_time(latest, json!(now))?;
        }
        let after = |start: Timestamp, wait: Duration| start.checked_add(wait).unwrap_or(start);
        let cut = latest.creation_timestamp.as_ref().map_or(now.0, |time| time.0);
        let due = after(recorded.unwrap_or(now.0), pacing.collection).max(after(cut, pacing.minimum_interval));
        Ok(Some(due).filter(|due| *due > wasmfleet_sdk::now_precisely()))
    }

    fn set_detection_time(&self, master: &ObjectMeta, time: Value) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {keys::DETECTION_TIME: time}}});
        self.history.api::<Value>().merge_patch(master.name(), &patch).send()
    }

    /// The master goes first. Returns its metadata.
    fn create_missing_parts(&self, wanted: &Encoded, index: &str) -> Result<ObjectMeta> {
        let (ranges, mut master) = (wanted.parts(), ObjectMeta::default());
        for (part, range) in ranges.iter().enumerate() {
            let name = snapshot::part_name(self.placement.metadata.name(), index, part);
            let manifests = &wanted.draft.manifests[range.clone()];
            let mut annotations = match part {
                0 => master_annotations(wanted, ranges.len()),
                _ => BTreeMap::from([(keys::SUBINDEX.into(), (part - 1).to_string())]),
            };
            annotations.extend(origins_of(manifests, &wanted.draft.origins).map(|origins| (ORIGINS.into(), origins)));
            let metadata = self.history.new_metadata(name.clone(), index, annotations);
            if part == 0 {
                master = metadata.clone();
            }
            if !self.history.has(&name) {
                let spec = ResourceSnapshotSpec { selected_resources: manifests.to_vec() };
                let created = self.history.api().create(&ResourceSnapshot { metadata, spec }).quiet().send();
                // The name can be another placement's, and that is not resolved by a retry as other conflicts are.
                created
                    .map_err(|error| Error::new(error.to_string()))
                    .context(format_args!("cannot create the snapshot {name}"))?;
            }
        }
        Ok(master)
    }
}

fn master_annotations(wanted: &Encoded, parts: usize) -> BTreeMap<String, String> {
    let is_envelope = |manifest: &&Value| ENVELOPES.includes(&ResourceId::of(manifest));
    let earlier = annotations::join(&wanted.draft.under_earlier_rules.keys().cloned().collect());
    let annotations = [
        (keys::RESOURCE_HASH, wanted.hash.clone()),
        (keys::NUMBER_OF_PARTS, parts.to_string()),
        (keys::NUMBER_OF_ENVELOPES, wanted.draft.manifests.iter().filter(is_envelope).count().to_string()),
        // Even an empty record tells our snapshots from KubeFleet's.
        (EARLIER_RULES, earlier.unwrap_or_default()),
    ];
    annotations.map(|(key, value)| (key.into(), value)).into()
}

fn origins_of(manifests: &[Value], all: &Origins) -> Option<String> {
    let objects = manifests.iter().map(|manifest| ResourceId::of(manifest).fingerprint());
    annotations::write_origins(
        &objects.filter_map(|object| Some((object.clone(), all.get(&object)?.clone()))).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn draft(manifests: Value) -> Draft {
        Draft { manifests: serde_json::from_value(manifests).unwrap(), ..Draft::default() }
    }

    #[test]
    fn the_hash_is_kubefleets() {
        let hash = |manifests| Encoded::new(&draft(manifests)).unwrap().hash;
        assert_eq!(hash(json!([])), "83ff749c5d8eb5a0b62d714175bcbaef1409b371fc5a229a002db6fcc1f144e1");
        let metadata = json!({"labels": {"kubernetes.io/metadata.name": "test"}, "name": "test"});
        let data = json!({"key1": "value1", "key2": "value2", "key3": "value3"});
        let manifests = json!([
            {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata, "spec": {"finalizers": ["kubernetes"]}},
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "test-1", "namespace": "test"}, "data": data},
        ]);
        assert_eq!(hash(manifests), "e0927e7d75c7f52542a6d4299855995018f4a6de46edf0f814cfaa6e806543f3");
    }

    #[test]
    fn parts_fill_up_to_the_byte_and_a_larger_manifest_stands_alone() {
        // A string's size is its length, its two quotes and one more.
        let parts = |sizes: &[usize]| {
            let draft = draft(sizes.iter().map(|size| json!("x".repeat(size - 3))).collect());
            Encoded::new(&draft).unwrap().parts().into_iter().map(|part| part.len()).collect::<Vec<_>>()
        };
        assert_eq!(parts(&[]), [0]);
        assert_eq!(parts(&[PART_BYTES - 10, 10, 3]), [2, 1]);
        assert_eq!(parts(&[PART_BYTES + 1, 3, PART_BYTES + 1]), [1, 1, 1]);
    }

    #[test]
    fn a_selection_that_is_too_large_names_its_largest_object() {
        let large = json!({"kind": "Widget", "metadata": {"name": "big"}, "data": "x".repeat(MAX_MANIFEST_BYTES)});
        let error = Encoded::new(&draft(json!([{}, large]))).err().unwrap();
        assert!(error.is_terminal() && error.to_string().contains("Widget big has 1401 KiB"), "{error}");
    }
}
