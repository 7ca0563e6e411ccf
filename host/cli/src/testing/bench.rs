//! A control plane, and the engine with one guest on it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::json;
use wasmfleet_clusters::{Clusters, Settings, Write};
use wasmfleet_engine::Options;
use wasmfleet_engine::api::{ADMISSION, RevisionSpec};
use wasmfleet_engine::harness::Harness;
use wasmfleet_local::{ControlPlane, Port, Tools, User};
use wasmfleet_sandbox::Guest;

use super::Suite;
use super::world::World;
use crate::commands::run::DEFAULT_NAMESPACE;
use crate::target::Target;
use crate::{bundle, component};

/// The user that sets up and cleans up, whose requests no policy reviews. The garbage collector is the same user.
const KEEPER: User = User::ControllerManager;
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct Subject {
    pub name: String,
    pub spec: RevisionSpec,
    pub guest: Guest,
}

pub struct Bench {
    pub harness: Harness,
    pub spec: RevisionSpec,
    pub(super) world: World,
    _plane: ControlPlane,
    _dir: tempfile::TempDir,
}

impl Bench {
    /// `subject` is prepared while the control plane starts.
    pub async fn start(subject: impl Future<Output = Result<Subject>>, suite: &Suite) -> Result<Self> {
        let tools = Tools::find_or_install().await?;
        let dir = tempfile::Builder::new().prefix("wasmfleet-test-").tempdir()?;
        let plane = ControlPlane::start(
            &tools,
            dir.path(),
            "test",
            wasmfleet_local::Options { bare: true, ..Default::default() },
        );
        let (Subject { name, spec, guest }, mut plane) = tokio::try_join!(subject, plane)?;
        let target = |user| Target::file(plane.kubeconfig(user));
        let mut world = World::new(target(KEEPER).connect(), target(User::Admin).connect());
        for crd in &suite.crds {
            world.install(crd).await?;
        }

        let host = target(User::Host).source();
        let named: BTreeMap<_, _> =
            spec.permissions.iter().filter_map(|rule| Some((rule.cluster.clone()?, host.clone()))).collect();
        let clusters = Clusters::new(host, named, Settings::default());
        let harness = Harness::new(clusters, component::sandbox()?, options()?, &name, &spec, &guest).await?;
        plane.start_controllers(&tools)?;
        if spec.policies.iter().any(|attachment| attachment.point == ADMISSION) {
            until_webhooks_are_loaded(&world).await?;
        }
        world.remember().await?;
        Ok(Self { harness, spec, world, _plane: plane, _dir: dir })
    }
}

fn options() -> Result<Options> {
    let mut options = bundle::embedded_options("test");
    // A member's modules describe their points only when they have a config.
    options.presets = bundle::preset("member", Some("test"), &[])?;
    options.webhook.match_conditions.push(MatchCondition {
        name: "not-the-tests-own".into(),
        expression: format!("request.userInfo.username != {}", json!(KEEPER.name())),
    });
    Ok(options)
}

/// The API server loads webhooks late, but in order. So once it calls a probe webhook that was registered after the
/// guest's, it has the guest's too.
async fn until_webhooks_are_loaded(world: &World) -> Result<()> {
    let closed = Port::reserve()?;
    for (kind, name) in [
        ("ValidatingWebhookConfiguration", "validating.test.wasmfleet.dev"),
        ("MutatingWebhookConfiguration", "mutating.test.wasmfleet.dev"),
    ] {
        let webhook = json!({
            "name": name,
            "clientConfig": {"url": format!("https://{}", closed.address)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "objectSelector": {"matchLabels": {name: ""}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        });
        let configurations = world.keeper.objects("admissionregistration.k8s.io/v1", kind, None).await?;
        configurations.create(&json!({"metadata": {"name": name}, "webhooks": [webhook]})).await?;

        let maps = world.keeper.objects("v1", "ConfigMap", Some(DEFAULT_NAMESPACE)).await?;
        let began = Instant::now();
        let probe =
            wasmfleet_clusters::Mutation::Create(json!({"metadata": {"name": name, "labels": {name: ""}}}).to_string());
        let probe = Write { dry_run: true, ..maps.write(Some(name), probe) };
        while !maps.send(probe.clone()).await.is_err_and(|error| error.to_string().contains("failed calling webhook")) {
            ensure!(began.elapsed() < MAX_WAIT, "the API server does not hear of the webhooks");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}
