//! A stage with the rogue on it.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::support::host::wasmfleet;
use crate::support::kube::MODULE;
use crate::support::proxy::Seen;
use crate::support::stage::{Stage, config_maps_in, digest};
use crate::support::{assert_contains, guest, items, until};

pub const WRITES: [&str; 7] = ["create", "replace", "apply", "merge", "strategic", "json", "delete"];
pub const MODES: [&str; 3] = ["tracked", "cached", "live"];
/// A host whose one thread is held for half a second at a time falls below this.
const MIN_RECONCILES_PER_CPU_SECOND: f64 = 2.0;

pub struct Rogue {
    pub stage: Stage,
    marks: AtomicU32,
}

impl Deref for Rogue {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

impl Rogue {
    /// It may do anything to the ConfigMaps of its namespace, and what the spec's `permissions` add to that.
    pub async fn new(name: &'static str, flags: &[&str], spec: Value) -> Self {
        Self::on(Stage::empty(name, flags).await, spec).await
    }

    pub async fn on(stage: Stage, spec: Value) -> Self {
        // Once, and not in each host. That it then refuses to describe itself with no config does not matter.
        static COMPILED: OnceCell<()> = OnceCell::const_new();
        COMPILED.get_or_init(async || drop(wasmfleet(&["inspect", &guest("rogue")]).await)).await;
        let rogue = Self { stage, marks: 0.into() };
        rogue.add(rogue.name, spec).await;
        rogue
    }

    /// On a host with one thread, beside a puppet that asks to run forty times a second.
    pub async fn with_neighbour(name: &'static str, flags: &[&str], spec: Value) -> Self {
        let mut stage = Stage::empty(name, flags).await;
        stage.restart(&[("TOKIO_WORKER_THREADS", "1")]).await;
        let neighbour = format!("{name}-neighbour");
        stage.add_neighbour(&neighbour).await;
        stage.script_with(&format!("{neighbour}/ticks"), json!([]), json!({"again": "25ms"})).await;
        stage.host.until_reconciles("puppet", 1.0).await;
        Self::on(stage, spec).await
    }

    /// The pace is counted against the host's own CPU time, which other work on the machine does not stretch.
    pub async fn neighbour_keeps_pace(&self, mischief: impl Future<Output = ()>) {
        let (reconciles, cpu) = (self.host.reconciles("puppet").await, self.cpu_seconds().0);
        mischief.await;
        let (made, spent) = (self.host.reconciles("puppet").await - reconciles, self.cpu_seconds().0 - cpu);
        println!("{}: the neighbour made {made} reconciles in {spent:.2} s of the host's CPU time", self.name);
        assert!(made >= (spent * MIN_RECONCILES_PER_CPU_SECOND).floor(), "{made} reconciles in {spent} s");
        self.host.until_reconciles("puppet", reconciles + made + 5.0).await;
        let failures = self.host.metric("controller_runtime_reconcile_errors_total", r#"controller="puppet""#).await;
        assert_eq!(failures, Some(0.0));
    }

    /// The host's own, and that of its compilers which have ended.
    pub fn cpu_seconds(&self) -> (f64, f64) {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.host.process_id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
        let seconds: Vec<_> = fields.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).collect();
        (seconds[0] + seconds[1], seconds[2] + seconds[3])
    }

    pub async fn source(&self, wasm: &[u8]) -> Value {
        self.kube.store(&digest(wasm), wasm).await
    }

    pub async fn spec(&self, namespace: &str, mut spec: Value) -> Value {
        let more = items(&spec["permissions"]).to_vec();
        spec["permissions"] = [config_maps_in(namespace)].into_iter().chain(more).collect();
        spec["config"]["namespace"] = json!(namespace);
        spec["source"] = self.source(&std::fs::read(guest("rogue")).unwrap()).await;
        spec
    }

    /// A rogue on this host, with a namespace of its name. Returns once it serves.
    pub async fn add(&self, name: &str, spec: Value) {
        self.kube.ensure_namespace(name).await;
        self.add_module(name, self.spec(name, spec).await).await;
        self.kube.until_condition(MODULE, name, "Synced=True").await;
    }

    /// A further rogue whose policy is attached at `point`. Returns once it is.
    pub async fn add_reviewer(&self, name: &str, mut attachment: Value, mut spec: Value) {
        (attachment["name"], attachment["timeoutSeconds"]) = (json!("rogue"), json!(30));
        spec["policies"] = json!([attachment]);
        self.add(name, spec).await;
        self.kube.until_condition(MODULE, name, "Attached=True").await;
    }

    /// Gives a key these steps, and returns the mark of its answers.
    pub async fn start(&self, key: &str, steps: Value) -> String {
        let mark = self.marks.fetch_add(1, Ordering::Relaxed).to_string();
        let data = json!({"steps": steps.to_string(), "mark": mark});
        self.put(key, json!({"metadata": {"labels": {"rogue": ""}}, "data": data})).await;
        mark
    }

    /// The answers to these steps, from the first reconcile that takes them.
    pub async fn run(&self, steps: &[Value]) -> Vec<Value> {
        self.run_as("steps", steps).await
    }

    pub async fn run_as(&self, key: &str, steps: &[Value]) -> Vec<Value> {
        let mark = self.start(key, json!(steps)).await;
        let answers = async || {
            let log = self.host.log();
            let lines =
                log.lines().filter_map(|line| serde_json::from_str::<Value>(line.split_once(": rogue ")?.1).ok());
            let marked = lines.filter(|line| line["mark"] == mark).take(steps.len());
            marked.map(|mut line| line["answer"].take()).collect::<Vec<_>>()
        };
        until("the rogue's answers", answers, |answers| answers.len() == steps.len()).await
    }

    /// Each step must be answered with its case, and a text that has its words.
    pub async fn expect(&self, cases: &[(Value, &str, &str)]) -> Vec<Value> {
        let answers = self.run(&cases.iter().map(|(step, ..)| step.clone()).collect::<Vec<_>>()).await;
        for ((step, case, words), answer) in cases.iter().zip(&answers) {
            assert_eq!(answer["case"], *case, "{step} was answered {answer}");
            assert_contains(answer["text"].as_str().unwrap(), words);
        }
        answers
    }

    /// Each step must be refused as this case, before the API server hears of any.
    pub async fn refuses(&self, case: &str, steps: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let (before, cases) = (self.proxy.seen().len(), steps.into_iter().map(|step| (step, case, "")));
        let answers = self.expect(&cases.collect::<Vec<_>>()).await;
        let sent = self.sent_since(before);
        assert!(sent.is_empty(), "{sent:?}");
        answers
    }

    /// Less what a host sends by itself.
    pub fn sent_since(&self, before: usize) -> Vec<Seen> {
        let own = ["api", "apis", "version", "modules/status", "selfsubjectaccessreviews", "selfsubjectreviews"];
        let reads = |seen: &Seen, plural: &str| seen.watches(plural) || seen.lists(plural) || seen.checks(plural);
        let mut earlier = self.proxy.seen();
        let later = earlier.split_off(before);
        // A read is answered as soon as its list has arrived, so the cache's watch may be sent after that.
        let keeps_an_earlier_cache_current = |seen: &Seen| {
            (seen.watches(&seen.path) || seen.checks(&seen.path)) && earlier.iter().any(|list| list.lists(&seen.path))
        };
        let is_own = |seen: &Seen| {
            own.contains(&seen.resource().as_str())
                || keeps_an_earlier_cache_current(seen)
                || seen.path.contains("/codechunks/sha256-")
                || String::from_utf8_lossy(&seen.body).contains(r#""reason":"PolicyDenied""#)
                || seen.method == "PATCH" && seen.resource() == "events"
                || ["modules", "inquiries", "codechunks", "customresourcedefinitions", "apiservices"]
                    .iter()
                    .any(|plural| reads(seen, plural))
                || reads(seen, &format!("/{}/configmaps", self.name))
        };
        later.into_iter().filter(|seen| !is_own(seen)).collect()
    }

    /// What a candidate is answered in its preview. The rogue must have one key.
    pub async fn preview(&self, step: Value, mut spec: Value) -> String {
        spec["config"]["steps"] = json!([step, {"do": "tell"}]);
        self.edit(json!({"candidate": self.spec(self.name, spec).await})).await;
        let report = self.kube.wasmfleet(&["diff", self.name, "-o=json"]).await.unwrap();
        serde_json::from_str::<Value>(&report).unwrap()["failures"][0]["message"].as_str().expect(&report).into()
    }

    pub async fn is_stopped(&self, step: Value, reason: &str) {
        self.start("steps", json!([step])).await;
        self.until_module("Passing=False/Trapped", reason).await;
    }
}

/// `base` with these members too.
pub fn with(mut base: Value, more: &Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A write of this kind to `target`, with a body that suits it.
pub fn write(verb: &str, target: &Value) -> Value {
    let body = match verb {
        "json" => json!([]),
        "replace" => json!({"metadata": {"name": target["name"], "uid": "any", "resourceVersion": "1"}}),
        "create" | "apply" => json!({"metadata": {"name": target["name"]}}),
        _ => json!({}),
    };
    with(json!({"do": verb, "body": body}), target)
}

/// A get in each mode, and each kind of write.
pub fn every_verb(target: &Value) -> Vec<Value> {
    let gets = MODES.map(|mode| with(json!({"do": "get", "mode": mode}), target));
    gets.into_iter().chain(WRITES.map(|verb| write(verb, target))).collect()
}

pub fn every_list(target: &Value) -> [Value; 3] {
    MODES.map(|mode| with(json!({"do": "list", "mode": mode}), target))
}

pub fn rule(resource: &str, namespace: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "namespaces": [namespace], "verbs": verbs})
}

/// A recipe, as the rogue spells them. `{n}` counts.
pub fn repeat(text: &str, times: usize) -> Value {
    json!({"repeat": [text, times]})
}

pub fn nested(depth: usize) -> Value {
    json!({"join": [repeat("[", depth), repeat("]", depth)]})
}

/// A ConfigMap with one value of this length.
pub fn config_map(name: &str, bytes: usize) -> Value {
    json!({"join": [format!(r#"{{"metadata":{{"name":"{name}"}},"data":{{"v":""#), repeat("x", bytes), r#""}}"#]})
}
