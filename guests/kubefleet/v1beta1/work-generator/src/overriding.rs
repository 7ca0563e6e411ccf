//! Applying a binding's overrides to its objects. No error here quotes a value, which could be a Secret's.

use fleet_rules::ResourceId;
use fleet_rules::go_json::fingerprint;
use fleet_v1beta1::binding::OverrideNames;
use fleet_v1beta1::keys;
use fleet_v1beta1::kinds::OVERRIDE_SNAPSHOTS;
use fleet_v1beta1::overrides::{OverrideSnapshot, OverrideType, Patch, Rule};
use fleet_v1beta1::snapshot::ResourceSnapshot;
use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{MetaExt, ObjectMeta, Result};

const NAME_VARIABLE: &str = "${MEMBER-CLUSTER-NAME}";
const LABEL_VARIABLE: &str = "${MEMBER-CLUSTER-LABEL-KEY-";

/// What the overrides have done to a member's objects.
#[derive(Debug, Default)]
pub struct Overridden {
    pub withheld: Vec<ResourceId>,
    pub patched: Vec<ResourceId>,
    /// One of the snapshots has no rule for the member.
    pub has_idle_snapshot: bool,
    /// Changes when the member's labels pick other rules, or give other values. None if there are no overrides.
    pub fingerprint: Option<String>,
}

impl Overridden {
    /// KubeFleet keeps no such record, so its Works never differ.
    pub fn differs_from(&self, work: &ObjectMeta) -> bool {
        let recorded = work.annotation(keys::OVERRIDDEN);
        recorded.is_some() && recorded != self.fingerprint.as_deref()
    }
}

/// Each is None if it is missing. Snapshots are never edited, so only their coming and going is tracked.
pub fn read(names: &OverrideNames) -> Result<Vec<Option<OverrideSnapshot>>> {
    names.iter().map(|(namespace, name)| OVERRIDE_SNAPSHOTS.within(namespace).wake_on(&[]).get(name)).collect()
}

/// Fails with a message for the user. The parts are of no use after that.
pub fn apply(
    snapshots: &[OverrideSnapshot],
    member: &ObjectMeta,
    parts: &mut [ResourceSnapshot],
) -> Result<Overridden, String> {
    let (mut outcome, mut decisions) = (Overridden::default(), Vec::new());
    for OverrideSnapshot { metadata, spec } in snapshots {
        let (spec, name) = (&spec.override_spec, metadata.name());
        if let Some(fault) = spec.ambiguity() {
            return Err(format!("The override snapshot {name} is invalid: {fault}"));
        }
        let rules: Vec<_> = spec.rules().iter().filter(|rule| rule.matches(member.labels())).collect();
        outcome.has_idle_snapshot |= rules.is_empty();
        for rule in &rules {
            let values: Vec<_> = rule.json_patch_overrides.iter().map(|it| fill_in(&it.value, member).ok()).collect();
            decisions.push(json!([name, rule, values]));
        }
        for part in parts.iter_mut() {
            for mut manifest in std::mem::take(&mut part.spec.selected_resources) {
                let id = ResourceId::of(&manifest);
                if !rules.is_empty() && spec.hits(metadata, &id) {
                    if rules.iter().any(|rule| rule.override_type == OverrideType::Delete) {
                        outcome.withheld.push(id);
                        continue;
                    }
                    patch(&rules, member, &mut manifest)
                        .map_err(|cause| format!("The override snapshot {name} fails on {id}: {cause}"))?;
                    outcome.patched.push(id);
                }
                part.spec.selected_resources.push(manifest);
            }
        }
    }
    outcome.fingerprint = (!snapshots.is_empty()).then(|| fingerprint(&json!(decisions)));
    Ok(outcome)
}

fn patch(rules: &[&Rule], member: &ObjectMeta, manifest: &mut Value) -> Result<(), String> {
    let id = ResourceId::of(manifest);
    for Patch { op, path, value } in rules.iter().flat_map(|rule| &rule.json_patch_overrides) {
        // The hub cannot tell a forgotten value from null, which would wipe the field.
        if value.is_null() && op != "remove" {
            return Err(format!("the {op} of {path} has no value. To take a field away, use remove"));
        }
        let value = fill_in(value, member).map_err(|cause| format!("the value for {path} {cause}"))?;
        let operation = json!({"op": op, "path": count_from_the_start(manifest, path, op == "add"), "value": value});
        let operation =
            PatchOperation::deserialize(operation).map_err(|_| format!("{path:?} is not a JSON pointer"))?;
        json_patch::patch(manifest, &[operation]).map_err(|_| match op.as_str() {
            "add" => format!("it has no place to add {path}"),
            _ => format!("it has no {path} to {op}"),
        })?;
        if ResourceId::of(manifest) != id {
            return Err(format!("the patch of {path} changes its apiVersion, kind, name or namespace"));
        }
    }
    Ok(())
}

/// Replaces each negative index of a list in `path`. For an addition, a final -1 stands for the end.
fn count_from_the_start(manifest: &Value, path: &str, is_addition: bool) -> String {
    let mut tokens: Vec<String> = path.split('/').map(String::from).collect();
    for position in 1..tokens.len() {
        let back = tokens[position].strip_prefix('-').and_then(|digits| digits.parse::<usize>().ok());
        if let Some(back) = back.filter(|back| *back > 0)
            && let Some(Value::Array(list)) = manifest.pointer(&tokens[..position].join("/"))
            && let Some(index) =
                (list.len() + usize::from(is_addition && position + 1 == tokens.len())).checked_sub(back)
        {
            tokens[position] = index.to_string();
        }
    }
    tokens.join("/")
}

fn fill_in(value: &Value, member: &ObjectMeta) -> Result<Value, String> {
    // Names and labels have no character that JSON would escape.
    let text = value.to_string().replace(NAME_VARIABLE, member.name());
    let mut pieces = text.split(LABEL_VARIABLE);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let (key, rest) =
            piece.split_once('}').filter(|(key, _)| is_key(key)).ok_or("has a variable with no closing brace")?;
        filled += member.label(key).ok_or_else(|| format!("needs the label {key}, which {} lacks", member.name()))?;
        filled += rest;
    }
    serde_json::from_str(&filled).map_err(|_| "is not JSON once its variables are filled in".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the Secret as the member with this `env` is to get it, and the fingerprint.
    fn overridden(rules: Value, env: &str) -> Result<(Option<Value>, Option<String>), String> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key", "namespace": "app"}, "list": [1, [2], 3]});
        let spec = json!({"resourceSelectors": [{"version": "v1", "kind": "Secret", "name": "key"}], "policy": {"overrideRules": rules}});
        let snapshot = json!({"metadata": {"name": "o-0", "namespace": "app"}, "spec": {"overrideSpec": spec, "overrideHash": ""}});
        let member = serde_json::from_value(json!({"name": "eu", "labels": {"env": env}})).unwrap();
        let mut parts =
            [serde_json::from_value(json!({"metadata": {}, "spec": {"selectedResources": [secret]}})).unwrap()];
        let outcome = apply(&[serde_json::from_value(snapshot).unwrap()], &member, &mut parts)?;
        Ok((parts[0].spec.selected_resources.pop(), outcome.fingerprint))
    }

    fn everywhere(op: &str, path: &str, value: Value) -> Value {
        json!([{"clusterSelector": {}, "jsonPatchOverrides": [{"op": op, "path": path, "value": value}]}])
    }

    #[test]
    fn a_negative_index_counts_from_the_end() {
        for (op, path, expected) in [
            ("add", "/list/-1", json!([1, [2], 3, 0])),
            ("add", "/list/-2/-1", json!([1, [2, 0], 3])),
            ("replace", "/list/-1", json!([1, [2], 0])),
            ("remove", "/list/-3", json!([[2], 3])),
        ] {
            assert_eq!(
                overridden(everywhere(op, path, json!(0)), "").unwrap().0.unwrap()["list"],
                expected,
                "{op} {path}"
            );
        }
    }

    #[test]
    fn variables_are_filled_in_and_only_a_label_that_counts_changes_the_fingerprint() {
        let value = json!({"${MEMBER-CLUSTER-NAME}": "${MEMBER-CLUSTER-LABEL-KEY-env}-${OTHER}"});
        let (secret, in_prod) = overridden(everywhere("add", "/data", value.clone()), "prod").unwrap();
        assert_eq!(secret.unwrap()["data"], json!({"eu": "prod-${OTHER}"}));
        assert_ne!(overridden(everywhere("add", "/data", value), "dev").unwrap().1, in_prod);
        let [one, other] = ["prod", "dev"].map(|env| overridden(everywhere("add", "/data", json!(1)), env));
        assert_eq!(one, other);
    }

    #[test]
    fn a_failure_names_the_snapshot_the_object_and_the_path_and_no_value() {
        for (op, path, value, cause) in [
            ("add", "/data/k", "hush", "it has no place to add /data/k"),
            ("replace", "/type", "hush", "it has no /type to replace"),
            ("remove", "/list/-4", "hush", "it has no /list/-4 to remove"),
            ("add", "type", "hush", "\"type\" is not a JSON pointer"),
            (
                "replace",
                "/metadata/name",
                "hush",
                "the patch of /metadata/name changes its apiVersion, kind, name or namespace",
            ),
            (
                "add",
                "/type",
                "hush${MEMBER-CLUSTER-LABEL-KEY-zone}",
                "the value for /type needs the label zone, which eu lacks",
            ),
            (
                "add",
                "/type",
                "${MEMBER-CLUSTER-LABEL-KEY-env:hush}",
                "the value for /type has a variable with no closing brace",
            ),
        ] {
            let failure = overridden(everywhere(op, path, json!(value)), "").unwrap_err();
            assert_eq!(failure, format!("The override snapshot o-0 fails on Secret app/key: {cause}"));
        }
    }

    #[test]
    fn only_a_removal_needs_no_value() {
        let succeeds = |op| overridden(everywhere(op, "/list", Value::Null), "").is_ok();
        assert_eq!(["add", "replace", "remove"].map(succeeds), [false, false, true]);
    }

    #[test]
    fn a_deletion_withholds_and_one_whose_members_cannot_be_told_fails() {
        let deleting = |expression| {
            let terms = json!([{"labelSelector": {"matchExpressions": [expression]}}]);
            overridden(json!([{"clusterSelector": {"clusterSelectorTerms": terms}, "overrideType": "Delete"}]), "prod")
        };
        assert_eq!(deleting(json!({"key": "env", "operator": "Exists"})).unwrap().0, None);
        assert!(deleting(json!({"key": "env", "operator": "DoesNotExist"})).unwrap().0.is_some());
        assert!(
            deleting(json!({"key": "env", "operator": "in"})).unwrap_err().contains("overrideRules[0]: invalid label")
        );
    }
}
