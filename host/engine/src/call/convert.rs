//! Between the WIT's values and those of the clusters crate.

use serde::de::DeserializeOwned;
use wasmfleet_clusters::{ApiError, Deletion, Error, Kind, Mutation, Resource};
use wasmfleet_sandbox::abi;

pub(crate) fn to_guest(error: Error) -> abi::Error {
    match error {
        Error::Api(ApiError { code, reason, message, details }) => {
            abi::Error::Api(abi::ApiError { code, reason, message, details })
        }
        Error::Denied(cause) => abi::Error::Denied(cause),
        Error::Refused(cause) => abi::Error::Refused(cause),
        Error::PolicyFailed(cause) => abi::Error::PolicyFailed(cause),
        Error::UnknownKind(cause) => abi::Error::UnknownKind(cause),
        Error::NotSynced(cause) => abi::Error::NotSynced(cause),
        Error::BadConnection(cause) => abi::Error::BadConnection(cause),
        Error::Unreachable(cause) => abi::Error::Unreachable(cause),
        Error::Invalid(cause) => abi::Error::Invalid(cause),
        Error::Other(cause) => abi::Error::Other(cause),
    }
}

pub(crate) fn kind(kind: &abi::Kind) -> Kind {
    Kind::new(&kind.api_version, &kind.kind)
}

pub(crate) fn api_resource(resource: &Resource) -> abi::ApiResource {
    let Resource { kind: Kind { api_version, kind }, plural, namespaced, preferred, verbs } = resource.clone();
    abi::ApiResource { kind: abi::Kind { api_version, kind }, plural, namespaced, preferred, verbs, options: None }
}

/// The change, and the verbs that it needs.
pub(crate) fn mutation(change: abi::Change) -> (Mutation, &'static [&'static str]) {
    match change {
        abi::Change::Create(object) => (Mutation::Create(object), &["create"]),
        abi::Change::Replace(object) => (Mutation::Replace(object), &["update"]),
        abi::Change::Apply(apply) => {
            (Mutation::Apply { object: apply.object, force: apply.force }, &["patch", "create"])
        }
        abi::Change::MergePatch(patch) => (Mutation::MergePatch(patch), &["patch"]),
        abi::Change::StrategicPatch(patch) => (Mutation::StrategicPatch(patch), &["patch"]),
        abi::Change::JsonPatch(patch) => (Mutation::JsonPatch(patch), &["patch"]),
        abi::Change::Delete(deletion) => {
            let propagation = match deletion.propagation {
                abi::Propagation::Background => "Background",
                abi::Propagation::Foreground => "Foreground",
                abi::Propagation::Orphan => "Orphan",
            };
            (
                Mutation::Delete(Deletion {
                    propagation: Some(propagation),
                    uid: deletion.uid,
                    resource_version: deletion.resource_version,
                    grace_period_seconds: None,
                }),
                &["delete"],
            )
        }
    }
}

/// The `options` of one of the WIT's records.
pub(super) fn options<T: DeserializeOwned + Default>(json: Option<&str>) -> Result<T, Error> {
    json.map_or_else(|| Ok(T::default()), serde_json::from_str)
        .map_err(|error| Error::Invalid(format!("invalid options: {error}")))
}
