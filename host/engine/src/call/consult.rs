//! A reconcile's questions to policies: at the points that its guest opens, and about each of its writes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use wasmfleet_clusters::{Error, Kind, Mutation, Result, Write};
use wasmfleet_sandbox::abi;

use super::review::{Answer, Asking, ask_chain};
use super::{CallContext, GuestCall, Origin};
use crate::api::{Attachment, Place, WRITE};
use crate::context::{Chain, Changes, Facts, Labels, Question};
use crate::grant::Permission;
use crate::telemetry::Event;
use crate::util::text::shorten;

/// What was attached at each point when the reconcile first asked. This keeps `attached` and `consult` consistent.
#[derive(Default)]
pub(super) struct Consulted(Mutex<HashMap<String, Option<Arc<Chain>>>>);

fn facts(context: &CallContext, origin: &Origin) -> Facts {
    Facts {
        module: context.module.name.clone(),
        namespace: origin.key.object.namespace().map(Into::into),
        primary: origin.object.clone(),
        ..Facts::default()
    }
}

/// For a point that matches on these metadata. Without them, every attachment matches.
fn facts_from(metadata: Option<&Value>, facts: Facts) -> Facts {
    Facts {
        namespace: metadata.and_then(|metadata| metadata["namespace"].as_str()).map(Into::into),
        labels: metadata.map_or(Labels::Unknown, |metadata| Labels::Given(metadata["labels"].clone())),
        ..facts
    }
}

impl GuestCall {
    fn chain(&self, point: &str) -> Result<Option<Arc<Chain>>> {
        let CallContext { module, revision, reads, .. } = &self.context;
        self.context.authorize(Permission::Consult(point))?;
        if !revision.points.contains_key(point) {
            return Err(Error::Invalid(format!("the module's description has no point {point}")));
        }
        let now = module.host.policies.at(point, Some(reads))?;
        Ok(self.consulted.0.lock().entry(point.into()).or_insert(now).clone())
    }

    pub(super) fn policies_at(&self, point: &str) -> Result<Vec<abi::Policy>> {
        let mut facts = facts(&self.context, self.origin()?);
        let Some(chain) = self.chain(point)? else { return Ok(Vec::new()) };
        let is_open = self.context.revision.points[point].matches_on_question();
        if is_open {
            facts = facts_from(None, facts);
        }
        let listed = |module: &str, attachment: &Attachment, binding| {
            let options = is_open.then(|| json!({"match": attachment.r#match}).to_string());
            let policy = abi::Policy { module: module.into(), name: attachment.name.clone(), binding, options };
            (attachment.point == point && facts.concern(module, attachment)).then_some(policy)
        };
        let links =
            chain.links.iter().filter_map(|link| listed(&link.module, &link.attachment, link.attachment.is_binding()));
        let observers = chain.observers.iter().flat_map(|observer| {
            observer.attachments().iter().filter_map(|attachment| listed(observer.module(), attachment, false))
        });
        Ok(links.chain(observers).collect())
    }

    pub(super) async fn ask_policies(&self, point: String, object: String, context: String) -> Result<String> {
        let origin = self.origin()?;
        self.context.allowance.consult()?;
        let Some(chain) = self.chain(&point)? else { return Ok(object) };
        let parse = |json: &str| {
            serde_json::from_str::<Value>(json).map_err(|error| Error::Invalid(format!("a point takes JSON: {error}")))
        };
        let (parsed, circumstances) = (parse(&object)?, parse(&context)?);
        let about = circumstances["subject"].as_str().map(|subject| shorten(subject).to_owned());
        let subject = about.as_ref().map_or(String::new(), |about| format!(", {about}"));
        let (declared, mut facts) = (self.context.revision.points[&point].clone(), facts(&self.context, origin));
        if declared.matches_on_question() {
            facts = facts_from(declared.matched_metadata(&parsed, &circumstances), facts);
        }
        let question = Question {
            subject: format!("{} {}{subject}", self.context.module.name, origin.key),
            about,
            object: parsed,
            context,
            changes: Changes::Within(declared),
            facts,
            point,
        };
        Ok(ask(&self.context, origin, &chain, question).await?.map_or(object, |changed| changed.to_string()))
    }
}

/// Fails unless the policies at `write` allow it. The host's own writes never come this way.
pub(super) async fn about_write(
    context: &CallContext,
    origin: &Origin,
    place: Place<'_>,
    write: &Write,
    verbs: &'static [&'static str],
) -> Result<()> {
    // With nothing attached the write goes ahead, and no later policy has a reason to trigger the key.
    let policies = &context.module.host.policies;
    if policies.at(WRITE, None)?.is_none() {
        return Ok(());
    }
    let Some(chain) = policies.at(WRITE, Some(&context.reads))? else { return Ok(()) };
    let Write { resource, namespace, name, subresource, mutation, dry_run, .. } = write;
    let plural = subresource
        .as_ref()
        .map_or(resource.plural.clone(), |subresource| format!("{}/{subresource}", resource.plural));
    let is_namespace = resource.kind == Kind::new("v1", "Namespace");
    let facts = Facts {
        namespace: if is_namespace { name.clone() } else { namespace.clone() },
        operation: Some((verbs, resource.kind.group().into(), plural.clone())),
        ..facts(context, origin)
    };
    if chain.observers.is_empty() && !chain.links.iter().any(|link| facts.concern(&link.module, &link.attachment)) {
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
    let asker = json!({"module": context.module.name, "controller": key.controller.name, "namespace": key.object.namespace(), "name": key.object.name()});
    let address = namespace.iter().chain(name).map(String::as_str).collect::<Vec<_>>().join("/");
    let subject = format!("{} {} {plural} {address}{place}", context.module.name, verbs[0]);
    let changes = Changes::None("a write can only be allowed or denied");
    let question =
        Question { point: WRITE.into(), subject, about: None, object, context: asker.to_string(), changes, facts };
    ask(context, origin, &chain, question).await.map(drop)
}

async fn ask(context: &CallContext, origin: &Origin, chain: &Chain, question: Question) -> Result<Option<Value>> {
    let question = Arc::new(question);
    let asking = Asking { reads: context.reads.clone(), effects: context.effects.clone(), timeout: None };
    let Answer { result, notes } = Box::pin(ask_chain(chain, &question, &asking, &context.module.host.metrics)).await;
    context.effects.report(|| {
        for note in notes {
            report(context, origin, "PolicyReport", &format!("{}: {note}", question.subject));
        }
        // A controller might not report a refusal, so the host reports it itself.
        if let Err(refusal @ Error::Refused(_)) = &result {
            report(context, origin, "PolicyDenied", &format!("{}: {refusal}", question.subject));
        }
    });
    result
}

/// Logs the message, and posts it as an Event on the key's object.
fn report(context: &CallContext, origin: &Origin, reason: &str, message: &str) {
    let module = &context.module;
    let controller = context.controller(origin);
    let key = &origin.key.object;
    module.log_limit.log(abi::Level::Info, message, &[]);
    let reference = json!({
        "apiVersion": controller.primary.api_version,
        "kind": controller.primary.kind,
        "namespace": key.namespace(),
        "name": key.name(),
        "uid": origin.object.as_ref().map(|object| &object.uid),
    });
    if let Ok(cluster) = module.host.clusters.get(controller.cluster.as_deref())
        && let Ok(event) = Event::new(&reference.to_string(), true, reason, message, "wasmfleet")
    {
        module.host.events.post(cluster.clone(), event, &module.event_limits);
    }
}
