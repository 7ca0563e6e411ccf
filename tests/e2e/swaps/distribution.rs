//! Code from registries, and what a host accepts.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use serde_json::{Value, json};

use crate::support::host::{file, tool, wasmfleet_with_docker};
use crate::support::kube::*;
use crate::support::registry::{Front, LOGIN, Registry};
use crate::support::stage::{Stage, digest, start_plane};
use crate::support::{assert_contains, assert_has, guest, scratch, until};

const LOOPBACK: &str = "--allow-egress=127.0.0.1/32";

fn from(reference: &str) -> Value {
    json!({"source": {"stored": null, "oci": {"reference": reference}}})
}

/// The refusal names its cause, and the old revision goes on serving.
async fn assert_refused(stage: &Stage, spec: Value, cause: &str) {
    let active = stage.active().await;
    stage.edit(spec).await;
    assert_eq!(stage.until_module("Ready=False", cause).await["status"]["active"], active);
    stage.barrier().await;
}

async fn oras_push(registry: &Registry, name: &str, layer: &str) {
    tool("oras", &["push", "--plain-http", "--disable-path-validation", &registry.reference(name), layer])
        .await
        .unwrap();
}

#[tokio::test]
async fn what_we_push_oras_pulls_what_oras_pushes_runs_and_a_tag_is_resolved_once() {
    let (mut registry, wasm) = (Registry::start("shipped").await, fs::read(guest("puppet")).unwrap());
    let manifest = registry.push(&guest("puppet"), "team/puppet:1").await;
    tool("oras", &["pull", "--plain-http", "--output=pulled", &registry.reference("team/puppet:1")]).await.unwrap();
    assert!(fs::read(scratch("files").join("pulled/puppet.wasm")).unwrap() == wasm);
    let layout = tool("crane", &["manifest", &registry.reference("team/puppet:1")]).await.unwrap();
    assert_has(
        &serde_json::from_str(&layout).unwrap(),
        json!({"config": {"mediaType": "application/vnd.wasm.config.v0+json"}, "layers": [{"mediaType": "application/wasm"}]}),
    );

    let mut stage = Stage::empty("shipped", &[LOOPBACK, &registry.flag]).await;
    stage.add_puppet("shipped", json!({})).await;
    stage
        .kube
        .wasmfleet(&[
            "deploy",
            &format!("oci://{}", registry.reference("team/puppet:1")),
            "--name=shipped",
            &registry.flag,
        ])
        .await
        .unwrap();
    let pinned = json!({"oci": {"reference": registry.reference(&format!("team/puppet:1@{manifest}"))}});
    assert_has(
        &stage.active().await,
        json!({"digest": digest(&wasm), "oci": {"manifest": manifest}, "revision": {"source": pinned}}),
    );

    // With a custom section, so that no other test has stored it.
    oras_push(
        &registry,
        "theirs:1",
        &format!("{}:application/wasm", file("theirs.wasm", [&wasm[..], b"\0\x05\x04oras"].concat())),
    )
    .await;
    stage.edit(from(&registry.reference("theirs:1"))).await;
    let active = stage.until_module("Ready=True", "").await["status"]["active"].take();
    registry.push("member-cluster", "theirs:1").await;
    stage.restart(&[]).await;
    stage.barrier().await;
    registry.kill();
    stage.restart(&[("WASMFLEET_CACHE", scratch("empty-disk").to_str().unwrap())]).await;
    stage.barrier().await;
    assert_eq!(stage.until_module("Ready=True", "").await["status"]["active"], active);
}

#[tokio::test]
async fn a_bad_artifact_or_address_is_refused_with_the_cause() {
    let registry = Registry::start("refusals").await;
    let stage = Stage::empty("refusals", &[LOOPBACK, &registry.flag]).await;
    stage.add_puppet("refusals", json!({})).await;
    registry.push(&guest("puppet"), "puppet:1").await;
    oras_push(&registry, "text:1", &format!("{}:application/wasm", file("text.wasm", "#!/bin/sh"))).await;
    let layer = file("layer.tar", [0; 1024]);
    tool("crane", &["append", "--oci-empty-base", "-f", &layer, "-t", &registry.reference("image:1")]).await.unwrap();
    let huge = file("huge.wasm", "");
    fs::File::create(&huge).unwrap().set_len((128 << 20) + 1).unwrap();
    oras_push(&registry, "huge:1", &format!("{huge}:application/wasm")).await;
    let secure = Registry::start("refusals-other").await;

    for (reference, cause) in [
        (registry.reference("puppet:2"), "no such tag"),
        (registry.reference(&format!("puppet:1@{}", digest(b"another"))), "no such tag or digest"),
        (registry.reference("text:1"), "not a WebAssembly component"),
        (registry.reference("image:1"), "it is a container image"),
        (registry.reference("huge:1"), "it is too large"),
        (secure.reference("puppet:1"), &format!("cannot use {}", secure.address)),
        (registry.reference("puppet:1").replace("127.0.0.1", "127.0.0.2"), "--allow-egress 127.0.0.2/32"),
        ("puppet:1".into(), "REGISTRY/REPOSITORY:TAG"),
    ] {
        assert_refused(&stage, from(&reference), cause).await;
    }
    assert_contains(
        stage.kube.wasmfleet(&["deploy", &huge, "--name=refusals"]).await.unwrap_err(),
        "a component may have",
    );
}

#[tokio::test]
async fn a_private_registry_takes_dockers_logins_a_pull_secret_and_a_ca_and_a_damaged_download_is_refused() {
    let registry = Registry::start("private").await;
    let (front, docker) = (Front::of(&registry, "private").await, scratch("docker"));
    let (reference, ca) = (format!("{}/puppet:1", front.address), format!("--registry-ca={}", front.ca_file));
    let push = async |flags: &[&str]| {
        wasmfleet_with_docker(&docker, &[&["push", &guest("puppet"), &format!("oci://{reference}")], flags].concat())
            .await
    };
    assert_contains(push(&[]).await.unwrap_err(), "certificate");
    assert_contains(push(&[&ca]).await.unwrap_err(), "asks for credentials");
    let helper = docker.join("docker-credential-tests");
    fs::write(&helper, "#!/bin/sh\ncat >/dev/null\necho '{\"Username\": \"user\", \"Secret\": \"password\"}'\n")
        .unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();
    let login = |auth| json!({"auths": {&front.address: {"auth": auth}}});
    for config in [login(LOGIN), json!({"credHelpers": {&front.address: "tests"}})] {
        fs::write(docker.join("config.json"), config.to_string()).unwrap();
        push(&[&ca]).await.unwrap();
    }

    let stage = Stage::empty("private", &[LOOPBACK, &ca, "--namespace=private"]).await;
    stage.add_puppet("private", json!({})).await;
    assert_refused(&stage, from(&reference), "asks for credentials").await;
    let with = |secret| json!({"source": {"oci": {"pullSecret": secret}}});
    for (name, auth) in [("wrong", "dXNlcjp3cm9uZw=="), ("right", LOGIN)] {
        stage
            .kube
            .create(SECRET, &stage.key(name), json!({"stringData": {".dockerconfigjson": login(auth).to_string()}}))
            .await;
    }
    assert_refused(&stage, with("absent"), "the pull Secret private/absent: it does not exist").await;
    assert_refused(&stage, with("wrong"), "refuses the credentials").await;
    *front.damage.lock() = Some(|blob| blob.truncate(1000));
    assert_refused(&stage, with("right"), "truncated after 1000").await;
    *front.damage.lock() = Some(|blob| blob[1000] ^= 1);
    assert_refused(&stage, with("right"), "the download has the digest").await;
    *front.damage.lock() = None;
    stage.until_module("Ready=True", "").await;
    assert!(!stage.host.log().contains(LOGIN));
}

#[tokio::test]
async fn only_allowed_sources_that_cosign_has_signed_with_a_known_key_run() {
    let registry = Registry::start("signed").await;
    for command in [
        "generate-key-pair --output-key-prefix=ours",
        "generate-key-pair --output-key-prefix=theirs",
        "signing-config create --out=signing.json",
        "trusted-root create --out=root.json",
    ] {
        tool("cosign", &command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
    let current = ["--signing-config=signing.json"].as_slice();
    let older = ["--use-signing-config=false", "--new-bundle-format=false", "--tlog-upload=false"].as_slice();
    let publish = async |name: &str, key: &str, format: &[&str]| {
        let signed =
            registry.reference(&format!("{name}@{}", registry.push(&guest("puppet"), &format!("{name}:1")).await));
        let flags = [
            "sign",
            "--yes",
            "--allow-http-registry",
            "--trusted-root=root.json",
            &format!("--key={key}.key"),
            &signed,
        ];
        tool("cosign", &[&flags, format].concat()).await.unwrap();
        from(&registry.reference(&format!("{name}:1")))
    };
    let key = format!("--verify-key={}", scratch("files").join("ours.pub").display());
    let stage = Stage::empty(
        "signed",
        &[LOOPBACK, &registry.flag, &key, &format!("--allow-source=oci://{}", registry.reference("team"))],
    )
    .await;
    stage.add_module("signed", stage.puppet_spec(json!({}))).await;
    stage.until_module("Ready=False/SourceRefused", "--allow-source stored").await;

    // One component has one manifest, and a revision that was verified once is known by it. So the refusals come first.
    registry.push(&guest("puppet"), "team/unsigned:1").await;
    for (spec, cause) in [
        (from(&registry.reference("team/unsigned:1")), "is not signed"),
        (publish("team/foreign", "theirs", current).await, "not signed by any of the host's keys"),
        (publish("teammate/puppet", "ours", current).await, "accepts only these sources"),
        (publish("team/foreign-older", "theirs", older).await, "not signed by any of the host's keys"),
    ] {
        stage.edit(spec).await;
        assert!(stage.until_module("Ready=False", cause).await["status"]["active"].is_null());
    }
    for spec in [publish("team/current", "ours", current).await, publish("team/older", "ours", older).await] {
        stage.edit(spec).await;
        stage.until_module("Ready=True", "").await;
    }
    assert_refused(&stage, from(&registry.reference("team/unsigned:1")), "is not signed").await;
}

fn answer(status: u16, body: &Value) -> Response<Full<Bytes>> {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

fn failure(status: u16, code: &str) -> Response<Full<Bytes>> {
    answer(status, &json!({"errors": [{"code": code, "message": code}]}))
}

#[tokio::test]
async fn a_signature_is_found_however_referrers_are_listed_and_a_failed_lookup_is_not_called_unsigned() {
    let registry = Registry::start("referrers").await;
    let (front, manifest) =
        (Front::of(&registry, "referrers").await, registry.push(&guest("puppet"), "puppet:1").await);
    for command in [
        "generate-key-pair --output-key-prefix=referrers",
        "signing-config create --out=referrers-signing.json",
        "trusted-root create --out=referrers-root.json",
        &format!(
            "sign --yes --allow-http-registry --trusted-root=referrers-root.json --signing-config=referrers-signing.json \
             --key=referrers.key {}@{manifest}",
            registry.reference("puppet")
        ),
    ] {
        tool("cosign", &command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
    // This registry has no referrers API, so cosign has kept the list under a tag.
    let tag = manifest.replace(':', "-");
    let listed = tool("crane", &["manifest", &registry.reference(&format!("puppet:{tag}"))]).await.unwrap();
    let listed: Value = serde_json::from_str(&listed).unwrap();

    let key = format!("--verify-key={}", scratch("files").join("referrers.pub").display());
    let ca = format!("--registry-ca={}", front.ca_file);
    let stage = Stage::empty("referrers", &[LOOPBACK, &ca, &key, "--namespace=referrers"]).await;
    // The closer entry is outdated, so the wildcard's is needed.
    let auths =
        json!({&front.address: {"auth": "dXNlcjp3cm9uZw=="}, front.address.replace("127.", "*."): {"auth": LOGIN}});
    let config = json!({"stringData": {".dockerconfigjson": json!({"auths": auths}).to_string()}});
    stage.kube.create(SECRET, &stage.key("login"), config).await;
    // Each revision looks the signature up anew.
    let revision = |name: &str| {
        let oci = json!({"reference": format!("{}/puppet:1", front.address), "pullSecret": "login"});
        json!({"source": {"oci": oci}, "config": {"namespace": "referrers", "tag": name}})
    };

    let busy_tag = tag.clone();
    front.answer(move |url| url.path().ends_with(&busy_tag).then(|| failure(429, "TOOMANYREQUESTS")));
    stage.add_module("referrers", stage.puppet_spec(revision("busy"))).await;
    stage.until_module("Ready=False", "cannot look up its signatures").await;
    front.answer(|url| url.path().contains("/referrers/").then(|| failure(503, "UNAVAILABLE")));
    stage.edit(revision("unavailable")).await;
    stage.until_module("Ready=False", "the referrers API answers 503").await;

    for status in [400, 406] {
        front.answer(move |url| url.path().contains("/referrers/").then(|| failure(status, "UNSUPPORTED")));
        stage.edit(revision(&status.to_string())).await;
        stage.until_module("Ready=True", "").await;
    }
    front.answer(move |url| match (url.path().contains("/referrers/"), url.query()) {
        (true, None) => {
            let mut first = answer(200, &json!({"schemaVersion": 2, "manifests": []}));
            first.headers_mut().insert("link", format!("<{}?page=2>; rel=\"next\"", url.path()).parse().unwrap());
            Some(first)
        }
        (true, Some(_)) => Some(answer(200, &listed)),
        (false, _) => url.path().ends_with(&tag).then(|| failure(404, "MANIFEST_UNKNOWN")),
    });
    stage.edit(revision("pages")).await;
    stage.until_module("Ready=True", "").await;
}

#[tokio::test]
async fn stored_code_goes_once_no_revision_of_any_host_needs_it() {
    let plane = start_plane("collecting").await;
    let kube = Kube::of(&plane).await;
    kube.wasmfleet(&["deploy", &guest("member-cluster"), "--name=unused", "--upload-only"]).await.unwrap();
    let elsewhere =
        kube.wasmfleet(&["deploy", &guest("service-cluster"), "--name=elsewhere", "--upload-only"]).await.unwrap();
    kube.kubectl(&["apply", "-f", &file("elsewhere.yaml", elsewhere)]).await;
    let mut stage = Stage::on(kube, "collecting", &[]).await;
    stage.add_puppet("collecting", json!({})).await;
    stage.edit(json!({"source": {"stored": {"digest": digest(b"never uploaded")}}})).await;
    stage.flags.push("--keep-unused-code=2s".into());
    stage.restart(&[]).await;

    let first_chunk = |name| format!("{}-0", digest(&fs::read(guest(name)).unwrap()).replace(':', "-"));
    let is_stored = async |name| !stage.kube.get(CODE_CHUNK, &first_chunk(name)).await.is_null();
    let stored =
        async || [is_stored("member-cluster").await, is_stored("service-cluster").await, is_stored("puppet").await];
    until("the unused code to go", stored, |stored| *stored == [false, true, true]).await;
    stage.kube.delete(MODULE, "elsewhere").await;
    until("the deleted Module's code to go", stored, |stored| *stored == [false, false, true]).await;
}
