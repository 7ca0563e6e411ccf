pub mod admission;
pub mod application;
mod audit;
pub mod browser;
pub mod credentials;
pub mod dashboard;
pub mod etcd;
pub mod fleet;
pub mod host;
pub mod kube;
pub mod kubelet;
pub mod mesh;
pub mod project;
pub mod proxy;
pub mod registry;
pub mod relay;
pub mod service;
pub mod shared;
pub mod stage;
pub mod steady;
pub mod tripwire;
pub mod tunnel;
pub mod v1beta1;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use wasmfleet_local::{ControlPlane, Options, Tools};

/// Only a failing test waits this long, so it can be generous enough for a machine under load.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Cargo's folder for this profile.
fn built() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

pub fn binary() -> PathBuf {
    built().join("wasmfleet")
}

pub fn guests() -> PathBuf {
    std::env::var_os("WASMFLEET_GUESTS").expect("run the tests through make").into()
}

pub fn guest(name: &str) -> String {
    guests().join(name.replace('-', "_")).with_extension("wasm").display().to_string()
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A folder for logs and data. It stays until the next run, for whoever has to look into a failure.
pub fn scratch(name: &str) -> PathBuf {
    static RUN: LazyLock<(PathBuf, fs::File)> = LazyLock::new(|| {
        let lock = fs::File::create(built().join("e2e.lock")).unwrap();
        lock.lock().unwrap();
        let dir = built().join("e2e");
        if dir.exists() {
            fs::remove_dir_all(&dir).unwrap();
        }
        (dir, lock)
    });
    let dir = RUN.0.join(name);
    fs::create_dir_all(&dir).unwrap();
    dir
}

/// Compiles the bundled modules once. Hosts that start together would each do it, and starve the API servers.
pub async fn compile_builtins() {
    static DONE: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let compile = async |name| drop(host::wasmfleet(&["inspect", name]).await);
    let names = std::env::var("WASMFLEET_BUILTINS").expect("run the tests through make");
    DONE.get_or_init(|| {
        futures::StreamExt::for_each_concurrent(futures::stream::iter(names.split_whitespace()), 2, compile)
    })
    .await;
}

/// With an audit log, and as yet without its controllers.
pub async fn control_plane(name: &str, index: u8) -> ControlPlane {
    control_plane_with(name, Options { index, audit: true, ..Options::default() }).await
}

pub async fn control_plane_with(name: &str, options: Options) -> ControlPlane {
    compile_builtins().await;
    // A shared fixture that starts again must not find its earlier data, and the earlier logs may be needed.
    let parent = (0..)
        .map(|again| scratch(&format!("planes{}", "-again".repeat(again))))
        .find(|parent| !parent.join(name).exists());
    let plane = ControlPlane::start(&tools().await, &parent.unwrap(), name, options).await.unwrap();
    for file in foreign_crds() {
        kube::Kube::of(&plane).await.kubectl(&["create", "-f", file.to_str().unwrap()]).await;
    }
    plane
}

/// CRD files to use in place of those that the modules carry, from the folders in `WASMFLEET_TEST_CRDS`.
fn foreign_crds() -> Vec<PathBuf> {
    let folders = std::env::var_os("WASMFLEET_TEST_CRDS").unwrap_or_default();
    let folders = std::env::split_paths(&folders).filter(|folder| !folder.as_os_str().is_empty());
    let files = folders.flat_map(|folder| fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}")));
    files
        .map(|file| file.unwrap().path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "yaml"))
        .collect()
}

/// Whether the kind's CRD is ours. Others leave some validation to webhooks.
pub fn has_own_crd(kind: kube::Kind) -> bool {
    let name = format!("name: {}.{}", kind.2, kind.0.split('/').next().unwrap());
    foreign_crds().iter().all(|file| !fs::read_to_string(file).unwrap().contains(&name))
}

pub async fn tools() -> Tools {
    Tools::find_or_install().await.unwrap()
}

/// Looks until what it sees is `accepted`, and returns that. A failure shows the last thing seen.
pub async fn until<T: Debug>(what: &str, mut look: impl AsyncFnMut() -> T, accepted: impl Fn(&T) -> bool) -> T {
    let began = Instant::now();
    loop {
        let seen = look().await;
        if accepted(&seen) {
            return seen;
        }
        assert!(began.elapsed() < TIMEOUT, "gave up waiting for {what}; last seen: {:.5000}", format!("{seen:?}"));
        tokio::time::sleep(Duration::from_millis(50).max(began.elapsed() / 20)).await;
    }
}

/// Whether `value` has all that `pattern` has. Null stands for absent, and lists must match item by item.
pub fn has(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(_), Value::Object(wanted)) => wanted.iter().all(|(key, pattern)| has(&value[key], pattern)),
        (Value::Array(items), Value::Array(wanted)) => {
            items.len() == wanted.len() && items.iter().zip(wanted).all(|(item, pattern)| has(item, pattern))
        }
        _ => value == pattern,
    }
}

#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "expected {pattern}\nin {value}");
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "expected {part:?} in: {}", text.to_string());
}

/// Fails if the file names the checkout, the cache or any of the further folders.
pub fn assert_holds_no_local_path(file: &Path, further: &[&Path]) {
    let cache = wasmfleet_local::cache_dir();
    let contents = fs::read(file).unwrap();
    let contents = String::from_utf8_lossy(&contents);
    for folder in [&[repository(), &cache], further].concat() {
        assert!(!contents.contains(folder.to_str().unwrap()), "{} holds {}", file.display(), folder.display());
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A condition from anything that has `conditions`, or null.
pub fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// An RFC 3339 time, in seconds since the epoch.
pub fn seconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second()
}
