//! A call that changes nothing. Calls on one tape get the same reads, time and random bytes; each sees its own writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use wasmfleet_clusters::{Cluster, Kind, Object, ObjectKey, Result, Target, Write, Written};

use crate::dice::{Dice, Seed};
use crate::pass::now_ms;

/// A kind on a cluster, at any version.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Collection {
    pub cluster: String,
    pub group: String,
    pub kind: String,
}

impl Collection {
    pub fn new(cluster: &Cluster, kind: &Kind) -> Self {
        Self { cluster: cluster.name().into(), group: kind.group().into(), kind: kind.kind.clone() }
    }
}

type Objects = Vec<Arc<Object>>;
pub(super) type States = BTreeMap<(Collection, ObjectKey), Option<Arc<Object>>>;

pub(crate) struct Tape {
    now_ms: u64,
    seed: Seed,
    reads: Mutex<HashMap<(Collection, String), Result<Objects>>>,
    probes: Mutex<HashMap<String, Result<(u16, String)>>>,
    /// Each object as it was first seen, which is what a write starts from.
    pub(super) seen: Mutex<States>,
}

impl Tape {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            now_ms: now_ms(),
            seed: Dice::new_seed(),
            reads: Mutex::default(),
            probes: Mutex::default(),
            seen: Mutex::default(),
        })
    }

    pub fn saw(&self, collection: &Collection, key: &ObjectKey, object: Option<Arc<Object>>) -> Option<Arc<Object>> {
        self.seen.lock().entry((collection.clone(), key.clone())).or_insert(object).clone()
    }
}

pub(crate) struct Rehearsal {
    tape: Arc<Tape>,
    pub(super) written: Mutex<States>,
    /// A digest of each write that was asked for.
    asked: Mutex<BTreeSet<[u8; 32]>>,
    pub dice: Dice,
}

impl Rehearsal {
    pub fn new(tape: Arc<Tape>) -> Arc<Self> {
        Arc::new(Self { dice: Dice::new(tape.seed), tape, written: Mutex::default(), asked: Mutex::default() })
    }

    pub fn now_ms(&self) -> u64 {
        self.tape.now_ms
    }

    /// Whether the other has asked for every write that this one has.
    pub fn writes_nothing_beyond(&self, other: &Self) -> bool {
        self.asked.lock().is_subset(&other.asked.lock())
    }

    /// `query` tells this read from every other of its collection. `read` only runs if the tape has no answer to it.
    pub async fn read(
        &self,
        collection: Collection,
        query: String,
        target: &Target,
        read: impl Future<Output = Result<Objects>>,
    ) -> Result<Objects> {
        let query = (collection.clone(), query);
        let known = self.tape.reads.lock().get(&query).cloned();
        let answer = match known {
            Some(answer) => answer,
            None => read.await,
        };
        self.tape.reads.lock().insert(query, answer.clone());
        let mut objects: BTreeMap<_, _> =
            answer?.into_iter().map(|object| (object.key.clone(), Some(object))).collect();
        if let Target::One(key) = target {
            objects.entry(key.clone()).or_default();
        }
        objects.iter().for_each(|(key, object)| drop(self.tape.saw(&collection, key, object.clone())));
        for ((_, key), object) in self.written.lock().iter().filter(|((written, _), _)| *written == collection) {
            objects.insert(key.clone(), object.clone().filter(|object| target.includes(object)));
        }
        Ok(objects.into_values().flatten().collect())
    }

    pub async fn probe(
        &self,
        url: String,
        probe: impl Future<Output = Result<(u16, String)>>,
    ) -> Result<(u16, String)> {
        let known = self.tape.probes.lock().get(&url).cloned();
        let answer = match known {
            Some(answer) => answer,
            None => probe.await,
        };
        self.tape.probes.lock().insert(url, answer.clone());
        answer
    }

    pub async fn write(&self, cluster: &Cluster, write: &Write) -> Result<Written> {
        self.asked.lock().insert(Sha256::digest(format!("{} {write:?}", cluster.name())).into());
        let collection = Collection::new(cluster, &write.resource.kind);
        let name = write.name.clone().map_or_else(|| self.generate_name(write), Ok)?;
        let id = (collection, ObjectKey::new(write.namespace.as_deref(), &name));
        let known = self.written.lock().get(&id).cloned().or_else(|| self.tape.seen.lock().get(&id).cloned());
        let current = match known
            .or_else(|| cluster.peek(&write.resource.kind, &id.1))
            .or(write.name.is_none().then_some(None))
        {
            Some(current) => current,
            None => cluster
                .get_live(&write.resource, &id.1, None)
                .await?
                .map(|text| Object::parse_whole(&text, &write.resource.kind).map(Arc::new))
                .transpose()?,
        };
        self.tape.saw(&id.0, &id.1, current.clone());

        let now = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.now_ms())).to_string();
        let next = write.simulate(current.as_deref(), &name, &now)?.map(Arc::new);
        let changed =
            !write.dry_run && current.map(|object| object.version) != next.as_ref().map(|object| object.version);
        if !write.dry_run {
            self.written.lock().insert(id, next.clone());
        }
        Ok(Written { object: next.map(|object| object.to_json()), changed, mark: None })
    }

    /// Numbered, so that two calls which make the same objects give them the same names.
    fn generate_name(&self, write: &Write) -> Result<String> {
        let body: Value = serde_json::from_slice(&write.body()?).unwrap_or_default();
        let prefix = body["metadata"]["generateName"].as_str().unwrap_or_default();
        Ok(format!(
            "{prefix}new{:02}",
            self.written.lock().keys().filter(|(_, key)| key.name().starts_with(prefix)).count()
        ))
    }
}
