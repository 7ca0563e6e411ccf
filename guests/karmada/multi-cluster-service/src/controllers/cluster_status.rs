//! Probes each Push member, and publishes its `Ready` once a new outcome has lasted.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasmfleet_sdk::conditions::{self, Stamp, Status};
use wasmfleet_sdk::{Controller, HostError, Next, Request, Result, now_precisely};

use crate::member::{Cluster, READY};
use crate::{Config, status};

const HEALTHY: &str = "ClusterReady";
const NO_CLIENT: &str = "StatusCollectionFailed";
const VERSION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_VERSION_CHARS: usize = 256;

/// The latest probes all had this outcome, and the first of them began at this time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Streak {
    healthy: bool,
    since_ms: i64,
}

pub fn controller(config: &Config) -> Controller<'_> {
    Controller::with_requests("cluster-status-controller", |request| reconcile(config, request))
        .wake_on(&["/metadata/generation"])
        .max_backoff(config.probe_period.0)
}

fn reconcile(config: &Config, request: Request<Cluster>) -> Result<Next> {
    let Some(cluster) = request.object.filter(|cluster| cluster.spec.is_push()) else { return Ok(Next::wait()) };
    let began = now_precisely().as_millisecond();
    let (reason, message) = probe(&cluster, config.probe_timeout.0)?;
    let healthy = reason == HEALTHY;

    let earlier: Option<Streak> = request.memo.and_then(|memo| serde_json::from_value(memo).ok());
    let streak = earlier.filter(|streak| streak.healthy == healthy).unwrap_or(Streak { healthy, since_ms: began });
    let published = conditions::status(&cluster.status.conditions, READY).map(|ready| ready == Status::True);
    let is_a_move = earlier.is_some() && reason != NO_CLIENT && published == Some(!healthy);
    let threshold = if healthy { config.success_threshold } else { config.failure_threshold };
    let lasted = Duration::from_millis((now_precisely().as_millisecond() - streak.since_ms).try_into().unwrap_or(0));
    if is_a_move && lasted < threshold.0 {
        return Ok(Next::after(config.probe_period.0.min(threshold.0 - lasted)).with_memo(json!(streak)));
    }

    let mut next = cluster.status.clone();
    Stamp::of(&cluster.metadata).set(&mut next.conditions, READY, healthy.into(), reason, &message);
    if healthy {
        next.kubernetes_version = version(&cluster).or(next.kubernetes_version);
    }
    status::write(&cluster, &cluster.status, &next)?;
    Ok(Next::after(config.probe_period.0).with_memo(json!(streak)))
}

/// Returns the reason and message for `Ready`. An error means that the member's health is unknown.
fn probe(cluster: &Cluster, timeout: Duration) -> Result<(&'static str, String)> {
    let answer = cluster.spec.connect().and_then(|member| match member.probe("/readyz", timeout)? {
        (404, _) => member.probe("/healthz", timeout),
        answer => Ok(answer),
    });
    Ok(match answer {
        Ok((200, _)) => (HEALTHY, "The member is healthy".into()),
        Ok((401, _)) => ("ClusterNotReady", "The member refuses the token (HTTP 401)".into()),
        Ok((code, _)) => ("ClusterNotReady", format!("The member answers its health check with HTTP {code}")),
        Err(error) => match error.from_host() {
            Some(HostError::Unreachable(_)) => ("ClusterNotReachable", error.to_string()),
            None | Some(HostError::BadConnection(_) | HostError::Denied(_)) => (NO_CLIENT, error.to_string()),
            Some(_) => return Err(error),
        },
    })
}

fn version(cluster: &Cluster) -> Option<String> {
    let (_, body) = cluster.spec.connect().ok()?.probe("/version", VERSION_TIMEOUT).ok()?;
    Some(serde_json::from_str::<Value>(&body).ok()?["gitVersion"].as_str()?.chars().take(MAX_VERSION_CHARS).collect())
}
