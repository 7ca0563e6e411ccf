//! The cache and its tracking, against a model: a server that keeps every state, and readers that remember answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::Error;

const SEEDS: u64 = 300;
const STEPS: usize = 250;
const NAMESPACES: [&str; 2] = ["n1", "n2"];
const NAMES: [&str; 3] = ["a", "b", "c"];

type Objects = BTreeMap<ObjectKey, Value>;

/// One step of the server's history: the object's new state, or its last if it is `gone`.
#[derive(Clone)]
struct Step {
    key: ObjectKey,
    version: u64,
    object: Value,
    gone: bool,
}

#[derive(Default)]
struct Server {
    objects: Objects,
    history: Vec<Step>,
}

impl Server {
    fn change(&mut self, key: ObjectKey, rng: &mut Rng) -> Step {
        let version = self.history.len() as u64 + 1;
        let new = json!({"metadata": {"namespace": key.namespace(), "name": key.name(), "uid": format!("u{version}")}});
        let existed = self.objects.contains_key(&key);
        let mut object = self.objects.remove(&key).unwrap_or(new);
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        let gone = existed && rng.u8(..4) == 0;
        match rng.u8(..7) {
            _ if gone => {}
            0 | 1 => object["spec"] = json!(rng.u8(..3)),
            2 | 3 => object["status"] = json!(rng.u8(..3)),
            4 | 5 => {
                object["metadata"]["labels"] = [json!({}), json!({"l": "x"}), json!({"l": "y"})][rng.usize(..3)].clone()
            }
            _ => object["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"),
        }
        if !gone {
            self.objects.insert(key.clone(), object.clone());
        }
        self.history.push(Step { key, version, object, gone });
        self.history[self.history.len() - 1].clone()
    }
}

/// A selector, and which values of the label `l` it admits.
type Filter = (&'static str, fn(Option<&str>) -> bool);
const FILTERS: [Filter; 5] = [
    ("", |_| true),
    ("l=x", |value| value == Some("x")),
    ("l in (x,y)", |value| value.is_some()),
    ("l!=x", |value| value != Some("x")),
    ("!l", |value| value.is_none()),
];

struct Reader {
    namespace: Option<&'static str>,
    name: Option<&'static str>,
    filter: Filter,
    field: Option<&'static str>,
    answer: Vec<Value>,
    triggered: Arc<AtomicBool>,
    _reads: Reads,
}

impl Reader {
    fn random(cache: &Arc<Cache>, rng: &mut Rng) -> Option<Self> {
        let name = rng.bool().then(|| NAMES[rng.usize(..3)]);
        let namespace = (name.is_some() || rng.bool()).then(|| NAMESPACES[rng.usize(..2)]);
        let filter = FILTERS[if name.is_some() { 0 } else { rng.usize(..FILTERS.len()) }];
        let field = [None, Some("spec"), Some("status")][rng.usize(..3)];
        let target = match name {
            Some(name) => Target::One(ObjectKey::new(namespace, name)),
            None => Target::Many { namespace: namespace.map(Into::into), selector: filter.0.parse().unwrap() },
        };
        let paths = field.map_or(Paths::whole(), |field| Paths::parse(&[format!("/{field}")]).unwrap());
        let (triggered, reads) = flagged_reads();
        let found = cache.read(target, Some(paths), &reads).ok()?;
        let mut reader = Self { namespace, name, filter, field, answer: vec![], triggered, _reads: reads };
        reader.answer = reader.expected(&contents(cache));
        let found: Vec<_> = found.iter().map(|object| reader.view(&parsed(object))).collect();
        assert_eq!(found, reader.answer, "a read returns what a scan finds");
        Some(reader)
    }

    fn view(&self, object: &Value) -> Value {
        let metadata = &object["metadata"];
        json!([metadata["uid"], metadata["deletionTimestamp"], self.field.map_or(object, |field| &object[field])])
    }

    fn expected(&self, objects: &Objects) -> Vec<Value> {
        let selected = objects.iter().filter(|(key, object)| {
            self.namespace.is_none_or(|namespace| key.namespace() == Some(namespace))
                && self.name.is_none_or(|name| key.name() == name)
                && (self.filter.1)(object["metadata"]["labels"]["l"].as_str())
        });
        selected.map(|(_, object)| self.view(object)).collect()
    }
}

fn flagged_reads() -> (Arc<AtomicBool>, Reads) {
    let triggered = Arc::new(AtomicBool::new(false));
    let flag = triggered.clone();
    (triggered, Reads::new(Arc::new(move |_| flag.store(true, Ordering::SeqCst))))
}

fn everything() -> Target {
    Target::Many { namespace: None, selector: Selector::default() }
}

fn parsed(object: &Object) -> Value {
    let mut value: Value = serde_json::from_str(&object.to_json()).unwrap();
    value.as_object_mut().unwrap().retain(|key, _| key != "apiVersion" && key != "kind");
    value
}

fn contents(cache: &Cache) -> Objects {
    let objects = cache.contents.lock().store.find(&everything());
    objects.iter().map(|object| (object.key.clone(), parsed(object))).collect()
}

fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// A server, a lagging watch, and own writes whose answers come late and in any order.
struct World {
    rng: Rng,
    server: Server,
    cache: Arc<Cache>,
    delivered: usize,
    listing: Option<(Objects, usize)>,
    unanswered: VecDeque<Step>,
    answered: Vec<Step>,
}

impl World {
    fn new(seed: u64) -> Self {
        let cache = things();
        let listing = Some((Objects::new(), 0));
        let rng = Rng::with_seed(seed);
        let server = Server::default();
        Self { rng, server, cache, delivered: 0, listing, unanswered: VecDeque::new(), answered: vec![] }
    }

    fn step(&mut self) {
        let key = ObjectKey::new(Some(NAMESPACES[self.rng.usize(..2)]), NAMES[self.rng.usize(..3)]);
        match self.rng.u8(..40) {
            0..6 => drop(self.server.change(key, &mut self.rng)),
            6..14 => self.unanswered.push_back(self.server.change(key, &mut self.rng)),
            14..24 if !self.unanswered.is_empty() => self.answer_a_write(),
            24 if self.listing.is_none() => {
                self.cache.begin_list();
                self.listing = Some((self.server.objects.clone(), self.server.history.len()));
            }
            _ => drop(self.advance_watch()),
        }
    }

    fn answer_a_write(&mut self) {
        let step = self.unanswered.remove(self.rng.usize(..self.unanswered.len())).unwrap();
        let object = Object::of(step.object.clone());
        if step.gone {
            self.cache.removed(&step.key, &object.uid)
        } else {
            self.cache.wrote(Arc::new(object))
        }
        self.answered.push(step);
    }

    fn advance_watch(&mut self) -> bool {
        if let Some((objects, position)) = self.listing.take() {
            self.cache
                .finish_list(objects.into_values().map(Object::of).map(Arc::new).collect(), Some(position as u64));
            self.cache.handle(WatchEvent::Current);
            self.delivered = position;
        } else if let Some(step) = self.server.history.get(self.delivered) {
            self.cache.observe(Object::of(step.object.clone()), step.gone);
            self.delivered += 1;
        } else {
            return false;
        }
        true
    }
}

#[test]
fn a_reader_is_triggered_exactly_when_its_answer_changes() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        let mut readers = Vec::<Reader>::new();
        for _ in 0..STEPS {
            world.step();
            let objects = contents(&world.cache);
            readers.retain(|reader| {
                let changed = reader.expected(&objects) != reader.answer;
                assert_eq!(reader.triggered.load(Ordering::SeqCst), changed, "seed {seed}");
                !changed
            });
            if readers.len() < 12 {
                readers.extend(Reader::random(&world.cache, &mut world.rng));
            }
        }
    }
}

#[test]
fn reads_see_own_writes_never_go_backwards_and_end_at_the_servers_state() {
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        let mut newest_seen = BTreeMap::new();
        for _ in 0..STEPS {
            world.step();
            if world.cache.check().is_err() {
                continue;
            }
            let objects = contents(&world.cache);
            for (key, object) in &objects {
                let previous = newest_seen.insert(key.clone(), version(object));
                assert!(previous <= Some(version(object)), "seed {seed}: {key} went backwards");
            }
            for write in &world.answered {
                let deleted_since =
                    || world.server.history[write.version as usize..].iter().any(|s| s.key == write.key && s.gone);
                let visible = match objects.get(&write.key) {
                    Some(held) if write.gone => held["metadata"]["uid"] != write.object["metadata"]["uid"],
                    Some(held) => version(held) >= write.version,
                    None => write.gone || deleted_since(),
                };
                assert!(visible, "seed {seed}: the write to {} at {} is not visible", write.key, write.version);
            }
        }
        while world.advance_watch() {}
        while !world.unanswered.is_empty() {
            world.answer_a_write();
        }
        assert_eq!(contents(&world.cache), world.server.objects, "seed {seed}");
    }
}

#[test]
fn a_cache_that_is_not_synced_fails_its_reads_and_triggers_them_on_recovery() {
    for event in [WatchEvent::Expired, WatchEvent::Failed(Error::Unreachable("cut".into()))] {
        let cache = things();
        let (triggered, reads) = flagged_reads();
        cache.handle(event);
        assert!(matches!(cache.read(everything(), None, &reads), Err(Error::NotSynced(_))));
        assert!(!triggered.load(Ordering::SeqCst));
        cache.handle(WatchEvent::Current);
        assert!(triggered.load(Ordering::SeqCst));
    }
}

#[test]
fn a_change_visits_only_the_reads_that_it_could_concern_and_ended_reads_leave_nothing() {
    let cache = things();
    let (_, reads) = flagged_reads();
    cache.handle(WatchEvent::Current);
    for n in 0..1000 {
        let by_label = Target::Many { namespace: None, selector: format!("app=a{n}").parse().unwrap() };
        let by_namespace = Target::Many { namespace: Some(format!("n{n}")), selector: Selector::default() };
        for target in [Target::One(ObjectKey::new(Some("n7"), &format!("o{n}"))), by_label, by_namespace] {
            cache.read(target, Some(Paths::whole()), &reads).unwrap();
        }
    }
    let object = Object::of(json!({"metadata": {"namespace": "n7", "name": "o7", "labels": {"app": "a7"}}}));
    let change = Change { key: object.key.clone(), old: None, new: Some(Arc::new(object)) };
    assert_eq!(cache.contents.lock().tracker.candidates(&change).count(), 3);
    drop(reads);
    assert_eq!(cache.contents.lock().tracker.candidates(&change).count(), 0);
    assert_eq!(Arc::strong_count(&cache), 1);
}

fn things() -> Arc<Cache> {
    Cache::new(Watched { kind: Kind::new("v1", "Thing"), scope: Scope::default(), cluster: "a cluster".into() })
}
