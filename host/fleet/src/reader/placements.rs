//! Reads the placements, and whatever else each one's state depends on.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_api::{ClusterResourcePlacement, FLEET_API, PLACEMENT_LABEL};
use fleet_rules::V1ALPHA1;
use fleet_v1beta1::binding::Binding;
use fleet_v1beta1::history::History;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::{BINDINGS, PLACEMENTS, POLICY_SNAPSHOTS, Pair, RESOURCE_SNAPSHOTS, RUNS};
use fleet_v1beta1::run::Run;
use fleet_v1beta1::snapshot::{Head, PolicySnapshot};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use wasmfleet_clusters::{Object, ObjectKey};

use super::{Fleet, Parsed, Reading, parse_all};
use crate::api::FleetApi;
use crate::memo::{Memo, fingerprint, fingerprint_of};
use crate::placements::v1beta1::{Report, Surroundings, runs};
use crate::placements::{picks, timeline, v1alpha1};
use crate::source::{Query, Source, parse};
use crate::{Detail, Member, Placement};

pub const V1ALPHA1_PLACEMENTS: (&str, &str) = (FLEET_API, "ClusterResourcePlacement");
const CONCURRENT_LISTS: usize = 16;

type Objects = Vec<Arc<Object>>;

pub struct Listed {
    v1beta1: Objects,
    v1alpha1: Objects,
    /// Only their metadata, so no placed Secret is read.
    snapshots: Objects,
    runs: Objects,
}

pub async fn list(source: &Source, namespace: Option<&str>) -> Listed {
    let both = async |kinds: Pair, narrow: fn(Query) -> Query| {
        let queries = [Query::of(kinds.cluster), Query::of(kinds.namespaced).within(namespace)];
        futures::future::join_all(queries.map(|query| source.list(narrow(query)))).await.concat()
    };
    let (v1beta1, v1alpha1, snapshots, runs) = futures::join!(
        both(PLACEMENTS, |query| query),
        source.list(Query::new(V1ALPHA1_PLACEMENTS.0, V1ALPHA1_PLACEMENTS.1)),
        both(RESOURCE_SNAPSHOTS, Query::metadata),
        both(RUNS, |query| query),
    );
    Listed { v1beta1, v1alpha1, snapshots, runs }
}

/// A placement's bindings or snapshots.
fn children(kinds: Pair, placement: &ObjectKey) -> Query {
    let kind = if placement.namespace().is_some() { kinds.namespaced } else { kinds.cluster };
    Query::of(kind).within(placement.namespace()).matching(format!("{}={}", keys::PLACEMENT, placement.name()))
}

/// Lists each query that is given, a few at a time.
async fn list_each(source: &Source, queries: Vec<Option<Query>>) -> Vec<Objects> {
    let mut lists = Vec::new();
    for query in queries {
        lists.push(async move {
            match query {
                Some(query) => source.list(query).await,
                None => Vec::new(),
            }
        });
    }
    futures::stream::iter(lists).buffered(CONCURRENT_LISTS).collect().await
}

fn parse_each<T: DeserializeOwned>(objects: &[Arc<Object>]) -> Result<Vec<T>, String> {
    objects.iter().map(|object| parse(object)).collect()
}

fn history(snapshots: &[Arc<Object>]) -> Result<History, String> {
    Ok(History::of(&parse_each::<Head>(snapshots)?.into_iter().map(|head| head.metadata).collect::<Vec<_>>()))
}

/// A longer name cannot be a label's value, so such a placement has no children.
fn can_have_children(name: &str) -> bool {
    name.len() <= fleet_v1beta1::placement::MAX_NAME_LEN
}

/// A placement with the names in it that belong to no member.
type Judged = Result<(Arc<Placement>, Arc<[String]>), String>;

#[derive(Default)]
pub struct Memos {
    reports: Parsed<Report>,
    old_placements: Parsed<ClusterResourcePlacement>,
    runs: Parsed<Run>,
    judged: Memo<Judged>,
    /// What the latest reading has found for each placement of the current API.
    snapshots_of: BTreeMap<ObjectKey, Objects>,
    /// The one that counts is last.
    runs_of: BTreeMap<ObjectKey, Vec<Arc<Run>>>,
}

impl Memos {
    /// Adds to `members` those that only a placement names.
    pub async fn placements(
        &mut self,
        source: &Source,
        listed: Listed,
        members: &mut BTreeMap<String, Member>,
        now: Timestamp,
    ) -> Vec<Arc<Placement>> {
        self.reports.next_round();
        self.old_placements.next_round();
        self.judged.next_round();
        self.index(source, &listed);
        let doubts: Vec<_> = members.values().map(|member| (&member.name, &member.doubts)).collect();
        // Time matters only to a deadline, which may be noticed a minute late.
        let common = fingerprint((doubts, now.as_second() / 60));
        let sum_up = |placement: Placement| {
            let strangers = placement.cells.keys().filter(|name| !members.contains_key(*name)).cloned().collect();
            (Arc::new(placement.sum_up(members)), strangers)
        };
        let mut judged = Vec::new();

        let report = |object: &Arc<Object>| parse(object).map(Report::of).map(Arc::new);
        let reports: Vec<_> = listed
            .v1beta1
            .iter()
            .filter_map(|it| Some((it, source.keep(self.reports.get(it.mark(), || report(it)))?)))
            .collect();
        let queries = reports.iter().map(|(it, report)| {
            (report.needs_bindings && can_have_children(it.key.name())).then(|| children(BINDINGS, &it.key))
        });
        for ((object, report), bindings) in reports.iter().zip(list_each(source, queries.collect()).await) {
            let snapshots = self.snapshots_of.get(&object.key).map_or(&[][..], Vec::as_slice);
            let run = self.runs_of.get(&object.key).and_then(|runs| runs.last()).map(Arc::as_ref);
            let run_version = run.map(|run| (&run.metadata.uid, &run.metadata.resource_version));
            let inputs = (common, object.mark(), run_version, fingerprint_of(snapshots.iter().chain(&bindings)));
            judged.push(self.judged.get(inputs, || {
                let (history, bindings) = (history(snapshots)?, parse_each(&bindings)?);
                Ok(sum_up(report.complete(&Surroundings { history: &history, run, bindings: &bindings, now })))
            }));
        }

        let old = parse_all(source, &mut self.old_placements, &listed.v1alpha1);
        let queries = old.iter().map(|placement| {
            let name = placement.metadata.name.as_deref().filter(|name| can_have_children(name))?;
            let works = Query::of(V1ALPHA1.works).matching(format!("{PLACEMENT_LABEL}={name}"));
            v1alpha1::needs_works(placement).then_some(works)
        });
        for (placement, works) in old.iter().zip(list_each(source, queries.collect()).await) {
            let inputs =
                (common, &placement.metadata.uid, &placement.metadata.resource_version, fingerprint_of(&works));
            judged.push(self.judged.get(inputs, || Ok(sum_up(v1alpha1::read(placement, &parse_each(&works)?)))));
        }

        let mut placements = Vec::new();
        for (placement, strangers) in judged.into_iter().filter_map(|judged| source.keep(judged)) {
            for name in strangers.iter() {
                members.entry(name.clone()).or_insert_with(|| Member::named(name));
            }
            placements.push(placement);
        }
        placements.sort_by(|one, other| one.id.cmp(&other.id));
        placements
    }

    fn index(&mut self, source: &Source, listed: &Listed) {
        self.snapshots_of.clear();
        for snapshot in &listed.snapshots {
            let placement =
                ObjectKey::new(snapshot.key.namespace(), snapshot.label(keys::PLACEMENT).unwrap_or_default());
            self.snapshots_of.entry(placement).or_default().push(snapshot.clone());
        }
        self.runs.next_round();
        self.runs_of.clear();
        let mut runs = parse_all(source, &mut self.runs, &listed.runs);
        runs.sort_by_key(|run| runs::rank(run));
        for run in runs {
            let placement = ObjectKey::new(run.metadata.namespace.as_deref(), &run.spec.placement_name);
            self.runs_of.entry(placement).or_default().push(run);
        }
    }
}

impl Reading<'_> {
    /// `fleet` and `placement` come from this reading.
    pub async fn detail(&mut self, fleet: &Fleet, placement: &Arc<Placement>) -> Detail {
        let (source, memos) = (&self.0.source, &self.0.memos);
        let key = match placement.id.name.split_once('/') {
            Some((namespace, name)) => ObjectKey::new(Some(namespace), name),
            None => ObjectKey::new(None, &placement.id.name),
        };
        let (mut decisions, mut steps) = (Vec::new(), Vec::new());
        if placement.id.api == FleetApi::V1beta1 && can_have_children(key.name()) {
            let mut latest = children(POLICY_SNAPSHOTS, &key);
            latest.labels += &format!(",{}=true", keys::IS_LATEST);
            let (policies, bindings) = futures::join!(
                source.list_as::<PolicySnapshot>(latest),
                source.list_as::<Binding>(children(BINDINGS, &key))
            );
            decisions = policies.iter().flat_map(PolicySnapshot::decisions).cloned().collect();
            if placement.is_external {
                let runs: Vec<_> = memos.runs_of.get(&key).into_iter().flatten().map(Arc::as_ref).collect();
                steps = timeline::of_runs(placement, &runs);
            } else if let Some(history) = memos.snapshots_of.get(&key).and_then(|heads| source.keep(history(heads))) {
                steps = timeline::of_rolling_update(placement, &history, &bindings);
            }
        }
        let picks = picks::explain(placement, fleet, &decisions, source.hides(&placement.id.api.members()));
        Detail { placement: placement.clone(), picks, timeline: steps }
    }
}
