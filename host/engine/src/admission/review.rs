//! From an AdmissionReview to a question, and from the answer back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::StatusCode;
use k8s_openapi::ByteString;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation, PatchType};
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
    let sent = review.get_mut("request").map(Value::take).context("it has no request")?;
    // What a client controls is left unchecked, or it could make the review fail and so skip a policy that fails open.
    review["request"] = json!({
        "uid": sent["uid"], "operation": sent["operation"], "kind": sent["kind"], "resource": sent["resource"],
        "userInfo": {},
    });
    Ok((AdmissionReview::<DynamicObject>::deserialize(&review)?.try_into()?, sent))
}

/// kube would write the patch as an array of numbers, where the API asks for base64.
fn encode(response: AdmissionResponse, patch: Option<json_patch::Patch>) -> String {
    let mut review = json!(response.into_review());
    if let Some(patch) = patch {
        review["response"]["patchType"] = json!(PatchType::JsonPatch);
        review["response"]["patch"] = json!(ByteString(json!(patch).to_string().into_bytes()));
    }
    review.to_string()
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
    let question = Arc::new(Question {
        point: ADMISSION.into(),
        subject,
        about: None,
        object,
        context: sent.to_string(),
        changes,
        facts,
    });

    let asking = Asking::once(Effects::real(), timeout.map(|timeout| timeout.mul_f64(SHARE_OF_TIMEOUT)));
    let Answer { result, notes } = ask_chain(&chain, &question, &asking, &host.metrics).await;
    let mut response = AdmissionResponse::from(&request);
    response.warnings = Some(notes.iter().map(|note| note.replace(char::is_control, " ")).collect());
    let mut patch = None;
    match result {
        Ok(changed) => patch = changed.map(|changed| json_patch::diff(&question.object, &changed)),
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
    Ok(encode(response, patch))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review_by(user: &Value) -> Vec<u8> {
        let request = json!({
            "uid": "u", "operation": "CREATE", "userInfo": user, "object": {"metadata": {"labels": {"a": 1}}},
            "kind": {"group": "", "version": "v1", "kind": "Secret"},
            "resource": {"group": "", "version": "v1", "resource": "secrets"},
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string().into()
    }

    #[test]
    fn no_user_or_object_makes_a_review_malformed_and_policies_get_both_as_sent() {
        let user = json!({"username": "a", "extra": {"scopes": null}});
        let (request, sent) = parse(&review_by(&user)).unwrap();
        assert_eq!((request.uid.as_str(), request.operation), ("u", Operation::Create));
        assert_eq!(sent["userInfo"], user);
        assert_eq!(sent["object"], json!({"metadata": {"labels": {"a": 1}}}));
        for malformed in ["[]", "{}", r#"{"request": 1}"#, r#"{"request": {}}"#] {
            assert!(parse(malformed.as_bytes()).is_err(), "{malformed}");
        }
    }

    #[test]
    fn a_patch_is_sent_in_base64() {
        let (request, _) = parse(&review_by(&json!({}))).unwrap();
        let patch = json_patch::diff(&json!({}), &json!({"a": 1}));
        let mut review: Value = serde_json::from_str(&encode(AdmissionResponse::from(&request), Some(patch))).unwrap();
        assert_eq!(review["response"]["patchType"], "JSONPatch");
        let ByteString(patch) = serde_json::from_value(review["response"]["patch"].take()).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&patch).unwrap(), json!([{"op": "add", "path": "/a", "value": 1}]));
    }
}
