//! What a member is to get from a resource snapshot, with the envelopes unpacked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fleet_rules::ResourceId;
use fleet_rules::json::members;
use fleet_v1beta1::kinds::ENVELOPES;
use fleet_v1beta1::labels;
use fleet_v1beta1::snapshot::ResourceSnapshot;
use fleet_v1beta1::troubles::EnvelopeId;
use serde::Deserialize;
use serde_json::Value;
use wasmfleet_sdk::{Error, MetaExt, ObjectMeta, Result};

/// An envelope's name becomes a label value.
const MAX_ENVELOPE_NAME_LEN: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Part(usize),
    /// An index into [`Contents::envelopes`].
    Envelope(usize),
}

#[derive(Debug, Default)]
pub struct Contents {
    pub parts: usize,
    /// Each has the part that it is in.
    pub envelopes: Vec<(EnvelopeId, usize)>,
    pub manifests: Vec<(Source, Value)>,
}

impl Contents {
    /// Fails terminally on a bad envelope.
    pub fn of(parts: Vec<ResourceSnapshot>) -> Result<Self> {
        let mut contents = Self { parts: parts.len(), ..Self::default() };
        for (part, snapshot) in parts.into_iter().enumerate() {
            for manifest in snapshot.spec.selected_resources {
                let id = ResourceId::of(&manifest);
                if ENVELOPES.includes(&id) {
                    let source = Source::Envelope(contents.envelopes.len());
                    contents.manifests.extend(unpack(&id, &manifest)?.into_iter().map(|wrapped| (source, wrapped)));
                    contents
                        .envelopes
                        .push((EnvelopeId { r#type: id.kind, namespace: id.namespace, name: id.name }, part));
                } else {
                    contents.manifests.push((Source::Part(part), manifest));
                }
            }
        }
        Ok(contents)
    }

    /// Fails terminally if an override has left metadata that the hub would refuse, since its refusal quotes the value.
    pub fn check_metadata(&self, patched: &[ResourceId]) -> Result<()> {
        let patched: BTreeSet<_> = patched.iter().collect();
        let is_wrapped_in_one = |source: &Source| {
            let Source::Envelope(index) = source else { return false };
            let EnvelopeId { r#type, namespace, name } = &self.envelopes[*index].0;
            patched.iter().any(|id| [&id.kind, &id.namespace, &id.name] == [r#type, namespace, name])
        };
        for (source, manifest) in self.manifests.iter().filter(|_| !patched.is_empty()) {
            let id = ResourceId::of(manifest);
            let has_valid_labels =
                |metadata: ObjectMeta| metadata.labels().iter().all(|(key, value)| labels::is_valid(key, value));
            if (patched.contains(&id) || is_wrapped_in_one(source))
                && !ObjectMeta::deserialize(&manifest["metadata"]).is_ok_and(has_valid_labels)
            {
                let rule = "labels and annotations must be maps of strings, and each label must be well-formed";
                return Err(Error::new(format!("an override leaves {id} with invalid metadata: {rule}")).terminal());
            }
        }
        Ok(())
    }

    /// Replaces the manifests with what `shape` makes of them. Returns the objects that it has left out.
    pub fn reshape(&mut self, shape: impl FnOnce(&[Value]) -> Result<Vec<Value>>) -> Result<Vec<ResourceId>> {
        let (sources, manifests): (Vec<_>, Vec<_>) = std::mem::take(&mut self.manifests).into_iter().unzip();
        let mut unmatched = BTreeMap::<_, VecDeque<_>>::new();
        for (source, manifest) in sources.into_iter().zip(&manifests) {
            unmatched.entry(ResourceId::of(manifest)).or_default().push_back(source);
        }
        for manifest in shape(&manifests)? {
            let source = unmatched.get_mut(&ResourceId::of(&manifest)).and_then(VecDeque::pop_front);
            self.manifests.push((source.unwrap_or(Source::Part(0)), manifest));
        }
        Ok(unmatched.into_iter().filter(|(_, left)| !left.is_empty()).map(|(id, _)| id).collect())
    }
}

fn unpack(envelope: &ResourceId, manifest: &Value) -> Result<Vec<Value>> {
    let invalid = |fault: String| Err(Error::new(format!("{envelope} is invalid: {fault}")).terminal());
    if envelope.name.len() > MAX_ENVELOPE_NAME_LEN {
        return invalid(format!("its name has more than {MAX_ENVELOPE_NAME_LEN} characters"));
    }
    for (key, wrapped) in members(&manifest["data"]) {
        let id = ResourceId::of(wrapped);
        if id.kind.is_empty() || id.version.is_empty() {
            return invalid(format!("data[{key:?}] lacks its apiVersion or kind"));
        }
        if id.namespace != envelope.namespace {
            let wanted = envelope.namespace().map_or("no namespace".into(), |name| format!("the namespace {name}"));
            return invalid(format!("data[{key:?}] is {id}, and what it holds must have {wanted}"));
        }
    }
    Ok(members(&manifest["data"]).map(|(_, wrapped)| wrapped.clone()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_envelope(name: &str, wrapped: Value) -> Result<Contents> {
        let envelope = json!({
            "apiVersion": "placement.kubernetes-fleet.io/v1beta1",
            "kind": "ResourceEnvelope",
            "metadata": {"name": name, "namespace": "app"},
            "data": {"one": wrapped},
        });
        let snapshot = json!({"metadata": {}, "spec": {"selectedResources": [secret("app", "plain"), envelope]}});
        Contents::of(vec![serde_json::from_value(snapshot).unwrap()])
    }

    fn secret(namespace: &str, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": namespace}})
    }

    #[test]
    fn a_bad_envelope_is_named_with_its_fault() {
        for (name, wrapped, fault) in [
            (
                "env",
                secret("other", "s"),
                r#"data["one"] is Secret other/s, and what it holds must have the namespace app"#,
            ),
            ("env", json!({"apiVersion": "v1"}), "lacks its apiVersion or kind"),
            (&"e".repeat(64), secret("app", "s"), "more than 63 characters"),
        ] {
            let error = with_envelope(name, wrapped).unwrap_err();
            assert!(error.is_terminal() && error.to_string().contains(fault), "{error}");
        }
    }

    #[test]
    fn bad_metadata_in_a_patched_envelope_is_refused_without_its_value() {
        let mut wrapped = secret("app", "wrapped");
        wrapped["metadata"]["labels"] = json!({"k": "hush!"});
        let envelope = ResourceId {
            kind: "ResourceEnvelope".into(),
            namespace: "app".into(),
            name: "env".into(),
            ..Default::default()
        };
        let refusal = with_envelope("env", wrapped).unwrap().check_metadata(&[envelope]).unwrap_err().to_string();
        assert!(refusal.contains("Secret app/wrapped with invalid metadata") && !refusal.contains("hush"), "{refusal}");
    }

    #[test]
    fn a_policy_sees_wrapped_objects_and_they_stay_wrapped() {
        let mut contents = with_envelope("env", secret("app", "wrapped")).unwrap();
        let dropped = contents.reshape(|all| Ok(all[1..].to_vec())).unwrap();
        assert_eq!(dropped, [ResourceId::of(&secret("app", "plain"))]);
        assert_eq!(contents.manifests, [(Source::Envelope(0), secret("app", "wrapped"))]);
    }
}
