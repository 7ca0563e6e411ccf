//! The controller that freezes each edit of an override in a snapshot.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_v1beta1::binding::{Binding, OverrideNames};
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{BINDINGS, OVERRIDE_SNAPSHOTS, OVERRIDES, PLACEMENTS, RUNS};
use fleet_v1beta1::overrides::{Override, OverrideSnapshot, OverrideSnapshotSpec, OverrideType};
use fleet_v1beta1::placement::{MAX_NAME_LEN, Placement};
use fleet_v1beta1::run::Run;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Api, Error, MetaExt, Metadata, Next, ObjectMeta, OwnerReference, Request, Result, View, submit};

use crate::override_warnings;

const HISTORY_LIMIT: usize = 10;
/// For an object that comes back, which no tracked read would tell of.
const RECHECK: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Names(Binding);

impl View for Names {
    const FIELDS: &[&str] = &["/spec/clusterResourceOverrideSnapshots", "/spec/resourceOverrideSnapshots"];
}

#[derive(Deserialize)]
struct Selected(Placement);

impl View for Selected {
    const FIELDS: &[&str] = &["/spec/resourceSelectors", "/spec/strategy/type", "/status/selectedResources"];
}

pub fn reconcile(request: Request<Override>) -> Result<Next> {
    let Some(mut source) = request.object else { return Ok(Next::wait()) };
    let overrides = OVERRIDES.api::<Value>(&source.metadata);
    let api = OVERRIDE_SNAPSHOTS.api::<OverrideSnapshot>(&source.metadata);
    let has_usable_name = source.metadata.name().len() <= MAX_NAME_LEN;
    if source.metadata.is_deleting() {
        if has_usable_name {
            let snapshots = api.clone().live().list(&OverrideSnapshot::selector(&source))?;
            if is_still_needed(&source, &snapshots)? {
                return Ok(Next::after(RECHECK));
            }
            delete(&api, &snapshots)?;
        }
        return overrides.remove_finalizer(&source.metadata, keys::OVERRIDE_FINALIZER).map(|()| Next::wait());
    }
    // The rollout reports such a name on the placements that it holds up.
    if !has_usable_name {
        return Ok(Next::wait());
    }
    overrides.add_finalizer(&mut source.metadata, keys::OVERRIDE_FINALIZER)?;

    let mut older = api.list(&OverrideSnapshot::selector(&source))?;
    older.sort_by_key(OverrideSnapshot::index);
    let current = older.pop_if(|newest| newest.is_of(&source));
    if current.is_none() && is_still_needed(&source, &older)? {
        return Ok(Next::after(RECHECK));
    }
    for snapshot in &older {
        label(&api, snapshot, false)?;
    }
    match current {
        Some(current) => label(&api, &current, true)?,
        None => api.create(&next(&source, older.last())?).send()?,
    }
    older.truncate(older.len().saturating_sub(HISTORY_LIMIT - 1));
    if !older.is_empty() {
        let used = names_in_use(&source.metadata)?;
        older.retain(|snapshot| !used.contains(snapshot.metadata.name()));
        delete(&api, &older)?;
    }
    override_warnings::post(&source).map(|()| Next::wait())
}

/// Whether the latest snapshot withholds an object that the hub has lost, and that a placement's resource snapshot still
/// holds. A rolling update would deliver it from there. A run takes a new resource snapshot, so it is not waited for.
fn is_still_needed(source: &Override, snapshots: &[OverrideSnapshot]) -> Result<bool> {
    let Some(OverrideSnapshot { metadata, spec }) = snapshots.iter().find(|snapshot| snapshot.is_latest()) else {
        return Ok(false);
    };
    let spec = &spec.override_spec;
    if spec.rules().iter().all(|rule| rule.override_type != OverrideType::Delete) {
        return Ok(false);
    }
    for kind in PLACEMENTS.both() {
        for Selected(placement) in kind.api::<Value>(None).list_view("")? {
            if placement.metadata.is_deleting()
                || placement.spec.strategy.is_external()
                || !spec.is_for(metadata, &placement.metadata)
            {
                continue;
            }
            for object in placement.status.selected_resources.iter().filter(|object| spec.hits(metadata, object)) {
                let live = object.live_api()?.map(|api| api.get_view::<Metadata>(&object.name)).transpose()?.flatten();
                if live.is_none_or(|live| live.metadata.is_deleting()) {
                    let message = format!(
                        "It still withholds {object}, until the placement {} has dropped that",
                        placement.metadata.name()
                    );
                    OVERRIDES.api::<Value>(metadata).normal(&source.metadata, "ChangeDelayed", &message);
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

fn delete(api: &Api<OverrideSnapshot>, snapshots: &[OverrideSnapshot]) -> Result<()> {
    Error::gather(submit(snapshots.iter().map(|it| api.delete(&it.metadata))).into_iter().filter_map(Result::err))
}

fn label(api: &Api<OverrideSnapshot>, snapshot: &OverrideSnapshot, is_latest: bool) -> Result<()> {
    if snapshot.is_latest() == is_latest {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {keys::IS_LATEST: is_latest.to_string()}}});
    api.merge_patch(snapshot.metadata.name(), &patch).send()
}

/// Its index is above any that is in use, or a Work with an earlier override's content would pass for being up to date.
fn next(source: &Override, newest: Option<&OverrideSnapshot>) -> Result<OverrideSnapshot> {
    let (own, used) = (&source.metadata, names_in_use(&source.metadata)?);
    let used = used.iter().filter_map(|name| name.strip_prefix(own.name())?.strip_prefix('-')?.parse::<u64>().ok());
    let index = used.chain(newest.and_then(OverrideSnapshot::index)).max().map_or(0, |last| last.saturating_add(1));
    let labels = [(keys::OVERRIDE, own.name()), (keys::OVERRIDE_INDEX, &index.to_string()), (keys::IS_LATEST, "true")];
    let owner = OwnerReference {
        controller: Some(true),
        block_owner_deletion: Some(true),
        ..OVERRIDES.beside(own).reference(own)
    };
    let metadata = ObjectMeta {
        name: Some(format!("{}-{index}", own.name())),
        namespace: own.namespace.clone(),
        labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
        owner_references: Some(vec![owner]),
        ..Default::default()
    };
    let spec = OverrideSnapshotSpec { override_spec: source.spec.clone(), override_hash: source.spec.hash()? };
    Ok(OverrideSnapshot { metadata, spec })
}

/// The snapshots in the override's scope that a binding or an unfinished run names.
fn names_in_use(source: &ObjectMeta) -> Result<BTreeSet<String>> {
    let namespace = source.namespace.as_deref();
    let mut lists: Vec<OverrideNames> = Vec::new();
    for kind in BINDINGS.both() {
        let live = kind
            .api::<Value>(None)
            .cached()
            .list_view("")?
            .into_iter()
            .filter(|Names(binding)| !binding.metadata.is_deleting());
        lists.extend(live.map(|Names(binding)| binding.spec.overrides));
    }
    for kind in RUNS.both() {
        let mut runs: Vec<Run> = kind.api(None).cached().list("")?;
        runs.retain(|run| !run.is_finished());
        let updates = runs.into_iter().flat_map(|run| run.status.stages_status).flat_map(|stage| stage.clusters);
        lists.extend(updates.map(|update| update.overrides));
    }
    let in_scope = lists.iter().flat_map(OverrideNames::iter).filter(|(theirs, _)| *theirs == namespace);
    Ok(in_scope.map(|(_, name)| name.into()).collect())
}
