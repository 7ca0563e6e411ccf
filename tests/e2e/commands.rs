//! The command line, as a user meets it.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use wasmfleet_local::{Port, Process};

use crate::support::host::{file, tool, wasmfleet};
use crate::support::kube::*;
use crate::support::proxy::anonymous_kubeconfig;
use crate::support::stage::{Stage, plane};
use crate::support::{assert_contains, assert_has, binary, guest, guests, repository, scratch, until};

#[tokio::test]
async fn bad_input_ends_a_command_with_its_cause() {
    let closed = Port::reserve().unwrap();
    let (down, up) = (anonymous_kubeconfig(&format!("http://{}", closed.address)), plane().await.kubeconfig);
    let (text, other_world) = (file("text.wasm", "hello"), file("other.wasm", b"\0asm\x0d\0\x01\0"));
    let (misspelt, broken) = (file("misspelt.yaml", "membername: a"), file("broken.yaml", "a: 1\nb: [2"));
    let quiet = ["--metrics-bind-address=0", "--health-probe-bind-address=0", "--kubeconfig", &down];
    let run = |flags: &[&'static str]| [&["run"], flags, &quiet[..]].concat();
    for (arguments, cause) in [
        (vec!["inspect", "absent.wasm"], "cannot read absent.wasm"),
        (vec!["inspect", "work-propogation"], "did you mean work-propagation?"),
        (vec!["inspect", "unheard-of"], "the builtins are member-cluster, "),
        (vec!["inspect", &text], "not a WebAssembly component"),
        (vec!["deploy", &other_world, "--name=x", "--kubeconfig", &up], "not built for a world of wasmfleet:guest"),
        (vec!["inspect", "work-applier", "--config", &misspelt], "unknown field `membername`"),
        (vec!["inspect", "work-applier", "--config", &broken], "line 2"),
        (vec!["status", "--kubeconfig", "absent.kubeconfig"], "cannot use kubeconfig absent.kubeconfig"),
        (vec!["status", "--kubeconfig", &up, "--context", "nowhere"], "nowhere"),
        (vec!["status", "--kubeconfig", &up, "--context", "engnie"], "no context engnie; did you mean engine?"),
        (vec!["dashboard", "--kubeconfig", &up, "--context", "nowhere"], "no context nowhere"),
        (vec!["status", "keeps-the-pupet", "--kubeconfig", &up], "did you mean keeps-the-puppet?"),
        (vec!["explain", "keeps-the-pupet", "key", "--kubeconfig", &up], "did you mean keeps-the-puppet?"),
        (vec!["rollback", "keeps-the-pupet", "--kubeconfig", &up], "did you mean keeps-the-puppet?"),
        (vec!["status", "--kubeconfig", &down], "Connection refused"),
        (vec!["status", "nothing", "--kubeconfig", &up], "no Module nothing"),
        (vec!["run", "--kubeconfig", &text], "cannot use kubeconfig"),
        (run(&["--preset=member", "--member-name=a"]), "needs --cluster hub="),
        (run(&["--preset=member", "--cluster=hub=x"]), "needs --member-name"),
        (run(&["--preset=member", "--cluster=hub=x", "--member-name=A.b"]), "cannot name a member"),
        (run(&["--allow-egress=everywhere"]), "such as 127.0.0.0/8"),
        (vec!["join", "Not_Valid", "--dry-run"], "lower-case letters"),
        (vec!["join", "x", "--kubeconfig", &up, "--member-kubeconfig", &down], "the member: cannot reach"),
    ] {
        assert_contains(wasmfleet(&arguments).await.expect_err(cause), cause);
    }
}

#[tokio::test]
async fn inspect_shows_what_a_module_would_do_and_ask_for() {
    let text = wasmfleet(&["inspect", "work-applier", "--config", &file("inspect.json", r#"{"memberName": "eu"}"#)])
        .await
        .unwrap();
    assert_contains(&text, "work: Work (multicluster.x-k8s.io/v1alpha1) in fleet-member-eu on cluster hub");
    assert_contains(&text, "create: events (core) in namespace fleet-member-eu on cluster hub");
    assert_contains(&text, "appliedworks.multicluster.x-k8s.io");
}

#[tokio::test]
async fn deploy_asks_before_it_grants_keeps_a_users_settings_and_reports_the_hosts_verdict() {
    let stage = Stage::empty("deploy", &[]).await;
    let (puppet, config) = (guest("puppet"), file("deploy.yaml", "\u{feff}namespace: deploy\r\n"));
    let base = ["deploy", &puppet, "--name=deploy", "--label=test=deploy", "--kubeconfig", &stage.kube.kubeconfig];
    let deploy = async |flags: &[&str]| wasmfleet(&[&base, flags].concat()).await;

    let printed: Value =
        serde_saphyr::from_str(&deploy(&["--config", &config, "--dry-run", "-o", "yaml"]).await.unwrap()).unwrap();
    let refusal = deploy(&["--config", &config]).await.unwrap_err();
    assert_contains(&refusal, "configmaps (core) in namespace deploy");
    assert_contains(&refusal, "--yes");
    assert!(stage.kube.get(MODULE, "deploy").await.is_null());

    assert_contains(deploy(&["--config", &config, "--yes"]).await.unwrap(), "is serving");
    assert_eq!(stage.kube.get(MODULE, "deploy").await["spec"], printed["spec"]);
    stage.barrier().await;

    let tuned = stage.edit(json!({"limits": {"concurrency": 3}, "config": {"tag": "mine"}})).await;
    deploy(&[]).await.unwrap();
    assert_eq!(stage.kube.get(MODULE, "deploy").await["spec"], tuned["spec"]);
    let status = wasmfleet(&["status", "deploy", "-o", "json", "--kubeconfig", &stage.kube.kubeconfig]).await.unwrap();
    assert_has(
        &serde_json::from_str(&status).unwrap(),
        json!({"status": {"active": {"revision": {"config": {"tag": "mine"}}}}}),
    );

    let mut crd = widget_crd("deploy.test", &[]);
    crd["spec"]["scope"] = json!("Everywhere");
    let refused = file("refused.json", json!({"namespace": "deploy", "crd": crd.to_string()}).to_string());
    assert_contains(deploy(&["--config", &refused]).await.unwrap_err(), "install the CRD widgets.deploy.test");
    assert_contains(
        deploy(&["--config", &refused, "--yes"]).await.unwrap_err(),
        "the host refused the revision of deploy: cannot install the CRD",
    );
}

#[tokio::test]
async fn deploy_stores_a_component_larger_than_one_object() {
    let stage = Stage::empty("large-code", &[]).await;
    // A custom section of 2 MiB that does not compress.
    let noise = (0u32..1 << 16).flat_map(|n| <sha2::Sha256 as sha2::Digest>::digest(n.to_le_bytes()));
    let section = [0, 0x82, 0x80, 0x80, 0x01, 1, b'x'].into_iter().chain(noise);
    let wasm: Vec<_> = std::fs::read(guest("puppet")).unwrap().into_iter().chain(section).collect();
    let (wasm, config) = (file("large.wasm", wasm), file("large.yaml", "namespace: large-code"));
    let flags = [
        "--name=large-code",
        "--label=test=large-code",
        "--yes",
        "--config",
        &config,
        "--kubeconfig",
        &stage.kube.kubeconfig,
    ];
    wasmfleet(&[&["deploy", &wasm], &flags[..]].concat()).await.unwrap();
    stage.barrier().await;
}

/// The command lines of the processes that work in, or name, something under `dir`.
fn processes_under(dir: &std::path::Path) -> Vec<String> {
    let inspect = |process: std::fs::DirEntry| {
        let command = String::from_utf8_lossy(&std::fs::read(process.path().join("cmdline")).ok()?).replace('\0', " ");
        (std::fs::read_link(process.path().join("cwd")).ok()?.starts_with(dir) || command.contains(dir.to_str()?))
            .then_some(command)
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(inspect).collect()
}

#[tokio::test]
async fn the_demo_passes_and_leaves_nothing_behind() {
    crate::support::compile_builtins().await;
    let temporary = scratch("demo");
    let mut demo = Command::new("python3");
    demo.arg(repository().join("scripts/demo.py"))
        .arg(binary())
        .arg(guests())
        .env("TMPDIR", &temporary)
        .env("WASMFLEET_CACHE", scratch("cache"));
    let mut demo = Process::spawn("the demo", demo.stdin(Stdio::null()), &scratch("hosts").join("demo.log")).unwrap();
    assert!(
        demo.exited(Duration::from_secs(600)).await.unwrap().is_some_and(|status| status.success()),
        "{}",
        demo.log()
    );
    assert_contains(demo.log(), "The demo passed");
    assert_contains(demo.log(), "The dashboard is at http://127.0.0.1:");
    assert_eq!(processes_under(&temporary), [""; 0]);
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn a_fleet_that_is_killed_leaves_no_process_and_starts_again_from_its_folder() {
    crate::support::compile_builtins().await;
    let dir = scratch("up");
    let start = async |round: usize| {
        let mut up = Command::new(binary());
        up.args(["up", "--members=0", "--dir"])
            .arg(&dir)
            .current_dir(scratch("cwd"))
            .env("WASMFLEET_CACHE", scratch("cache"));
        let up = Process::spawn("up", &mut up, &scratch("hosts").join(format!("up-{round}.log"))).unwrap();
        until("the fleet", async || up.log(), |log| log.contains("The fleet is up")).await;
        assert_contains(up.log(), "[1/2] Starting the control planes: hub\n[2/2] Starting the hub's host");
        let status =
            ["status", "member-cluster", "-o=json", "--kubeconfig", &format!("{}/hub/admin.kubeconfig", dir.display())];
        (up, serde_json::from_str::<Value>(&wasmfleet(&status).await.unwrap()).unwrap()["metadata"]["uid"].clone())
    };
    let (up, uid) = start(1).await;
    assert_contains(
        wasmfleet(&["up", "--dir", dir.to_str().unwrap()]).await.unwrap_err(),
        "another `wasmfleet up` is using",
    );
    drop(up);
    until("its children to go", async || processes_under(&dir), Vec::is_empty).await;
    assert_eq!(start(2).await.1, uid);
}

#[tokio::test]
async fn a_wait_shows_a_spinner_on_a_terminal_and_plain_lines_elsewhere() {
    let kube = plane().await;
    let deploy = |name: &str| {
        let flags = ["--yes", "--timeout=5s", "--kubeconfig", &kube.kubeconfig, "--name", name];
        ["deploy", "simulated-node"].iter().chain(&flags).map(ToString::to_string).collect::<Vec<_>>()
    };
    // No host selects these Modules.
    let plain = wasmfleet(&deploy("unseen").iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap_err();
    assert_contains(&plain, "\nWaiting for the host's verdict on unseen: no host has seen it");
    assert!(!plain.contains(['\r', '\x1b']), "{plain:?}");

    let on_terminal = "import os, pty, sys; os.environ['TERM'] = 'xterm'; pty.spawn(sys.argv[1:])";
    let (binary, arguments) = (binary().display().to_string(), deploy("unseen-too"));
    let arguments = ["-c", on_terminal, &binary].into_iter().chain(arguments.iter().map(String::as_str));
    let drawn = tool("python3", &arguments.collect::<Vec<_>>()).await.unwrap();
    assert!(drawn.matches("s Waiting for the host's verdict").count() > 2 && drawn.contains("\x1b[2K"), "{drawn:?}");
}

#[test]
fn the_binary_holds_a_bundled_module_once() {
    let binary = std::fs::read(crate::support::binary()).unwrap();
    let module = std::fs::read(crate::support::guest("work-applier")).unwrap();
    assert_eq!(binary.windows(module.len()).filter(|window| *window == module).count(), 1);
}

#[test]
fn no_bundled_module_holds_a_path_of_the_machine_that_built_it() {
    for name in std::env::var("WASMFLEET_BUILTINS").unwrap().split_whitespace() {
        crate::support::assert_holds_no_local_path(guest(name).as_ref(), &["registry/src".as_ref()]);
    }
}
