//! How a host is set up.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::{Map, Value};
use wasmfleet_clusters::{Cluster, Kind, Selector};
use wasmfleet_registry::{Access, PublicKey};

use crate::telemetry::{LogLevels, Tracing};

/// A component inside the binary.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub name: &'static str,
    pub wasm: &'static [u8],
    /// It is known from the build, so that a host with compiled code never reads `wasm` into memory.
    pub digest: &'static str,
}

pub struct Options {
    /// Tells this host from other hosts. Its replicas all have the same name.
    pub name: String,
    /// How long another host that selects one of its Modules waits for an answer before it takes the Module over.
    pub answers_within: Duration,
    pub election: Option<Election>,
    pub log_levels: LogLevels,
    pub tracing: Option<Tracing>,
    /// Where the host's own Secrets and Leases are.
    pub namespace: String,
    /// Which Modules this host runs.
    pub module_selector: Selector,
    pub builtins: &'static [Builtin],
    pub presets: Vec<PresetModule>,
    /// Cluster-scoped objects with a `spec`, which the presets install where the cluster takes them.
    pub preset_objects: Vec<Value>,
    /// How often a permission that the host's RBAC lacks is asked about again.
    pub recheck_period: Duration,
    pub sources: SourcePolicy,
    /// How long stored code outlives the last revision that needs it.
    pub keep_unused_code: Duration,
    pub webhook: WebhookOptions,
}

pub struct Election {
    /// The election has a connection of its own, so that no number of queued writes delays a renewal.
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    /// Whoever holds the first is the leader. The leader also holds the others, as far as they are free.
    pub leases: Vec<String>,
    pub identity: String,
    pub duration: Duration,
}

impl Election {
    /// The time between renewals, and the longest that one may take. So a term has room for a second try.
    pub fn period(duration: Duration) -> Duration {
        duration / 5
    }
}

pub struct WebhookOptions {
    /// `:PORT` means every interface.
    pub bind_address: String,
    /// The Service in the host's namespace, and its port, through which the API server calls.
    pub service: Option<(String, u16)>,
    /// Used in place of a Service. If neither is set, the API server calls the address that is listened on.
    pub url: Option<http::Uri>,
    /// A Secret that someone else keeps the certificate in.
    pub certificate_secret: Option<String>,
    pub certificate_lifetime: Duration,
    /// These are added to the match conditions of every webhook.
    pub match_conditions: Vec<MatchCondition>,
}

/// Set by the host's flags alone. Builtins are part of the host, and always accepted.
#[derive(Default)]
pub struct SourcePolicy {
    /// `stored`, `builtin`, or `oci://` and the start of a repository's name. None means any.
    pub allowed: Vec<String>,
    /// If there are any, one of them must have signed what comes from a registry.
    pub keys: Vec<PublicKey>,
    pub registries: Access,
}

/// A builtin module and its config. It is granted, and attached, as it asks.
#[derive(Clone, Debug)]
pub struct PresetModule {
    pub preset: String,
    pub name: String,
    pub builtin: String,
    pub config: Map<String, Value>,
    /// It is created as soon as any of these holds, or at once if there are none.
    pub when: Vec<KindCondition>,
}

/// That a cluster serves a kind, or that it does not.
#[derive(Clone, Debug, PartialEq)]
pub struct KindCondition {
    /// None is the host's own.
    pub cluster: Option<String>,
    pub kind: Kind,
    pub is_served: bool,
}
