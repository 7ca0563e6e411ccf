//! A pass's questions to policies: at the points that its guest opens, and about each of its writes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wasmfleet_clusters::{Error, Kind, Mutation, Result, Write};
use wasmfleet_sandbox::abi;

use super::{Access, Origin, Pass};
use crate::api::{Attachment, WRITE};
use crate::grant::Place;
use crate::policy::{Answer, Asking, Chain, Changes, Facts, Question};
use crate::telemetry::{Event, shorten};

/// What was attached at each point when the pass first asked. So what `attached` said is what `consult` does.
#[derive(Default)]
pub(super) struct Consulted(Mutex<HashMap<String, Option<Arc<Chain>>>>);

fn facts(access: &Access, origin: &Origin) -> Facts {
    Facts {
        module: access.services.name.clone(),
        namespace: origin.key.object.namespace().map(Into::into),
        primary: origin.object.clone(),
        ..Facts::default()
    }
}

impl Pass {
    fn chain(&self, point: &str) -> Result<Option<Arc<Chain>>> {
        let Access { services, revision, reads, .. } = &self.access;
        revision.grant.check_point(point)?;
        if !revision.points.contains_key(point) {
            return Err(Error::Invalid(format!("the module's description has no point {point}")));
        }
        let now = services.host.policies.at(point, Some(reads))?;
        Ok(self.consulted.0.lock().entry(point.into()).or_insert(now).clone())
    }

    pub(super) fn policies_at(&self, point: &str) -> Result<Vec<abi::Policy>> {
        let facts = facts(&self.access, self.origin()?);
        let Some(chain) = self.chain(point)? else { return Ok(Vec::new()) };
        let listed = |module: &str, attachment: &Attachment, binding| {
            let policy = abi::Policy { module: module.into(), name: attachment.name.clone(), binding, options: None };
            (attachment.point == point && facts.concern(module, attachment)).then_some(policy)
        };
        let links =
            chain.links.iter().filter_map(|link| listed(&link.module, &link.attachment, link.attachment.is_binding()));
        let shadows = chain.shadows.iter().flat_map(|shadow| {
            shadow.attachments().filter_map(|attachment| listed(shadow.module(), attachment, false))
        });
        Ok(links.chain(shadows).collect())
    }

    pub(super) async fn ask_policies(&self, point: String, object: String, context: String) -> Result<String> {
        let origin = self.origin()?;
        self.access.allowance.consult()?;
        let Some(chain) = self.chain(&point)? else { return Ok(object) };
        let parse = |json: &str| {
            serde_json::from_str::<Value>(json).map_err(|error| Error::Invalid(format!("a point takes JSON: {error}")))
        };
        let subject =
            parse(&context)?["subject"].as_str().map_or(String::new(), |subject| format!(", {}", shorten(subject)));
        let question = Question {
            subject: format!("{} {}{subject}", self.access.services.name, origin.key),
            object: parse(&object)?,
            context,
            changes: Changes::Within(self.access.revision.points[&point].clone()),
            facts: facts(&self.access, origin),
            point,
        };
        Ok(ask(&self.access, origin, &chain, question).await?.map_or(object, |changed| changed.to_string()))
    }
}

/// Fails unless the policies at `write` allow it. The host's own writes never come this way.
pub(super) async fn about_write(
    access: &Access,
    origin: &Origin,
    place: Place<'_>,
    write: &Write,
    verbs: &'static [&'static str],
) -> Result<()> {
    // With nothing attached the write goes ahead, and no later policy has a reason to wake the key.
    let policies = &access.services.host.policies;
    let Some(chain) = policies.at(WRITE, None)?.map(|_| policies.at(WRITE, Some(&access.reads))).transpose()?.flatten()
    else {
        return Ok(());
    };
    let Write { resource, namespace, name, subresource, mutation, dry_run, .. } = write;
    let plural = subresource
        .as_ref()
        .map_or(resource.plural.clone(), |subresource| format!("{}/{subresource}", resource.plural));
    let facts = Facts {
        namespace: namespace.clone().or(name.clone().filter(|_| resource.kind == Kind::new("v1", "Namespace"))),
        operation: Some((verbs, resource.kind.group().into(), plural.clone())),
        ..facts(access, origin)
    };
    if chain.shadows.is_empty() && !chain.links.iter().any(|link| facts.concern(&link.module, &link.attachment)) {
        return Ok(());
    }
    let change = match mutation {
        Mutation::Create(_) => "create",
        Mutation::Replace(_) => "replace",
        Mutation::Apply { .. } => "apply",
        Mutation::MergePatch(_) => "mergePatch",
        Mutation::StrategicPatch(_) => "strategicPatch",
        Mutation::JsonPatch(_) => "jsonPatch",
        Mutation::Delete(_) => "delete",
    };
    let (cluster, connection) = match place {
        Place::Local => (None, None),
        Place::Named(name) => (Some(name), None),
        Place::Connection(name) => (None, Some(name)),
    };
    let object = json!({
        "verb": verbs[0], "change": change, "cluster": cluster, "connection": connection,
        "apiVersion": resource.kind.api_version, "kind": resource.kind.kind, "resource": resource.plural, "subresource": subresource,
        "namespace": namespace, "name": name, "dryRun": dry_run,
        "body": serde_json::from_slice::<Value>(&write.body()?).map_err(|error| Error::Invalid(format!("the body is not JSON: {error}")))?,
    });
    let key = &origin.key;
    let context = json!({"module": access.services.name, "controller": key.controller.name, "namespace": key.object.namespace(), "name": key.object.name()});
    let address = namespace.iter().chain(name).map(String::as_str).collect::<Vec<_>>().join("/");
    let subject = format!("{} {} {plural} {address}{place}", access.services.name, verbs[0]);
    let changes = Changes::None("a write can only be allowed or denied");
    ask(
        access,
        origin,
        &chain,
        Question { point: WRITE.into(), subject, object, context: context.to_string(), changes, facts },
    )
    .await
    .map(drop)
}

/// A controller need not pass a refusal on, so the host itself tells of it on the key's object.
async fn ask(access: &Access, origin: &Origin, chain: &Chain, question: Question) -> Result<Option<Value>> {
    let (question, asking) = (
        Arc::new(question),
        Asking { reads: access.reads.clone(), rehearsal: access.rehearsal.clone(), patience: None },
    );
    let Answer { result, notes } = Box::pin(chain.ask(&question, &asking, &access.services.host.metrics)).await;
    let refusal = result
        .as_ref()
        .err()
        .filter(|error| matches!(error, Error::Refused(_)))
        .map(|refusal| ("PolicyDenied", refusal.to_string()));
    for (reason, text) in
        notes.into_iter().map(|note| ("PolicyReport", note)).chain(refusal).filter(|_| access.rehearsal.is_none())
    {
        let (services, controller) = (&access.services, &access.revision.description.controllers[origin.controller]);
        let message = format!("{}: {text}", question.subject);
        services.log_limit.log(abi::Level::Info, &message, &[]);
        let (key, uid) = (&origin.key.object, origin.object.as_ref().map(|object| &object.uid));
        let reference = json!({"apiVersion": controller.primary.api_version, "kind": controller.primary.kind, "namespace": key.namespace(), "name": key.name(), "uid": uid});
        if let (Ok(cluster), Ok(event)) = (
            services.host.clusters.get(controller.cluster.as_deref()),
            Event::new(&reference.to_string(), true, reason, &message, "wasmfleet"),
        ) {
            services.host.events.post(cluster.clone(), event, &services.event_limits);
        }
    }
    result
}
