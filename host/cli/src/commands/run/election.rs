//! The flags that say which Lease a host's replicas compete for.

use std::time::Duration;

use anyhow::Result;
use wasmfleet_clusters::{Clusters, KubeconfigSource, Settings, Traffic};
use wasmfleet_engine::Election;

use crate::{bundle, input};

const DEFAULT_LEASE: &str = "wasmfleet";

#[derive(clap::Args)]
#[group(id = "election")]
#[command(next_help_heading = "High availability")]
pub struct Flags {
    /// Run controllers only while holding a Lease. The other replicas stand by, and answer webhooks
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set)]
    pub leader_elect: bool,
    /// The Lease. The leader also holds any further ones [default: KubeFleet's for its presets, or else wasmfleet]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    leader_election_id: Vec<String>,
    /// Where the Lease is [default: KubeFleet's for its presets, or else the host's own]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,
    /// How long a standby waits for a leader that has gone silent
    #[arg(long, value_name = "DURATION", value_parser = lease_duration, default_value = "15s")]
    leader_lease_duration: Duration,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    Some(input::period(text)?).filter(|duration| duration.as_secs() >= 1).ok_or("a Lease lasts at least 1s".into())
}

impl Flags {
    pub fn election(
        &self,
        presets: &[String],
        own_namespace: &str,
        cluster: KubeconfigSource,
        traffic: Traffic,
    ) -> Result<Option<Election>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let usual = bundle::leases(presets)?
            .unwrap_or(bundle::Leases { namespace: own_namespace.into(), names: vec![DEFAULT_LEASE.into()] });
        let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let settings =
            Settings { request_timeout: Election::period(self.leader_lease_duration), traffic, ..Settings::default() };
        Ok(Some(Election {
            cluster: Clusters::new(cluster, Default::default(), settings).local().clone(),
            namespace: self.leader_election_namespace.clone().unwrap_or(usual.namespace),
            leases: if self.leader_election_id.is_empty() { usual.names } else { self.leader_election_id.clone() },
            identity: format!("{}_{:016x}", machine.trim(), getrandom::u64().map_err(std::io::Error::other)?),
            duration: self.leader_lease_duration,
        }))
    }
}
