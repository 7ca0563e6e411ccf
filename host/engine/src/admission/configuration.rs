//! From a Module's attachments to its webhook configurations.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhook,
    ValidatingWebhookConfiguration, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    LabelSelector, LabelSelectorRequirement, ObjectMeta, OwnerReference,
};
use serde_json::{Value, json};

use super::WebhookServer;
use crate::api::{self, Attachment, Identity, MatchRule};
use crate::context::HostContext;

pub(super) const VALIDATING: &str = "ValidatingWebhookConfiguration";
pub(super) const MUTATING: &str = "MutatingWebhookConfiguration";
pub(super) const MODULE_LABEL: &str = "wasmfleet.dev/module";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub(super) struct Configuration {
    pub kind: &'static str,
    pub name: String,
    labels: BTreeMap<String, String>,
    webhooks: Vec<ValidatingWebhook>,
}

/// Starts the server, if there is any attachment.
pub(super) async fn configurations(
    server: &WebhookServer,
    module: &str,
    attachments: &[Attachment],
) -> Result<Vec<Configuration>> {
    Attachment::validate_all(attachments)?;
    let mut all = BTreeMap::new();
    for attachment in attachments {
        let kind = if attachment.webhook.mutating { MUTATING } else { VALIDATING };
        // The API server calls configurations in the order of their names.
        let by_order = || format!("wasmfleet-{:03}-{module}", attachment.order());
        let name = attachment.webhook.configuration.clone().unwrap_or_else(by_order);
        let new = Configuration { kind, name: name.clone(), labels: BTreeMap::new(), webhooks: Vec::new() };
        let configuration = all.entry((kind, name)).or_insert(new);
        configuration.labels.extend(attachment.webhook.labels.clone());
        configuration.labels.insert(MODULE_LABEL.into(), module.into());
        let name = attachment.webhook_name(module);
        let client_config = server.client_config(&format!("/{module}/{name}")).await?;
        configuration.webhooks.push(webhook(&server.host, name, attachment, client_config));
    }
    Ok(all.into_values().collect())
}

impl Configuration {
    pub fn object(&self, owner: &OwnerReference) -> Value {
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            labels: Some(self.labels.clone()),
            owner_references: Some(vec![owner.clone()]),
            ..ObjectMeta::default()
        };
        let webhooks = self.webhooks.iter().cloned();
        if self.kind == MUTATING {
            json!(MutatingWebhookConfiguration { metadata, webhooks: Some(webhooks.map(mutating).collect()) })
        } else {
            json!(ValidatingWebhookConfiguration { metadata, webhooks: Some(webhooks.collect()) })
        }
    }
}

/// Every default is spelt out, so that the webhook equals what the server stores.
fn webhook(
    host: &HostContext,
    name: String,
    attachment: &Attachment,
    client_config: WebhookClientConfig,
) -> ValidatingWebhook {
    let rule = |rule: &MatchRule| RuleWithOperations {
        api_groups: Some(rule.api_groups.clone()),
        api_versions: Some(vec!["*".into()]),
        resources: Some(rule.resources.clone()),
        operations: Some(rule.verbs.iter().map(|verb| verb.to_uppercase()).collect()),
        scope: Some("*".into()),
    };
    let conditions = match_conditions(host, attachment);
    ValidatingWebhook {
        name,
        client_config,
        rules: Some(attachment.r#match.rules.iter().map(rule).collect()),
        namespace_selector: Some(namespace_selector(attachment, &host.options.namespace)),
        object_selector: Some(attachment.r#match.object_selector.clone().unwrap_or_default()),
        match_conditions: (!conditions.is_empty()).then_some(conditions),
        failure_policy: Some(if attachment.is_binding() { "Fail" } else { "Ignore" }.into()),
        timeout_seconds: Some(attachment.timeout().as_secs() as i32),
        match_policy: Some("Equivalent".into()),
        side_effects: "None".into(),
        admission_review_versions: vec!["v1".into(), "v1beta1".into()],
    }
}

fn mutating(webhook: ValidatingWebhook) -> MutatingWebhook {
    MutatingWebhook {
        name: webhook.name,
        client_config: webhook.client_config,
        rules: webhook.rules,
        namespace_selector: webhook.namespace_selector,
        object_selector: webhook.object_selector,
        match_conditions: webhook.match_conditions,
        failure_policy: webhook.failure_policy,
        timeout_seconds: webhook.timeout_seconds,
        match_policy: webhook.match_policy,
        side_effects: webhook.side_effects,
        admission_review_versions: webhook.admission_review_versions,
        reinvocation_policy: Some("Never".into()),
    }
}

fn namespace_selector(attachment: &Attachment, host_namespace: &str) -> LabelSelector {
    let mut selector = attachment.r#match.namespace_selector.clone().unwrap_or_default();
    let mut require = |operator: &str, values| {
        let term = LabelSelectorRequirement { key: NAME_LABEL.into(), operator: operator.into(), values: Some(values) };
        selector.match_expressions.get_or_insert_default().push(term);
    };
    if !attachment.r#match.namespaces.is_empty() {
        require("In", attachment.r#match.namespaces.clone());
    }
    if !attachment.webhook.include_host {
        require("NotIn", vec![host_namespace.into()]);
    }
    selector
}

fn match_conditions(host: &HostContext, attachment: &Attachment) -> Vec<MatchCondition> {
    let mut conditions = Vec::new();
    let mut add = |name: &str, expression| conditions.push(MatchCondition { name: name.into(), expression });
    if let Some(expression) = is_installed(&host.identity()) {
        add("the-host-is-installed", expression);
    }
    // This holds whatever the attachment says, since with no leader no edit could fix the policy.
    if let Some(election) = &host.options.election {
        let is_lease = "request.resource.resource == 'leases' && has(request.namespace) && has(request.name)";
        let namespace = json!(election.namespace);
        let names = json!(election.leases);
        add(
            "not-the-hosts-leases",
            format!("!({is_lease} && request.namespace == {namespace} && request.name in {names})"),
        );
    }
    // The next two are needed because a namespace selector lets every cluster-scoped object through.
    if !attachment.webhook.include_host {
        let group = api::GROUP;
        let is_crd = "request.resource.resource == 'customresourcedefinitions'";
        let is_own_crd = format!("{is_crd} && has(request.name) && request.name.endsWith('.{group}')");
        add("not-the-hosts-own", format!("request.resource.group != '{group}' && !({is_own_crd})"));
    }
    if !attachment.r#match.namespaces.is_empty() {
        add("in-a-namespace", "has(request.namespace)".into());
    }
    conditions.extend(host.options.webhook.match_conditions.clone());
    conditions
}

/// A Module may outlive its host's installation, and nobody is left then to remove its webhooks. This CEL expression
/// turns them off when the host's ServiceAccount loses its RBAC. Returns None unless the host is a ServiceAccount with
/// the usual groups, since CEL can only ask the authorizer about those.
fn is_installed(host: &Identity) -> Option<String> {
    let (namespace, name) = host.username.strip_prefix("system:serviceaccount:")?.split_once(':')?;
    let usual = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let account = format!("authorizer.serviceAccount({}, {})", json!(namespace), json!(name));
    let check = format!("{account}.group('{}').resource('modules').check('watch')", api::GROUP);
    // An authorizer that fails must not lift a policy.
    let expression = format!("[{check}].exists(answer, answer.allowed() || answer.errored())");
    host.groups.iter().all(|group| usual.contains(&group.as_str())).then_some(expression)
}
