//! Checks, from the API servers' audit logs, that nothing wanted was deleted or made twice.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::ground::Ground;
use super::model::{HUB, MEMBERS, Name, Prediction, Standing};
use super::observation::{Found, Observation};
use crate::support::kube::key_of;

/// The time from one settled state to the next.
pub struct Period {
    uids: BTreeMap<String, String>,
    /// How many entries each cluster's log had.
    skipped: BTreeMap<Name, usize>,
    /// Each object with each reason that has wanted it: all the time, and at some time.
    unbroken: BTreeSet<(String, Name)>,
    ever: BTreeSet<(String, Name)>,
    /// The objects that have lost a reason.
    withdrawn: BTreeSet<String>,
    first_wanted: BTreeMap<String, Timestamp>,
}

fn claims(prediction: &Prediction) -> BTreeSet<(String, Name)> {
    prediction.iter().flat_map(|(id, wanted)| wanted.reasons.iter().map(|reason| (id.clone(), *reason))).collect()
}

impl Period {
    pub fn begin(ground: &Ground, settled: &Observation) -> Self {
        let (clusters, claims) = ([HUB].into_iter().chain(MEMBERS), claims(&ground.model.predict()));
        Self {
            uids: settled.objects.iter().map(|(id, found)| (id.clone(), found.uid().into())).collect(),
            skipped: clusters.map(|name| (name, ground.cluster(name).births_and_deaths().len())).collect(),
            unbroken: claims.clone(),
            ever: claims,
            withdrawn: BTreeSet::new(),
            first_wanted: BTreeMap::new(),
        }
    }

    /// For a hub that has been rebuilt, whose own objects are all new.
    pub fn forget_the_hub(&mut self) {
        self.uids.retain(|id, _| !id.starts_with(HUB));
        self.skipped.insert(HUB, 0);
    }

    /// For a cluster that has been restored to how it was `then`.
    pub fn rewind(&mut self, cluster: Name, then: &Observation) {
        self.uids.retain(|id, _| !id.starts_with(cluster));
        let restored = then.objects.iter().filter(|(_, found)| found.cluster == cluster);
        self.uids.extend(restored.map(|(id, found)| (id.clone(), found.uid().into())));
    }

    /// After each edit.
    pub fn note(&mut self, ground: &Ground) {
        let prediction = ground.model.predict();
        let mut claims = claims(&prediction);
        // An AppliedWork that lists nothing yet goes when its member leaves. Losing any other shows in its objects.
        for member in MEMBERS.iter().filter(|member| ground.model.members.get(*member) != Some(&Standing::Joined)) {
            let records = format!("{member} AppliedWork ");
            self.withdrawn.extend(prediction.keys().filter(|id| id.starts_with(&records)).cloned());
            claims.retain(|(id, _)| !id.starts_with(&records));
        }
        self.withdrawn.extend(self.ever.difference(&claims).map(|(id, _)| id.clone()));
        self.unbroken.retain(|claim| claims.contains(claim));
        self.ever.extend(claims);
        for id in prediction.keys().filter(|id| !self.uids.contains_key(*id)) {
            self.first_wanted.entry(id.clone()).or_insert(ground.latest_edit_began);
        }
    }

    /// A deletion takes time, so it may still land after a user has asked for the object again.
    fn may_delete(&self, id: &str) -> bool {
        self.withdrawn.contains(id) && !self.unbroken.iter().any(|(wanted, _)| wanted == id)
    }

    /// A lagging cache can pair an object that has gone with a placement that is new. Removing that copy is no loss.
    fn is_premature(&self, id: &str, entry: &Value) -> bool {
        let at: Timestamp = entry["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap();
        self.first_wanted.get(id).is_some_and(|wanted| at < *wanted)
    }

    /// Returns how many objects it has checked.
    pub fn end(self, ground: &Ground, settled: &Observation) -> usize {
        let logs: BTreeMap<_, _> = self
            .skipped
            .iter()
            .map(|(name, skipped)| (*name, ground.cluster(name).births_and_deaths().split_off(*skipped)))
            .collect();
        let (mut checked, mut losses) = (0, Vec::new());
        for (id, found) in settled.objects.iter().filter(|(id, _)| !self.may_delete(id)) {
            let (mut is_made, entries) = (self.uids.contains_key(id), logs[found.cluster].iter());
            let mut entries = entries.filter(|entry| is_about(entry, found)).peekable();
            if entries.peek().is_some_and(|first| self.is_premature(id, first)) {
                continue;
            }
            for entry in entries {
                let (by, at) = (&entry["user"]["username"], &entry["requestReceivedTimestamp"]);
                if entry["verb"] == "delete" {
                    losses.push(format!("{id} was wanted, and {by} deleted it at {at}"));
                } else if std::mem::replace(&mut is_made, true) {
                    losses.push(format!("{id} was wanted, and {by} made it again at {at}"));
                }
            }
            if self.uids.get(id).is_some_and(|uid| uid != found.uid()) {
                losses.push(format!("{id} was wanted, and has a new uid"));
            }
            checked += 1;
        }
        assert!(losses.is_empty(), "{losses:#?}");
        checked
    }
}

fn is_about(entry: &Value, found: &Found) -> bool {
    let text = |field: &str| entry["objectRef"][field].as_str().unwrap_or_default();
    let group = found.kind.0.split_once('/').map_or("", |(group, _)| group);
    let key = match text("namespace") {
        namespace if namespace.is_empty() || text("resource") == "namespaces" => text("name").to_owned(),
        namespace => format!("{namespace}/{}", text("name")),
    };
    (text("apiGroup"), text("resource"), key) == (group, found.kind.2, key_of(&found.object))
}
