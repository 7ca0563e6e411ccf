//! From a probe's answer to the ServiceCluster's `ServiceClusterReachable`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use wasmfleet_sdk::conditions::Status as ConditionStatus;
use wasmfleet_sdk::{Api, MetaExt, ObjectMeta, Result};

use crate::kinds::{Condition, REACHABLE, ServiceCluster};

pub const PATH: &str = "/version";
const VERSION_FIELDS: [&str; 9] =
    ["major", "minor", "gitVersion", "gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler", "platform"];
/// The remote server chooses these texts, and must not be able to fill the hub with them.
const MAX_FIELD_CHARS: usize = 256;
const UNREACHABLE: &str = "ClusterUnreachable";
const MAX_TRIES: usize = 5;

type Answer = Result<(u16, String)>;

pub fn post(ferry: &ObjectMeta, answer: &Answer) -> Result<()> {
    let (now, version) = (wasmfleet_sdk::now(), version(answer));
    let condition = match &version {
        Ok(_) => Condition::new(REACHABLE, ConditionStatus::True, REACHABLE, "The cluster answers", &now),
        Err((reason, message)) => Condition::new(REACHABLE, ConditionStatus::False, reason, message, &now),
    };
    // The read is untracked, or each heartbeat would trigger the next.
    let mut clusters = Api::<ServiceCluster>::namespaced(ferry.namespace()).cached();
    let mut tries = 0;
    loop {
        let Some(mut cluster) = clusters.get(ferry.name())? else { return Ok(()) };
        let before = cluster.status.clone();
        cluster.status.set(condition.clone().with_heartbeat());
        cluster.status.kubernetes_version = version.clone().ok();
        if cluster.status == before {
            return Ok(());
        }
        tries += 1;
        match clusters.replace_status(&cluster).send() {
            Err(error) if error.is_conflict() && tries < MAX_TRIES => clusters = clusters.live(),
            result => return result,
        }
    }
}

/// The version, or a reason and a message. No message holds any of the body.
fn version(answer: &Answer) -> Result<BTreeMap<String, String>, (&'static str, String)> {
    let (code, body) = answer.as_ref().map_err(|error| (UNREACHABLE, error.to_string()))?;
    let reason = match code {
        200..300 => {
            let given: Map<String, Value> = serde_json::from_str(body)
                .map_err(|_| (UNREACHABLE, format!("The answer to GET {PATH} is not a version")))?;
            let text = |field| {
                given.get(field).and_then(Value::as_str).unwrap_or_default().chars().take(MAX_FIELD_CHARS).collect()
            };
            return Ok(VERSION_FIELDS.map(|field| (field.into(), text(field))).into());
        }
        400 => "BadRequest",
        401 => return Err(("Unauthorized", "The cluster refuses the kubeconfig's credentials (HTTP 401)".into())),
        403 => "Forbidden",
        404 => "NotFound",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        500..600 => "InternalError",
        _ => UNREACHABLE,
    };
    Err((reason, format!("The cluster answers GET {PATH} with HTTP {code}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_answer_that_is_no_version_has_a_reason_and_hides_its_body() {
        let codes = [200, 302, 400, 401, 403, 404, 418, 429, 500, 503, 504];
        let (reasons, messages): (Vec<_>, String) =
            codes.map(|code| version(&Ok((code, "private".into()))).unwrap_err()).into_iter().unzip();
        assert_eq!(
            reasons.join(" "),
            "ClusterUnreachable ClusterUnreachable BadRequest Unauthorized Forbidden NotFound ClusterUnreachable \
             TooManyRequests InternalError ServiceUnavailable Timeout"
        );
        assert!(!messages.contains("private"));
    }

    #[test]
    fn exactly_the_nine_fields_are_stored() {
        let stored = version(&Ok((200, r#"{"major":"1","emulationMajor":"1"}"#.into()))).unwrap();
        assert_eq!((stored.len(), stored["major"].as_str(), stored["platform"].as_str()), (9, "1", ""));
    }
}
