//! From an AdmissionReview to a question, and from the answer back.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use serde_json::{Value, json};
use wasmfleet_clusters::Error;

use crate::api::ADMISSION;
use crate::engine::Shared;
use crate::policy::{Answer, Asking, Changes, Facts, Question};

/// Of the server's time-out, so that a slow policy is named in an answer that still arrives.
const SHARE_OF_TIMEOUT: f64 = 0.8;

pub(super) async fn answer(
    host: &Shared,
    module: &str,
    webhook: &str,
    body: &[u8],
    timeout: Option<Duration>,
) -> Result<Value, (StatusCode, String)> {
    let malformed =
        |cause: &dyn std::fmt::Display| (StatusCode::BAD_REQUEST, format!("it is not an AdmissionReview: {cause}"));
    let mut review: Value = serde_json::from_slice(body).map_err(|error| malformed(&error))?;
    let request = review.get_mut("request").filter(|request| request["uid"].is_string());
    let mut request = request.ok_or_else(|| malformed(&"it has no request.uid"))?.take();

    let facts = Facts { module: module.into(), webhook: Some(webhook.into()), ..Facts::default() };
    let chain = host.policies.at(ADMISSION, None).ok().flatten().unwrap_or_default();
    let link = chain.links.iter().find(|link| facts.concern(&link.module, &link.attachment));
    let link = link
        .ok_or_else(|| (StatusCode::NOT_FOUND, format!("the Module {module} has no webhook {webhook} on this host")))?;
    let is_deletion = request["operation"] == "DELETE";
    let changes = match link.attachment.webhook.mutating {
        true if is_deletion => Changes::None("a deletion has nothing to change"),
        true => Changes::SameObject,
        false => Changes::None("its attachment does not set webhook.mutating"),
    };
    let subject = ["/operation", "/kind/kind", "/namespace", "/name"]
        .iter()
        .filter_map(|pointer| request.pointer(pointer)?.as_str())
        .collect::<Vec<_>>()
        .join(" ");
    let object = if is_deletion { request["oldObject"].clone() } else { request["object"].take() };
    let question = Arc::new(Question {
        point: ADMISSION.into(),
        subject: format!("{webhook} {subject}"),
        object,
        context: request.to_string(),
        changes,
        facts,
    });

    let Answer { result, notes } = chain
        .ask(&question, &Asking::once(None, timeout.map(|timeout| timeout.mul_f64(SHARE_OF_TIMEOUT))), &host.metrics)
        .await;
    let warnings: Vec<_> = notes.iter().map(|note| note.replace(char::is_control, " ")).collect();
    let mut response = json!({"uid": request["uid"], "allowed": result.is_ok(), "warnings": warnings});
    match result {
        Ok(None) => {}
        Ok(Some(changed)) => {
            let patch = json!(json_patch::diff(&question.object, &changed)).to_string();
            (response["patchType"], response["patch"]) = (json!("JSONPatch"), json!(STANDARD.encode(patch)));
        }
        Err(Error::Refused(message)) => {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message})
        }
        Err(failure) => response["status"] = json!({"code": 500, "message": failure.to_string()}),
    }
    Ok(
        json!({"apiVersion": review["apiVersion"].as_str().unwrap_or("admission.k8s.io/v1"), "kind": "AdmissionReview", "response": response}),
    )
}
