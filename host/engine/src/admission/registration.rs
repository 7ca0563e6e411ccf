//! Keeps one Module's webhook configurations in step with its attachments.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Kind, Object, Objects, Reads, Target};

use super::WebhookServer;
use super::configuration::{Configuration, MODULE_LABEL, MUTATING, VALIDATING, configurations};
use crate::api::{self, ADMISSION, Attachment, Module};
use crate::context::HostContext;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [&str; 2] = [VALIDATING, MUTATING];
const RETRY: Duration = Duration::from_secs(2);
/// Bounds the writes if someone else keeps undoing ours.
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Webhooks {
    registrar: Arc<Registrar>,
    active: watch::Receiver<bool>,
    task: AbortOnDropHandle<()>,
}

/// The result of the latest attempt to register the webhooks.
#[derive(Clone)]
struct Synced {
    attachments: Vec<Attachment>,
    /// Whether this replica ran the Module then.
    was_active: bool,
    result: Result<(), String>,
}

struct Registrar {
    host: Arc<HostContext>,
    server: Arc<WebhookServer>,
    module: String,
    owner: OwnerReference,
    /// None for a Module that has never had a webhook, which then needs no permission on their configurations.
    synced: Mutex<Option<Synced>>,
}

impl Webhooks {
    /// `active` says whether this replica runs the Module. Otherwise it only answers, and registers nothing.
    pub fn new(server: Arc<WebhookServer>, module: &Module, active: watch::Receiver<bool>) -> Self {
        let revisions = &module.status.revisions;
        let mut earlier = revisions
            .history
            .iter()
            .map(|past| &past.record)
            .chain(&revisions.active)
            .flat_map(|record| &record.revision.policies);
        let may_have_some =
            earlier.any(|attachment| attachment.point == ADMISSION) || module.status.condition(api::ATTACHED).is_some();
        let registrar = Arc::new(Registrar {
            host: server.host.clone(),
            server,
            module: module.name().into(),
            owner: module.as_owner(),
            synced: Mutex::default(),
        });
        Self {
            task: registrar.host.spawn_critical(registrar.clone().run(may_have_some, active.clone())),
            registrar,
            active,
        }
    }

    /// The result of the registration. None while it is still in progress.
    pub fn state(&self) -> Option<Result<(), String>> {
        let wanted = self.registrar.attachments(None);
        match self.registrar.synced.lock().clone() {
            Some(Synced { attachments, was_active, result }) => {
                (attachments == wanted && was_active == *self.active.borrow()).then_some(result)
            }
            None => wanted.is_empty().then_some(Ok(())),
        }
    }

    /// For a Module that this host no longer runs. If that is because it was deleted, its webhooks go at once: the
    /// garbage collector would be slower, and they refuse requests meanwhile.
    pub async fn withdraw(&self) {
        self.task.abort();
        let registrar = &self.registrar;
        let remove = async {
            let modules = registrar.host.module_api().await?;
            let live = modules.get::<Value>(&registrar.module).await?.unwrap_or_default();
            let is_gone =
                live["metadata"]["uid"] != registrar.owner.uid || live["metadata"]["deletionTimestamp"].is_string();
            if is_gone { registrar.sync(&[], &Reads::untracked()).await } else { Ok(()) }
        };
        let has_some = registrar.synced.lock().is_some();
        if has_some && let Err(cause) = remove.await {
            tracing::warn!(
                module = registrar.module,
                cause = format!("{cause:#}"),
                "its webhooks are left to the garbage collector"
            );
        }
    }
}

impl Registrar {
    fn attachments(&self, reads: Option<&Reads>) -> Vec<Attachment> {
        self.host.policies.attachments(&self.module, ADMISSION, reads)
    }

    async fn run(self: Arc<Self>, mut may_have_some: bool, mut active: watch::Receiver<bool>) {
        let changed = Arc::new(Notify::new());
        loop {
            let reads = Reads::notifying(&changed);
            let attachments = self.attachments(Some(&reads));
            may_have_some |= !attachments.is_empty();
            // Nothing is synced while the Module is being dropped, since another host may have taken it over.
            if !may_have_some || !self.host.policies.knows(&self.module) {
                changed.notified().await;
                continue;
            }
            let mut certificate = self.server.certificate();
            if let Some(certificate) = &mut certificate {
                certificate.mark_unchanged();
            }
            let is_active = *active.borrow_and_update();
            let result = if is_active {
                self.sync(&attachments, &reads).await
            } else {
                self.stand_by(&attachments, &reads).await
            };
            let result = result.map_err(|error| format!("{error:#}"));
            let is_settled = result.is_ok() && (certificate.is_some() || attachments.is_empty());
            *self.synced.lock() = Some(Synced { attachments, was_active: is_active, result });
            tokio::time::sleep(PAUSE).await;
            tokio::select! {
                () = changed.notified() => {}
                Ok(()) = active.changed() => {}
                Some(_) = async { Some(certificate.as_mut()?.changed().await) } => {}
                () = tokio::time::sleep(RETRY), if !is_settled => {}
            }
        }
    }

    /// Serves, and keeps open the watches that a takeover needs.
    async fn stand_by(&self, attachments: &[Attachment], reads: &Reads) -> Result<()> {
        configurations(&self.server, &self.module, attachments).await?;
        for kind in KINDS {
            self.ours(kind, reads).await?;
        }
        Ok(())
    }

    async fn ours(&self, kind: &str, reads: &Reads) -> Result<Vec<Arc<Object>>> {
        let labelled = Target::Many { namespace: None, selector: format!("{MODULE_LABEL}={}", self.module).parse()? };
        Ok(self.host.clusters.local().read(&Kind::new(API_VERSION, kind), labelled, reads).await?)
    }

    async fn sync(&self, attachments: &[Attachment], reads: &Reads) -> Result<()> {
        let cluster = self.host.clusters.local();
        let wanted = configurations(&self.server, &self.module, attachments).await?;
        let mut stale = Vec::new();
        for kind in KINDS {
            let api = cluster.objects(API_VERSION, kind, None).await?;
            let mut ours = self.ours(kind, reads).await?;
            let of_kind: Vec<_> = wanted.iter().filter(|wanted| wanted.kind == kind).collect();
            for configuration @ Configuration { name, .. } in &of_kind {
                let cached = ours.iter().find(|live| live.key.name() == name);
                let cached = cached.map(|live| serde_json::from_str(&live.to_json())).transpose()?;
                self.put(&api, name, &configuration.object(&self.owner), cached)
                    .await
                    .with_context(|| format!("cannot write the {kind} {name}"))?;
            }
            ours.retain(|live| of_kind.iter().all(|wanted| wanted.name != live.key.name()));
            stale.push((api, ours));
        }
        // These go last, so that a policy which moves to another configuration is never absent.
        for (api, configurations) in stale {
            for live in configurations {
                api.delete(&json!({"name": live.key.name(), "uid": live.uid})).await?;
            }
        }
        Ok(())
    }

    /// Creates or updates a configuration. An existing one of that name is replaced in place, so that a takeover leaves
    /// no gap, unless it belongs to another Module.
    async fn put(&self, api: &Objects, name: &str, wanted: &Value, cached: Option<Value>) -> Result<()> {
        let Some(mut live) = (if cached.is_some() { cached } else { api.get::<Value>(name).await? }) else {
            return Ok(api.create(wanted).await.map(drop)?);
        };
        let holder = live["metadata"]["labels"][MODULE_LABEL].as_str().unwrap_or(&self.module);
        ensure!(holder == self.module, "it belongs to the Module {holder}");
        let before = live.clone();
        json_patch::merge(&mut live, wanted);
        if live != before {
            api.replace(&live).await?;
        }
        Ok(())
    }
}
