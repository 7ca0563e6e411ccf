//! From an AdmissionReview to a question, and from the answer back.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_clusters::Error;

use crate::api::ADMISSION;
use crate::call::Effects;
use crate::call::review::{Answer, Asking, ask_chain};
use crate::context::{Changes, Facts, HostContext, Question};

/// Policies get this much of the server's timeout, so that a slow one is named in an answer that still arrives.
const SHARE_OF_TIMEOUT: f64 = 0.8;

/// The request with its types checked, and as it was sent. Policies get the latter, so that they lose no field.
fn parse(body: &[u8]) -> anyhow::Result<(AdmissionRequest<DynamicObject>, Value)> {
    let mut review: Value = serde_json::from_slice(body)?;
    let objects =
        ["object", "oldObject"].map(|field| (field, review.pointer_mut(&format!("/request/{field}")).map(Value::take)));
    let request = AdmissionReview::<DynamicObject>::deserialize(&review)?.try_into()?;
    let mut sent = review["request"].take();
    for (field, object) in objects {
        if let Some(object) = object {
            sent[field] = object;
        }
    }
    Ok((request, sent))
}

pub(super) async fn answer(
    host: &HostContext,
    module: &str,
    webhook: &str,
    body: &[u8],
    timeout: Option<Duration>,
) -> Result<String, (StatusCode, String)> {
    let (request, mut sent) =
        parse(body).map_err(|cause| (StatusCode::BAD_REQUEST, format!("it is not an AdmissionReview: {cause}")))?;
    let facts = Facts { module: module.into(), webhook: Some(webhook.into()), ..Facts::default() };
    let chain = host.policies.at(ADMISSION, None).ok().flatten().unwrap_or_default();
    let Some(link) = chain.links.iter().find(|link| facts.concern(&link.module, &link.attachment)) else {
        return Err((StatusCode::NOT_FOUND, format!("the Module {module} has no webhook {webhook} on this host")));
    };
    let is_deletion = request.operation == Operation::Delete;
    let changes = if !link.attachment.webhook.mutating {
        Changes::None("its attachment does not set webhook.mutating")
    } else if is_deletion {
        Changes::None("a deletion has nothing to change")
    } else {
        Changes::SameObject
    };
    let words = ["/operation", "/kind/kind", "/namespace", "/name"].map(|pointer| sent.pointer(pointer)?.as_str());
    let subject = format!("{webhook} {}", words.into_iter().flatten().collect::<Vec<_>>().join(" "));
    let object = if is_deletion { sent["oldObject"].clone() } else { sent["object"].take() };
    let question =
        Arc::new(Question { point: ADMISSION.into(), subject, object, context: sent.to_string(), changes, facts });

    let asking = Asking::once(Effects::real(), timeout.map(|timeout| timeout.mul_f64(SHARE_OF_TIMEOUT)));
    let Answer { result, notes } = ask_chain(&chain, &question, &asking, &host.metrics).await;
    let mut response = AdmissionResponse::from(&request);
    response.warnings = Some(notes.iter().map(|note| note.replace(char::is_control, " ")).collect());
    match result {
        Ok(None) => {}
        Ok(Some(changed)) => {
            // kube has the patch type of another version of json-patch, so the patch goes through its JSON.
            let patch =
                serde_json::from_value(json!(json_patch::diff(&question.object, &changed))).map_err(internal)?;
            response = response.with_patch(patch).map_err(internal)?;
        }
        Err(Error::Refused(message)) => {
            response = response.deny(message);
            response.result.code = 403;
            response.result.reason = "Forbidden".into();
        }
        Err(failure) => {
            response = response.deny(failure);
            response.result.code = 500;
        }
    }
    serde_json::to_string(&response.into_review()).map_err(internal)
}

fn internal(error: impl Display) -> (StatusCode, String) {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot encode the answer: {error}"))
}
