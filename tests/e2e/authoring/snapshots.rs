//! Guests that start from a snapshot. They are called in the sandbox itself, so that a test can stop the wall clock
//! and choose the random bytes, as a dry run and a replay do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wasmfleet_sandbox::abi::{self, Error};
use wasmfleet_sandbox::{CacheFolder, Guest, Host, Limits, Machine, Sandbox, async_trait};

use crate::support::project::Project;
use crate::support::{assert_contains, assert_has, binary, repository, scratch};

const NOW_MS: u64 = 1_900_000_000_123;
const NO_SNAPSHOT: &str = "warning: there is no snapshot";

/// Offers a wall clock that stands still and seeded random bytes, and nothing else.
struct Seeded(Mutex<fastrand::Rng>);

fn denied<T>() -> Result<T, Error> {
    Err(Error::Denied("there is no cluster".into()))
}

#[async_trait]
impl Host for Seeded {
    async fn get(&self, _: abi::Query, _: String) -> Result<Option<String>, Error> {
        denied()
    }

    async fn list(&self, _: abi::Query, _: String) -> Result<Vec<String>, Error> {
        denied()
    }

    async fn discover(&self, _: abi::Cluster) -> Result<abi::Discovery, Error> {
        denied()
    }

    async fn resolve(&self, _: abi::Cluster, _: abi::Kind) -> Result<abi::ApiResource, Error> {
        denied()
    }

    async fn probe(&self, _: abi::Cluster, _: String, _: u32) -> Result<abi::Response, Error> {
        denied()
    }

    async fn submit(&self, operations: Vec<abi::Operation>) -> Vec<Result<abi::Written, Error>> {
        operations.iter().map(|_| denied()).collect()
    }

    fn attached(&self, _: &str) -> Result<Vec<abi::Policy>, Error> {
        denied()
    }

    async fn consult(&self, _: String, _: String, _: String) -> Result<String, Error> {
        denied()
    }

    async fn event(&self, _: abi::Subject, _: bool, _: String, _: String) {}

    fn log(&self, _: abi::Level, message: &str, _: &[(String, String)]) {
        eprintln!("{message}");
    }

    fn measure(&self, _: &str, _: &[String], _: f64) {}

    fn now(&self) -> u64 {
        NOW_MS
    }

    fn random(&self, bytes: &mut [u8]) {
        self.0.lock().fill(bytes);
    }
}

async fn project(language: &str) -> Project {
    let project = Project::named("draws").await;
    project.copy(repository().join("tests/snapshot").join(language), "");
    project
}

fn component(project: &Project) -> Vec<u8> {
    std::fs::read(project.dir.join("module.wasm")).unwrap()
}

async fn load(project: &Project) -> Guest {
    let sandbox = Sandbox::new(binary(), CacheFolder::at(scratch("cache").join("compiled")), Machine::default());
    sandbox.unwrap().load(&component(project)).await.unwrap()
}

async fn built(project: &Project, flags: &[&str]) -> Guest {
    let said = project.succeeds(&[&["build"], flags].concat()).await;
    assert!(!said.contains("warning"), "{said}");
    load(project).await
}

/// The memo of one reconcile.
async fn draw(guest: &Guest, seed: u64) -> Value {
    let request = abi::Request {
        controller: "draw".into(),
        namespace: Some("default".into()),
        name: "any".into(),
        object: Some(json!({"metadata": {"name": "any"}}).to_string()),
        config: "{}".into(),
        memo: None,
        options: None,
    };
    let host = Arc::new(Seeded(Mutex::new(fastrand::Rng::with_seed(seed))));
    let limits = Limits { memory: 256 << 20, timeout: Duration::from_secs(60) };
    serde_json::from_str(&guest.reconcile(host, limits, &request).await.unwrap().unwrap().memo.unwrap()).unwrap()
}

/// The generators of this group that give the same value in two reconciles of the same millisecond.
async fn shared(guest: &Guest, group: &str) -> Vec<String> {
    let memos = [draw(guest, 1).await, draw(guest, 2).await, draw(guest, 3).await];
    assert_eq!(draw(guest, 1).await[group], memos[0][group], "a replay would differ");
    assert_eq!(memos[0]["fixed"], memos[1]["fixed"], "a fixed seed is lost");
    let repeats = |name: &&String| {
        memos.iter().map(|memo| memo[group][name].as_str().unwrap()).collect::<BTreeSet<_>>().len() < memos.len()
    };
    memos[0][group].as_object().unwrap().keys().filter(repeats).cloned().collect()
}

#[tokio::test]
#[ignore = "slow: full builds in Go"]
async fn a_go_snapshot_shares_no_random_value_keeps_time_and_shows_no_warm_up() {
    let project = project("go").await;
    let plain = built(&project, &["--no-snapshot"]).await;
    let guest = built(&project, &[]).await;
    assert_ne!(guest.digest, plain.digest);
    assert_eq!(shared(&guest, "random").await, [""; 0]);
    assert_eq!(shared(&guest, "hashed").await, [""; 0]);
    // Without a snapshot, a seed that is coarser than a nanosecond is shared, as it is between native processes.
    assert_eq!(
        shared(&plain, "random").await,
        ["a library's, by time", "by time, the second", "by time, via a helper"]
    );

    let [memo, without] = [draw(&guest, 1).await, draw(&plain, 1).await];
    assert_eq!(memo["calls"], json!({"module": 1, "UnmarshalJSON": 1}));
    for same in ["calls", "fixed", "environment"] {
        assert_eq!(memo[same], without[same]);
    }
    assert_has(&memo["clocks"], json!({"now": NOW_MS, "started": NOW_MS, "startedUTC": NOW_MS}));
    let [start, timer, sleep] =
        ["sinceStart", "afterTimer", "afterSleep"].map(|at| memo["clocks"][at].as_i64().unwrap());
    assert!(0 <= start && 30 <= timer && timer + 20 <= sleep && sleep < 60_000, "{}", memo["clocks"]);

    assert_eq!(built(&project, &[]).await.digest, guest.digest, "the same source gives another component");
    // This revision makes more maps and one more generator, both as it starts and before it draws.
    project.edit("guest.go", "func main() {}", "var more = v1.NewSource(time.Now().UnixNano())\nfunc main() {}");
    project.edit("guest.go", "\treturn sdk.Next{Memo:", "\torderOfNewMap()\n\tmore.Int63()\n\treturn sdk.Next{Memo:");
    assert_eq!(draw(&built(&project, &[]).await, 1).await["random"], memo["random"]);
}

#[tokio::test]
#[ignore = "slow: full builds in Go"]
async fn go_code_that_a_snapshot_would_change_is_named_and_built_without_one() {
    let project = project("go").await;
    let imports = r#"package main
        import ("hash/maphash"; "log/slog"; "math/rand/v2"; "time"; "github.com/google/uuid"; names "k8s.io/apimachinery/pkg/util/rand")
        var _ = []any{maphash.MakeSeed, slog.Info, rand.Int, time.Now, uuid.New, names.String}
    "#;
    let draws = "extra.go:4 draws a random value during initialisation";
    for (code, cause) in [
        ("var started = time.Now().String()", "extra.go:4 reads the clock during initialisation"),
        ("var id = uuid.NewString()", draws),
        ("var id = rand.Int()", draws),
        ("var seed = maphash.MakeSeed()", draws),
        ("func init() { go func() { rand.Int() }() }", draws),
        ("var suffix = names.String(5)", "draws from the random generator that k8s.io/apimachinery@"),
        ("func init() { time.Sleep(time.Second) }", "initialisation sleeps"),
        ("func init() { time.Sleep(5 * time.Millisecond) }", "initialisation sleeps"),
        (r#"func init() { slog.Info("hello") }"#, "calls the host, with log of wasmfleet:guest/report"),
    ] {
        project.write("extra.go", format!("{imports}{code}"));
        let said = project.succeeds(&["build"]).await;
        assert_contains(&said, NO_SNAPSHOT);
        assert_contains(&said, cause);
    }
    project.write("extra.go", r#"package main; func init() { panic("on purpose") }"#);
    assert_contains(project.run(&["build"]).await.unwrap_err(), "panics as it is initialised:\npanic: on purpose");
    let library = project.read("library/library.go");
    let keeping = "var Key, Later = crypto.Text(),\n\tv1.NewSource(time.Now().UnixNano())\n";
    project.write("library/library.go", format!("{library}{keeping}"));
    project.write("extra.go", "package main");
    assert_contains(project.succeeds(&["build"]).await, "draws a random value during initialisation");
    let fallback = component(&project);
    project.succeeds(&["build", "--no-snapshot"]).await;
    assert!(component(&project) == fallback);

    project.write("go.mod", project.read("go.mod") + "\n// wasmfleet:no-snapshot\n");
    let said = project.succeeds(&["build"]).await;
    assert!(!said.contains(NO_SNAPSHOT) && component(&project) == fallback, "{said}");
}

#[tokio::test]
#[ignore = "slow: a full build in Python"]
async fn a_python_snapshot_shares_no_random_value() {
    assert_eq!(shared(&built(&project("python").await, &[]).await, "random").await, [""; 0]);
}

#[tokio::test]
#[ignore = "slow: a full build in JavaScript"]
async fn a_js_snapshot_shares_no_random_value() {
    assert_eq!(shared(&built(&project("javascript").await, &[]).await, "random").await, [""; 0]);
}
