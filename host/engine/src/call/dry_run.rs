//! A call that changes nothing. Calls on one snapshot get the same reads, time and random bytes; each sees its own
//! writes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use wasmfleet_clusters::{Catalog, Cluster, Error, Kind, Mutation, Object, ObjectKey, Result, Target, Write, Written};
use wasmfleet_sandbox::{HttpRequest, HttpResponse, Withheld};

use super::http::dry_run::{Exchanges, Requests, Sending, SharedExchanges, deleted_by};
use crate::api::HttpRule;
use crate::util::clock::Clock;
use crate::util::random::{Seed, SeededRng};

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
pub(crate) type ObjectId = (Collection, ObjectKey);
pub(crate) type States = BTreeMap<ObjectId, Option<Arc<Object>>>;
/// An object, its subresource, and a way of writing it.
type WriteId = (ObjectId, Option<String>, Discriminant<Mutation>);

/// A status and a body.
pub(super) type ProbeAnswer = Result<(u16, String)>;

/// Only this many probe answers are kept. A dry run sends any further probes again.
const MAX_KNOWN_PROBES: usize = 64;

/// What servers have told a real reconcile, so that a dry run of that reconcile is told the same.
#[derive(Clone, Default)]
pub(crate) struct Answers {
    /// The writes that were turned down for what they asked.
    refusals: HashMap<WriteId, Error>,
    probes: HashMap<String, ProbeAnswer>,
    pub(super) exchanges: Exchanges,
}

impl From<Exchanges> for Answers {
    fn from(exchanges: Exchanges) -> Self {
        Self { exchanges, ..Self::default() }
    }
}

impl Answers {
    pub fn note_refusal(&mut self, cluster: &Cluster, write: &Write, error: &Error) {
        if matches!(error.code(), Some(400 | 403 | 422)) {
            self.refusals.extend(write_id(cluster, write).map(|id| (id, error.clone())));
        }
    }

    pub fn note_probe(&mut self, url: String, answer: &ProbeAnswer) {
        if self.probes.len() < MAX_KNOWN_PROBES {
            self.probes.insert(url, answer.clone());
        }
    }
}

fn write_id(cluster: &Cluster, write: &Write) -> Option<WriteId> {
    let object = (Collection::new(cluster, &write.resource.kind), write.key()?);
    Some((object, write.subresource.clone(), discriminant(&write.mutation)))
}

/// Everyone gets the answer that came first, even those who asked at the same time.
pub(super) async fn first_answer<K: Eq + Hash, V: Clone>(
    answers: &Mutex<HashMap<K, V>>,
    question: K,
    ask: impl Future<Output = V>,
) -> V {
    if let Some(known) = answers.lock().get(&question) {
        return known.clone();
    }
    let answer = ask.await;
    answers.lock().entry(question).or_insert(answer).clone()
}

/// What the dry runs of one comparison have read so far.
pub(crate) struct ReadSnapshot {
    now_ms: u64,
    seed: Seed,
    reads: Mutex<HashMap<(Collection, String), Result<Objects>>>,
    probes: Mutex<HashMap<String, ProbeAnswer>>,
    /// By cluster.
    catalogs: Mutex<HashMap<String, Result<Arc<Catalog>>>>,
    /// Each object as it was first seen, which is what a write starts from.
    pub(crate) seen: Mutex<States>,
    refusals: HashMap<WriteId, Error>,
    pub(crate) exchanges: SharedExchanges,
}

impl ReadSnapshot {
    pub fn new(clock: &dyn Clock) -> Arc<Self> {
        Self::with(clock, Answers::default(), Sending::Reads)
    }

    pub fn with(clock: &dyn Clock, Answers { refusals, probes, exchanges }: Answers, sending: Sending) -> Arc<Self> {
        Arc::new(Self {
            refusals,
            exchanges: SharedExchanges::new(sending, exchanges),
            now_ms: clock.unix_millis(),
            seed: SeededRng::new_seed(),
            reads: Mutex::default(),
            probes: Mutex::new(probes),
            catalogs: Mutex::default(),
            seen: Mutex::default(),
        })
    }

    pub fn saw(&self, collection: &Collection, key: &ObjectKey, object: Option<Arc<Object>>) -> Option<Arc<Object>> {
        self.seen.lock().entry((collection.clone(), key.clone())).or_insert(object).clone()
    }
}

pub(crate) struct DryRun {
    snapshot: Arc<ReadSnapshot>,
    pub(crate) written: Mutex<States>,
    /// A digest of each write that was asked for.
    asked: Mutex<BTreeSet<[u8; 32]>>,
    /// The objects that it has deleted or tried to, and whether each was there and not yet terminating.
    deletions: Mutex<BTreeMap<ObjectId, bool>>,
    /// The probes that were sent, each as a path and its cluster.
    pub(crate) probed: Mutex<BTreeSet<String>>,
    pub(crate) requests: Requests,
    pub rng: SeededRng,
}

impl DryRun {
    pub fn new(snapshot: Arc<ReadSnapshot>) -> Arc<Self> {
        Arc::new(Self {
            rng: SeededRng::new(snapshot.seed),
            snapshot,
            written: Mutex::default(),
            asked: Mutex::default(),
            deletions: Mutex::default(),
            probed: Mutex::default(),
            requests: Requests::default(),
        })
    }

    pub fn now_ms(&self) -> u64 {
        self.snapshot.now_ms
    }

    /// Whether it has ended at an HTTP request that it may not send.
    pub fn is_cut_short(&self) -> bool {
        self.requests.withheld.lock().is_some()
    }

    /// Whether the other has asked for every write that this one has.
    pub fn writes_nothing_beyond(&self, other: &Self) -> bool {
        self.asked.lock().is_subset(&other.asked.lock())
    }

    /// The number of different writes that it has asked for.
    pub fn writes(&self) -> usize {
        self.asked.lock().len()
    }

    /// The object as its writes have left it. None if it has written none.
    pub fn as_written(&self, id: &ObjectId) -> Option<Option<Arc<Object>>> {
        self.written.lock().get(id).cloned()
    }

    /// The objects that it has deleted, and those that it would have if they had not gone already.
    pub fn deletions(&self) -> (BTreeSet<ObjectId>, BTreeSet<ObjectId>) {
        let deletions = self.deletions.lock();
        let those = |wanted| {
            deletions.iter().filter(|(_, was_there)| **was_there == wanted).map(|(id, _)| id.clone()).collect()
        };
        (those(true), those(false))
    }

    /// `query` tells this read from every other of its collection. `read` only runs if the snapshot has no answer to
    /// it.
    pub async fn read(
        &self,
        collection: Collection,
        query: String,
        target: &Target,
        read: impl Future<Output = Result<Objects>>,
    ) -> Result<Objects> {
        let answer = first_answer(&self.snapshot.reads, (collection.clone(), query), read).await;
        let mut objects: BTreeMap<_, _> =
            answer?.into_iter().map(|object| (object.key.clone(), Some(object))).collect();
        if let Target::One(key) = target {
            objects.entry(key.clone()).or_default();
        }
        for (key, object) in &objects {
            self.snapshot.saw(&collection, key, object.clone());
        }
        for ((_, key), object) in self.written.lock().iter().filter(|((written, _), _)| *written == collection) {
            objects.insert(key.clone(), object.clone().filter(|object| target.includes(object)));
        }
        Ok(objects.into_values().flatten().collect())
    }

    /// A group that stops answering between two runs is no error, and would pass for a difference in their code.
    pub async fn discover(
        &self,
        cluster: &str,
        ask: impl Future<Output = Result<Arc<Catalog>>>,
    ) -> Result<Arc<Catalog>> {
        first_answer(&self.snapshot.catalogs, cluster.into(), ask).await
    }

    pub async fn probe(&self, url: String, probe: impl Future<Output = ProbeAnswer>) -> ProbeAnswer {
        self.probed.lock().insert(url.clone());
        first_answer(&self.snapshot.probes, url, probe).await
    }

    pub async fn send(
        &self,
        request: &HttpRequest,
        rule: &HttpRule,
        exchange: Option<impl Future<Output = Result<HttpResponse>>>,
    ) -> Result<Result<HttpResponse>, Withheld> {
        if request.has_effects() {
            let digest = Sha256::new_with_prefix(request.to_string()).chain_update(&request.body.0);
            self.asked.lock().insert(digest.finalize().into());
        }
        self.deletions.lock().extend(deleted_by(request).map(|id| (id, true)));
        self.requests.send(&self.snapshot.exchanges, request, rule, exchange).await
    }

    pub async fn write(&self, cluster: &Cluster, write: &Write) -> Result<Written> {
        self.asked.lock().insert(Sha256::digest(format!("{} {write:?}", cluster.name())).into());
        if let Some(refusal) = write_id(cluster, write).and_then(|id| self.snapshot.refusals.get(&id)) {
            return Err(refusal.clone());
        }
        let collection = Collection::new(cluster, &write.resource.kind);
        let name = write.name.clone().map_or_else(|| self.generate_name(write), Ok)?;
        let id = (collection, ObjectKey::new(write.namespace.as_deref(), &name));
        let known = self.written.lock().get(&id).cloned().or_else(|| self.snapshot.seen.lock().get(&id).cloned());
        let current = match known.or_else(|| cluster.peek(&write.resource.kind, &id.1)) {
            Some(current) => current,
            // A generated name is always new.
            None if write.name.is_none() => None,
            None => {
                let live = cluster.get_live(&write.resource, &id.1, None).await?;
                live.map(|text| Object::parse_whole(&text, &write.resource.kind).map(Arc::new)).transpose()?
            }
        };
        let original = self.snapshot.saw(&id.0, &id.1, current.clone());
        let is_deletion = matches!(write.mutation, Mutation::Delete(_)) && !write.dry_run;
        if is_deletion && original.is_none_or(|object| object.deleting) {
            self.deletions.lock().insert(id.clone(), false);
        }

        let now = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(self.now_ms())).to_string();
        let next = write.simulate(current.as_deref(), &name, &now)?.map(Arc::new);
        let changed =
            !write.dry_run && current.map(|object| object.version) != next.as_ref().map(|object| object.version);
        if is_deletion {
            self.deletions.lock().entry(id.clone()).or_insert(true);
        }
        if !write.dry_run {
            self.written.lock().insert(id, next.clone());
        }
        Ok(Written { object: next.map(|object| object.to_json()), changed, mark: None })
    }

    /// Generated names are numbered, so that two calls which make the same objects give them the same names.
    fn generate_name(&self, write: &Write) -> Result<String> {
        let body: Value = serde_json::from_slice(&write.body()?).unwrap_or_default();
        let prefix = body["metadata"]["generateName"].as_str().unwrap_or_default();
        Ok(format!(
            "{prefix}new{:02}",
            self.written.lock().keys().filter(|(_, key)| key.name().starts_with(prefix)).count()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::clock::SystemClock;

    #[tokio::test]
    async fn two_runs_on_one_snapshot_find_the_same_kinds_although_a_group_has_failed_in_between() {
        let snapshot = ReadSnapshot::new(&SystemClock);
        let mut failing = Catalog::default();
        failing.failed_groups.insert("apps".into());
        for (cluster, served, has_failures) in
            [("one", Catalog::default(), false), ("one", failing.clone(), false), ("other", failing, true)]
        {
            let found = DryRun::new(snapshot.clone()).discover(cluster, async { Ok(Arc::new(served)) }).await.unwrap();
            assert_eq!(found.failed_groups.contains("apps"), has_failures, "{cluster}");
        }
    }

    #[tokio::test]
    async fn two_who_ask_at_once_get_the_same_answer() {
        let answers = Mutex::default();
        let slow = async {
            tokio::task::yield_now().await;
            "slow"
        };
        let both =
            tokio::join!(biased; first_answer(&answers, (), slow), first_answer(&answers, (), async { "quick" }));
        assert_eq!(both, ("quick", "quick"));
    }
}
