//! Keeps one Module's webhook configurations in step with its attachments.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;
use wasmfleet_clusters::{Kind, Object, Objects, Reads, Target};

use super::Endpoint;
use crate::api::{self, ADMISSION, Attachment, Identity, MatchRule, Module};
use crate::engine::Shared;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const KINDS: [&str; 2] = ["ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"];
const MODULE_LABEL: &str = "wasmfleet.dev/module";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const RETRY: Duration = Duration::from_secs(2);
/// Bounds the writes if someone else keeps undoing ours.
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Webhooks {
    keeper: Arc<Keeper>,
    in_charge: watch::Receiver<bool>,
    task: AbortOnDropHandle<()>,
}

/// The attachments that were last worked on, whether this host was in charge then, and how that went.
type Synced = (Vec<Attachment>, bool, Result<(), String>);

struct Keeper {
    host: Arc<Shared>,
    module: String,
    owner: Value,
    /// None for a Module that has never had a webhook, which then needs no permission on their configurations.
    synced: Mutex<Option<Synced>>,
}

impl Webhooks {
    pub fn new(host: Arc<Shared>, module: &Module, in_charge: watch::Receiver<bool>) -> Self {
        let revisions = &module.status.revisions;
        let mut earlier = revisions
            .history
            .iter()
            .map(|past| &past.record)
            .chain(&revisions.active)
            .flat_map(|record| &record.revision.policies);
        let may_have_some =
            earlier.any(|attachment| attachment.point == ADMISSION) || module.status.condition(api::ATTACHED).is_some();
        let keeper =
            Arc::new(Keeper { host, module: module.name().into(), owner: module.as_owner(), synced: Mutex::default() });
        Self { task: keeper.host.spawn_vital(keeper.clone().run(may_have_some, in_charge.clone())), keeper, in_charge }
    }

    /// None while there is work under way.
    pub fn state(&self) -> Option<Result<(), String>> {
        let wanted = self.keeper.attachments(None);
        match self.keeper.synced.lock().clone() {
            Some((attachments, was_in_charge, result)) => {
                (attachments == wanted && was_in_charge == *self.in_charge.borrow()).then_some(result)
            }
            None => wanted.is_empty().then_some(Ok(())),
        }
    }

    /// For a Module that this host no longer runs. If that is because it was deleted, its webhooks go at once: the
    /// garbage collector would be slower, and they refuse requests meanwhile.
    pub async fn withdraw(&self) {
        self.task.abort();
        let keeper = &self.keeper;
        let remove = async {
            let modules = keeper.host.module_api().await?;
            let live = modules.get::<Value>(&keeper.module).await?.unwrap_or_default();
            let is_gone =
                live["metadata"]["uid"] != keeper.owner["uid"] || live["metadata"]["deletionTimestamp"].is_string();
            if is_gone { keeper.sync(&[], &super::watched_reads(&Arc::default())).await } else { Ok(()) }
        };
        let has_some = keeper.synced.lock().is_some();
        if has_some && let Err(cause) = remove.await {
            tracing::warn!(
                module = keeper.module,
                cause = format!("{cause:#}"),
                "its webhooks are left to the garbage collector"
            );
        }
    }
}

impl Keeper {
    fn attachments(&self, reads: Option<&Reads>) -> Vec<Attachment> {
        let chain = self.host.policies.at(ADMISSION, reads).ok().flatten().unwrap_or_default();
        chain.links.iter().filter(|link| link.module == self.module).map(|link| link.attachment.clone()).collect()
    }

    async fn run(self: Arc<Self>, mut may_have_some: bool, mut in_charge: watch::Receiver<bool>) {
        let changed = Arc::new(Notify::new());
        loop {
            let reads = super::watched_reads(&changed);
            let attachments = self.attachments(Some(&reads));
            may_have_some |= !attachments.is_empty();
            // Not while the Module is being dropped, which may only mean that another host has taken it.
            if !may_have_some || !self.host.policies.knows(&self.module) {
                changed.notified().await;
                continue;
            }
            let mut certificate = self.host.admission.0.get().map(|endpoint| endpoint.certificate.clone());
            certificate.iter_mut().for_each(|certificate| certificate.mark_unchanged());
            // A standby only has to be there to answer.
            let is_in_charge = *in_charge.borrow_and_update();
            let result = if is_in_charge {
                self.sync(&attachments, &reads).await
            } else {
                self.stand_by(&attachments, &reads).await
            };
            let result = result.map_err(|error| format!("{error:#}"));
            let is_settled = result.is_ok() && (certificate.is_some() || attachments.is_empty());
            *self.synced.lock() = Some((attachments, is_in_charge, result));
            tokio::time::sleep(PAUSE).await;
            tokio::select! {
                () = changed.notified() => {}
                Ok(()) = in_charge.changed() => {}
                Some(_) = async { Some(certificate.as_mut()?.changed().await) } => {}
                () = tokio::time::sleep(RETRY), if !is_settled => {}
            }
        }
    }

    /// Serves, and keeps open the watches that a takeover needs.
    async fn stand_by(&self, attachments: &[Attachment], reads: &Reads) -> Result<()> {
        self.configurations(attachments).await?;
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
        let (cluster, wanted) = (self.host.clusters.local(), self.configurations(attachments).await?);
        let mut stale = Vec::new();
        for kind in KINDS {
            let api = cluster.objects(API_VERSION, kind, None).await?;
            let ours = self.ours(kind, reads).await?;
            for ((_, name), configuration) in wanted.iter().filter(|((wanted, _), _)| *wanted == kind) {
                let cached = ours
                    .iter()
                    .find(|live| live.key.name() == name)
                    .map(|live| serde_json::from_str(&live.to_json()))
                    .transpose()?;
                self.put(&api, name, configuration, cached)
                    .await
                    .with_context(|| format!("cannot write the {kind} {name}"))?;
            }
            stale.push((
                api,
                ours.into_iter()
                    .filter(|live| !wanted.contains_key(&(kind, live.key.name().into())))
                    .collect::<Vec<_>>(),
            ));
        }
        // Last, so that a policy which moves to another configuration is never absent.
        for (api, configurations) in stale {
            for live in configurations {
                api.delete(&json!({"name": live.key.name(), "uid": live.uid})).await?;
            }
        }
        Ok(())
    }

    /// One of that name which is no other Module's is replaced in place, so that a takeover leaves no gap.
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

    async fn configurations(&self, attachments: &[Attachment]) -> Result<BTreeMap<(&'static str, String), Value>> {
        let mut configurations = BTreeMap::new();
        if attachments.is_empty() {
            return Ok(configurations);
        }
        Attachment::validate_all(attachments)?;
        let endpoint = Endpoint::of(&self.host).await?;
        let certificate = endpoint.certificate.clone().wait_for(Option::is_some).await?.clone();
        let bundle = certificate.context("there is no certificate")?.map_err(|cause| anyhow!(cause))?.bundle;
        for attachment in attachments {
            // The API server calls configurations in the order of their names.
            let name = attachment
                .webhook
                .configuration
                .clone()
                .unwrap_or_else(|| format!("wasmfleet-{:03}-{}", attachment.order(), self.module));
            let metadata =
                json!({"name": name, "labels": {MODULE_LABEL: self.module}, "ownerReferences": [self.owner]});
            let configuration = configurations
                .entry((KINDS[usize::from(attachment.webhook.mutating)], name))
                .or_insert(json!({"metadata": metadata, "webhooks": []}));
            attachment
                .webhook
                .labels
                .iter()
                .filter(|(key, _)| *key != MODULE_LABEL)
                .for_each(|(key, value)| configuration["metadata"]["labels"][key] = json!(value));
            let path = format!("/{}/{}", self.module, attachment.webhook_name(&self.module));
            let webhook = self.webhook(attachment, endpoint.client_config(&self.host, &path, &bundle));
            configuration["webhooks"].as_array_mut().into_iter().for_each(|webhooks| webhooks.push(webhook.clone()));
        }
        Ok(configurations)
    }

    /// With every default spelt out, so that it equals what the server stores.
    fn webhook(&self, attachment: &Attachment, client_config: Value) -> Value {
        let (wanted, exempts_host) = (&attachment.r#match, !attachment.webhook.include_host);
        let rule = |MatchRule { api_groups, resources, verbs }: &MatchRule| {
            let operations: Vec<_> = verbs.iter().map(|verb| verb.to_uppercase()).collect();
            json!({"apiGroups": api_groups, "apiVersions": ["*"], "resources": resources, "operations": operations, "scope": "*"})
        };
        let mut namespaces = json!(wanted.namespace_selector.clone().unwrap_or_default());
        let named = (!wanted.namespaces.is_empty())
            .then(|| json!({"key": NAME_LABEL, "operator": "In", "values": wanted.namespaces}));
        let exempt = exempts_host
            .then(|| json!({"key": NAME_LABEL, "operator": "NotIn", "values": [self.host.options.namespace]}));
        let terms: Vec<_> = namespaces["matchExpressions"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .chain(named)
            .chain(exempt)
            .collect();
        if !terms.is_empty() {
            namespaces["matchExpressions"] = terms.into();
        }
        let mut webhook = json!({
            "name": attachment.webhook_name(&self.module),
            "clientConfig": client_config,
            "rules": wanted.rules.iter().map(rule).collect::<Value>(),
            "namespaceSelector": namespaces,
            "objectSelector": wanted.object_selector.clone().unwrap_or_default(),
            "failurePolicy": if attachment.is_binding() { "Fail" } else { "Ignore" },
            "timeoutSeconds": attachment.timeout().as_secs(),
            "matchPolicy": "Equivalent",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1", "v1beta1"],
        });
        if attachment.webhook.mutating {
            webhook["reinvocationPolicy"] = json!("Never");
        }
        // A namespace selector lets every cluster-scoped object through to the webhook.
        let own_crd = format!(
            "request.resource.resource == 'customresourcedefinitions' && has(request.name) && request.name.endsWith('.{}')",
            api::GROUP
        );
        // Whatever the attachment says: with no leader, no edit could mend the policy.
        let own_leases = self.host.options.election.as_ref().map(|election| {
            let is_own = format!(
                "request.namespace == {} && request.name in {}",
                json!(election.namespace),
                json!(election.leases)
            );
            format!(
                "!(request.resource.resource == 'leases' && has(request.namespace) && has(request.name) && {is_own})"
            )
        });
        let conditions = [
            is_installed(&self.host.identity()).map(|expression| json!({"name": "the-host-is-installed", "expression": expression})),
            own_leases.map(|expression| json!({"name": "not-the-hosts-leases", "expression": expression})),
            exempts_host.then(|| json!({"name": "not-the-hosts-own", "expression": format!("request.resource.group != '{}' && !({own_crd})", api::GROUP)})),
            (!wanted.namespaces.is_empty()).then(|| json!({"name": "in-a-namespace", "expression": "has(request.namespace)"})),
            self.host.options.webhook.exempt_user.as_ref().map(|user| json!({"name": "not-exempt", "expression": format!("request.userInfo.username != {}", json!(user))})),
        ];
        if conditions.iter().any(Option::is_some) {
            webhook["matchConditions"] = conditions.into_iter().flatten().collect();
        }
        webhook
    }
}

/// A Module may outlive its host's installation, and nobody is left then to remove its webhooks. So they lapse when the
/// host's ServiceAccount loses its RBAC. None for a host that the API server cannot ask about in just that way.
fn is_installed(host: &Identity) -> Option<String> {
    let (namespace, name) = host.username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let usual = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let account = format!("authorizer.serviceAccount({}, {})", json!(namespace), json!(name));
    let check = format!("{account}.group('{}').resource('modules').check('watch')", api::GROUP);
    // An authorizer that fails must not lift a policy.
    let expression = format!("[{check}].exists(answer, answer.allowed() || answer.errored())");
    host.groups.iter().all(|group| usual.contains(&group.as_str())).then_some(expression)
}
