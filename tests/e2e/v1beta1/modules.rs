//! `wasmfleet deploy --fleet`.

use super::prelude::*;
use super::staging::stage;
use super::unaided::changes;
use crate::support::host::{file, tool};
use crate::support::kube::CODE_CHUNK;
use crate::support::project::Project;
use crate::support::registry::Registry;
use crate::support::v1beta1::{CLUSTER_REQUEST, CLUSTER_STRATEGY};
use crate::support::{guest, scratch};

const ACCEPT: &str = "--accept-modules";

/// A component with a module file beside it.
pub struct Deployable {
    pub name: &'static str,
    project: Project,
}

impl Deployable {
    pub async fn puppet(name: &'static str) -> Self {
        let project = Project::named(name).await;
        project.copy(guest("puppet"), "module.wasm");
        Self { name, project }
    }

    async fn deploy_spec(&self, hub: &Kube, spec: Value, flags: &[&str]) -> Result<String, String> {
        let metadata = json!({"labels": {"wasmfleet.dev/preset": "none"}});
        self.project
            .write("module.json", MODULE.object(self.name, json!({"metadata": metadata, "spec": spec})).to_string());
        self.project.run(&[&["deploy", "--fleet", "--yes", "--kubeconfig", &hub.kubeconfig], flags].concat()).await
    }

    pub async fn deploy(&self, hub: &Kube, tag: &str, steps: &[&str], flags: &[&str]) -> Result<String, String> {
        let spec =
            json!({"config": {"namespace": self.name, "tag": tag}, "probation": {"period": "1s", "steps": steps}});
        self.deploy_spec(hub, spec, flags).await
    }

    /// Makes it other code that does the same, with a custom section of random bytes.
    fn pad(&self, bytes: u32) {
        let size = [0, 7, 14, 21].map(|shift| ((bytes + 1) >> shift) as u8 & 0x7f | if shift < 21 { 0x80 } else { 0 });
        let noise: Vec<_> = (0..bytes).map(|_| fastrand::u8(..)).collect();
        self.project
            .write("module.wasm", [&std::fs::read(guest("puppet")).unwrap()[..], &[0], &size, &[0], &noise].concat());
    }
}

async fn tags(fleet: &Fleet, name: &str) -> Value {
    let tag =
        async |member: &Kube| member.get(MODULE, name).await["status"]["active"]["revision"]["config"]["tag"].clone();
    json!(futures::future::join_all(fleet.members().map(tag)).await)
}

#[tokio::test]
async fn a_module_goes_to_the_chosen_members_in_stages_and_its_earlier_code_stays_for_a_rollback() {
    let (fleet, module) = (Fleet::shared().await, Deployable::puppet("staged-module").await);
    let hub = &fleet.hub;
    let chosen = format!("--members={} in (a, b)", key("member-name"));
    let shown = module.deploy(hub, "one-${MEMBER-CLUSTER-NAME}", &[], &[&chosen]).await.unwrap();
    assert_contains(&shown, "  b: snapshot 0, available");
    assert_eq!(tags(&fleet, module.name).await, json!(["one-a", "one-b", null]));
    let first = fleet.a.get(MODULE, module.name).await["spec"]["source"]["stored"]["digest"].take();

    let stages = json!([
        stage("one", &["b"], json!({"afterStageTasks": [{"type": "Approval"}]})),
        stage("two", &["a"], json!({}))
    ]);
    hub.create(CLUSTER_STRATEGY, "b-first", json!({"spec": {"stages": stages}})).await;
    module.pad(1 << 20);
    let approve = async {
        let is_ours = |request: &&Value| key_of(request).starts_with("module-staged-module");
        let find = async || hub.list(CLUSTER_REQUEST, None).await.iter().find(is_ours).map(key_of);
        let request = until("the request", find, Option::is_some).await.unwrap();
        assert_eq!(tags(&fleet, module.name).await, json!(["one-a", "two", null]));
        hub.wasmfleet(&["approve", &request]).await.unwrap();
    };
    let (shown, ()) = tokio::join!(module.deploy(hub, "two", &[], &["--strategy=b-first"]), approve);
    assert_contains(shown.unwrap(), "is rolled out to 2 of 2 members");
    assert_eq!(tags(&fleet, module.name).await, json!(["two", "two", null]));
    assert!(!fleet.a.get(CODE_CHUNK, &format!("{}-0", text(&first).replace(':', "-"))).await.is_null());

    hub.wasmfleet(&["rollout", "undo", "module-staged-module"]).await.unwrap();
    hub.wasmfleet(&["rollout", "status", "crp/module-staged-module"]).await.unwrap();
    assert_eq!(tags(&fleet, module.name).await, json!(["one-a", "one-b", null]));
    // The installer has to make sure that the Module owns no claim.
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    fleet.a.namespace(module.name).await;
    fleet.a.create(CLAIM, "staged-module/unrelated", json!({"spec": claim})).await;
    hub.delete(PLACEMENT, "module-staged-module").await;
    fleet.a.until_gone(MODULE, module.name).await;
}

#[tokio::test]
async fn the_objects_for_git_do_the_same_and_a_first_revision_that_fails_stops_at_one_member() {
    let (fleet, module) = (Fleet::shared().await, Deployable::puppet("from-git").await);
    let apply = async |spec: Value| {
        let printed = module.deploy_spec(&fleet.hub, spec, &["--dry-run"]).await.unwrap();
        let (objects, _warnings) = printed.split_once("kind: List\n").unwrap();
        let objects = file("from-git.yaml", format!("{objects}kind: List"));
        fleet.hub.kubectl(&["apply", "--server-side", "-f", &objects]).await;
    };
    // Without its permission, no host loads it.
    apply(json!({"config": {"namespace": "from-git"}, "permissions": []})).await;
    let said = fleet.hub.wasmfleet(&["rollout", "status", "module-from-git"]).await.unwrap_err();
    assert_contains(&said, "so no further member gets it: on a, Module from-git");
    assert!(fleet.b.get(MODULE, "from-git").await.is_null() && fleet.c.get(MODULE, "from-git").await.is_null());

    apply(json!({"config": {"namespace": "from-git"}})).await;
    fleet.hub.until_condition(PLACEMENT, "module-from-git", "ClusterResourcePlacementAvailable=True").await;
    assert_eq!(changes(&fleet, MODULE, "from-git").await, [1, 0, 0]);
}

#[tokio::test]
async fn a_mistake_is_named_before_anything_is_written() {
    let (fleet, module) = (Fleet::shared().await, Deployable::puppet("mistaken").await);
    for (steps, flags, cause) in [
        (&[][..], &["--strategy=none"][..], "there is no ClusterStagedUpdateStrategy none"),
        (&[], &["--members=stage=prdo"], "no member has the labels stage=prdo"),
        (&["50%", "5%"], &[], "probation.steps must rise, but 5% follows 50%"),
        (&[], &["--name=fleet-installer"], "it changes only with their hosts"),
    ] {
        assert_contains(module.deploy(&fleet.hub, "", steps, flags).await.unwrap_err(), cause);
    }
    module.pad(13 << 20);
    assert_contains(module.deploy(&fleet.hub, "", &[], &[]).await.unwrap_err(), "is too large to place");
    for kind in [PLACEMENT, CLUSTER_ENVELOPE] {
        assert!(!json!(fleet.hub.list(kind, None).await).to_string().contains("mistaken\""));
    }
}

/// Leaves the planes to the next test as it found them.
async fn remove(fleet: &Solo, module: &str) {
    fleet.hub.delete(PLACEMENT, &format!("module-{module}")).await;
    fleet.hub.kubectl(&["delete", "clusterresourceenvelopes", "-l", "wasmfleet.dev/module"]).await;
    until(
        "its Works to go",
        async || fleet.hub.list(WORK, None).await,
        |works| !json!(works).to_string().contains("wasmfleet-module-"),
    )
    .await;
}

#[tokio::test]
async fn a_member_takes_modules_only_with_the_flag_and_only_from_sources_that_it_trusts() {
    let (mut fleet, module) = (Solo::new("accepting").await, Deployable::puppet("accepted").await);
    assert_contains(
        module.deploy(&fleet.hub, "one", &[], &[]).await.unwrap_err(),
        "solo takes no Modules. Start its host with --accept-modules",
    );
    assert!(fleet.member.get(MODULE, "accepted").await.is_null());
    fleet.member_host.stop().await;
    fleet.start_member_with(&[ACCEPT]).await;
    fleet.hub.wasmfleet(&["rollout", "status", "module-accepted"]).await.unwrap();
    // The hub cannot hand a Module to another of the member's hosts.
    module.deploy(&fleet.hub, "one", &[], &["--label=wasmfleet.dev/class=other"]).await.unwrap();
    assert_has(
        &fleet.member.get(MODULE, "accepted").await,
        json!({"metadata": {"labels": {"wasmfleet.dev/class": null}}}),
    );

    // The installer's Module is still there, and must not run.
    fleet.member_host.stop().await;
    fleet.start_member().await;
    assert_contains(module.deploy(&fleet.hub, "two", &[], &[]).await.unwrap_err(), "solo takes no Modules");
    assert_eq!(fleet.member.get(MODULE, "accepted").await["spec"]["config"]["tag"], "one");

    let registry = Registry::start("unsigned").await;
    registry.push(&guest("puppet"), "puppet:1").await;
    tool("cosign", &["generate-key-pair", "--output-key-prefix=member"]).await.unwrap();
    let key = format!("--verify-key={}", scratch("files").join("member.pub").display());
    let sources = ["--allow-source=stored", &format!("--allow-source=oci://{}", registry.reference("puppet"))];
    fleet.member_host.stop().await;
    fleet
        .start_member_with(&[&[ACCEPT, &key, &registry.flag, "--allow-egress=127.0.0.1/32"], &sources[..]].concat())
        .await;
    fleet.hub.wasmfleet(&["rollout", "status", "module-accepted"]).await.unwrap();
    let reference = format!("oci://{}", registry.reference("puppet:1"));
    let said =
        fleet.hub.wasmfleet(&["deploy", &reference, "--name=accepted", "--fleet", &registry.flag]).await.unwrap_err();
    assert_contains(&said, "is not signed");
    assert_contains(&said, "error: Rolled back");
    assert_has(
        &fleet.member.until_condition(MODULE, "accepted", "Ready=True").await["spec"],
        json!({"source": {"oci": null}, "config": {"tag": "two"}}),
    );
    remove(&fleet, "accepted").await;
}

#[tokio::test]
async fn the_applier_is_swapped_and_one_that_is_broken_in_any_way_is_repaired() {
    let mut fleet = Solo::new("swapping").await;
    fleet.member_host.stop().await;
    fleet.start_member_with(&[ACCEPT]).await;
    let placement = fleet.place("through-swaps").await;
    let (applier, uid) = (Deployable::puppet("fleet-applier").await, fleet.member.uid(MODULE, "fleet-applier").await);
    let probation = json!({"period": "1s"});
    let mut changes = 0;
    let mut assert_applies = async || {
        changes += 1;
        placement.put("app", &changes.to_string()).await;
        placement.until_complete(changes).await;
    };

    applier.project.copy(guest("fleet-applier"), "module.wasm");
    applier.deploy_spec(&fleet.hub, json!({"probation": probation}), &[]).await.unwrap();
    let swapped = fleet.member.get(MODULE, "fleet-applier").await;
    assert_has(&swapped["spec"], json!({"source": {"builtin": null}, "config": {"memberName": "solo"}}));
    assert_applies().await;

    // The last good revision is left without the permissions that it would need to fetch its own repair.
    let mut crippled = swapped["spec"]["permissions"].clone();
    crippled.as_array_mut().unwrap().retain(|rule| rule["cluster"].is_null() || rule["resources"] == json!(["works"]));
    let said = applier.deploy_spec(&fleet.hub, json!({"probation": probation, "permissions": crippled}), &[]).await;
    assert_contains(said.unwrap_err(), "error: Rolled back");
    assert_applies().await;

    // This one passes its probation, and applies nothing at all.
    let idle = json!({"probation": {"period": "1s", "maxFailingKeys": 100}, "config": {}});
    applier.project.copy(guest("fleet-agent"), "module.wasm");
    applier.deploy_spec(&fleet.hub, idle, &[]).await.unwrap();
    fleet.hub.wasmfleet(&["rollout", "undo", "module-fleet-applier"]).await.unwrap();
    fleet.hub.wasmfleet(&["rollout", "status", "module-fleet-applier"]).await.unwrap();
    assert_applies().await;

    // It was there before the placement, so it stays.
    remove(&fleet, "fleet-applier").await;
    assert!(fleet.member.is_intact(MODULE, "fleet-applier", &uid).await);
    assert_applies().await;
}
