//! One call of a guest to its host, with the answer.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasmfleet_sandbox::HttpRequest;
use wasmfleet_sandbox::abi::{self, Change, Cluster, Error, Mode, Query};

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub ask: Ask,
    /// The result of the WIT's function.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub answer: Value,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ask {
    Get {
        query: Query,
        name: String,
    },
    List {
        query: Query,
        selector: String,
    },
    Discover {
        cluster: Cluster,
    },
    Resolve {
        cluster: Cluster,
        kind: abi::Kind,
    },
    Probe {
        cluster: Cluster,
        path: String,
    },
    /// One operation of a `submit`.
    Write {
        operation: abi::Operation,
    },
    Http {
        request: HttpRequest,
    },
    Attached {
        point: String,
    },
    Consult {
        point: String,
        object: String,
        context: String,
    },
    Event {
        subject: abi::Subject,
        warning: bool,
        reason: String,
        message: String,
    },
    Log {
        level: abi::Level,
        message: String,
        fields: Vec<(String, String)>,
    },
}

impl Ask {
    /// The call as JSON, with the JSON inside its strings parsed, since two builds may order the fields differently.
    pub fn unfolded(&self) -> Value {
        unfold(serde_json::to_value(self).unwrap_or_default())
    }

    pub(super) fn is_log(&self) -> bool {
        matches!(self, Self::Log { .. })
    }
}

pub(super) fn unfold(value: Value) -> Value {
    match value {
        Value::String(text) if text.starts_with(['{', '[']) => {
            serde_json::from_str(&text).unwrap_or(Value::String(text))
        }
        Value::Array(items) => items.into_iter().map(unfold).collect(),
        Value::Object(members) => members.into_iter().map(|(name, member)| (name, unfold(member))).collect(),
        other => other,
    }
}

impl fmt::Display for Ask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = |query: &Query| {
            let mode = match query.mode {
                Mode::Tracked => "",
                Mode::Cached => " (untracked)",
                Mode::Live => " (live)",
            };
            place(&query.cluster) + mode
        };
        match self {
            Self::Get { query, name } => {
                write!(f, "get {} {}{}", query.kind.kind, address(&query.namespace, name), mode(query))
            }
            Self::List { query, selector } => {
                write!(f, "list {}", query.kind.kind)?;
                if let Some(namespace) = &query.namespace {
                    write!(f, " in {namespace}")?;
                }
                write!(f, "{}{selector}{}", if selector.is_empty() { "" } else { " with " }, mode(query))
            }
            Self::Discover { cluster } => write!(f, "discover the kinds{}", place(cluster)),
            Self::Resolve { cluster, kind } => {
                write!(f, "resolve {} {}{}", kind.api_version, kind.kind, place(cluster))
            }
            Self::Probe { cluster, path } => write!(f, "probe {path}{}", place(cluster)),
            Self::Write { operation } => f.write_str(&write_label(operation)),
            Self::Http { request } => request.fmt(f),
            Self::Attached { point } => write!(f, "look for policies at {point}"),
            Self::Consult { point, .. } => write!(f, "consult {point}"),
            Self::Event { warning, reason, message, .. } => {
                write!(f, "{} Event {reason}: {message}", if *warning { "Warning" } else { "Normal" })
            }
            Self::Log { level, message, fields } => {
                let level = match level {
                    abi::Level::Debug => "debug",
                    abi::Level::Info => "info",
                    abi::Level::Warn => "warn",
                    abi::Level::Error => "error",
                };
                write!(f, "{level}: {message}")?;
                fields.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
            }
        }
    }
}

fn address(namespace: &Option<String>, name: &str) -> String {
    namespace.as_ref().map_or(name.into(), |namespace| format!("{namespace}/{name}"))
}

fn place(cluster: &Cluster) -> String {
    match cluster {
        Cluster::Local => String::new(),
        Cluster::Named(name) => format!(" on cluster {name}"),
        Cluster::Kubeconfig(secret) => format!(" on the cluster of the Secret {}/{}", secret.namespace, secret.name),
        Cluster::Endpoint(endpoint) => format!(" on {}", endpoint.url),
    }
}

pub(crate) fn write_label(
    abi::Operation { cluster, kind, namespace, name, subresource, change, .. }: &abi::Operation,
) -> String {
    let verb = match change {
        Change::Create(_) => "create",
        Change::Replace(_) => "replace",
        Change::Apply(_) => "apply",
        Change::MergePatch(_) | Change::StrategicPatch(_) | Change::JsonPatch(_) => "patch",
        Change::Delete(_) => "delete",
    };
    let part = subresource.as_ref().map(|subresource| format!("the {subresource} of ")).unwrap_or_default();
    format!(
        "{verb} {part}{} {}{}",
        kind.kind,
        address(namespace, name.as_deref().unwrap_or("(generated)")),
        place(cluster)
    )
}

pub(crate) fn body_of(change: &Change) -> Option<&str> {
    match change {
        Change::Create(body) | Change::Replace(body) => Some(body),
        Change::MergePatch(body) | Change::StrategicPatch(body) | Change::JsonPatch(body) => Some(body),
        Change::Apply(apply) => Some(&apply.object),
        Change::Delete(_) => None,
    }
}

pub(crate) fn error_text(error: &Error) -> &str {
    match error {
        Error::Api(refusal) => &refusal.message,
        Error::Denied(text) | Error::Refused(text) | Error::PolicyFailed(text) | Error::UnknownKind(text) => text,
        Error::NotSynced(text) | Error::BadConnection(text) | Error::Unreachable(text) => text,
        Error::Invalid(text) | Error::Other(text) => text,
    }
}
