//! Refuses to run on an API server that is too old.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use wasmfleet_clusters::Cluster;

const OLDEST_MINOR: u32 = 28;

#[derive(Debug, thiserror::Error)]
#[error(
    "the API server is Kubernetes {0}, and wasmfleet needs 1.{OLDEST_MINOR} or later: an older one drops the \
     matchConditions that exempt the host from its own webhooks"
)]
pub(crate) struct TooOld(String);

/// A server that does not report its version is accepted.
pub(crate) async fn check(cluster: &Cluster, timeout: Duration) -> Result<()> {
    let (status, body) = cluster.probe("/version", timeout).await?;
    anyhow::ensure!(status < 500 && status != 429, "the API server answers /version with HTTP {status}");
    let answer: Value = serde_json::from_str(&body).unwrap_or_default();
    match answer["gitVersion"].as_str() {
        Some(version) if is_too_old(version) => Err(TooOld(version.into()).into()),
        _ => Ok(()),
    }
}

fn is_too_old(version: &str) -> bool {
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor < OLDEST_MINOR)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_version_that_is_known_to_be_older_is_refused() {
        let versions =
            ["v1.27.16-eks-a1b2", "v1.9.0", "v1.28.0", "v1.100.1+k3s1", "v2.0.0", "v0.0.0-master+$Format:%H$"];
        assert_eq!(versions.map(super::is_too_old), [true, true, false, false, false, false]);
    }
}
