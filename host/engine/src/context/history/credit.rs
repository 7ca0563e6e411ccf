//! Which of the differences between a cached object and a write's answer that write has made.
//!
//! The cache may lag, so the answer can also hold what others have changed since.

use serde_json::Value;
use wasmfleet_clusters::Mutation;

#[derive(Debug, PartialEq)]
pub(super) enum Credit {
    Own,
    /// An apply removes the fields that it set before and now leaves out, and the cache does not know which those are.
    Unsure,
    Other,
}

/// A write as it was sent.
pub(crate) struct Sent {
    pub mutation: Mutation,
    pub is_to_status: bool,
}

impl Sent {
    pub(super) fn body(&self) -> &str {
        match &self.mutation {
            Mutation::Create(body)
            | Mutation::Replace(body)
            | Mutation::Apply { object: body, .. }
            | Mutation::MergePatch(body)
            | Mutation::StrategicPatch(body)
            | Mutation::JsonPatch(body) => body,
            Mutation::Delete(_) => "null",
        }
    }

    /// Judges each field by its pointer and its new value. `before` is the cached object's version.
    pub(super) fn judge(&self, before: Option<u64>) -> impl Fn(&str, &Value) -> Credit {
        let body: Value = serde_json::from_str(self.body()).unwrap_or_default();
        // A write that names the cached version can only have succeeded on that very state.
        let is_exact =
            before.is_some() && before == body["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok());
        move |pointer, new| {
            let path: Vec<_> =
                pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~")).collect();
            let is_own = match &self.mutation {
                Mutation::Create(_) => true,
                _ if is_exact => true,
                _ if self.is_to_status && !is_within(pointer, "/status") => false,
                Mutation::Replace(_) => false,
                // Most kinds ignore the status in a write to the object itself.
                _ if !self.is_to_status && is_within(pointer, "/status") && body.pointer(pointer) != Some(new) => false,
                Mutation::Delete(_) => pointer.starts_with("/metadata/deletion"),
                Mutation::MergePatch(_) => sets(&body, &path, new, false),
                Mutation::StrategicPatch(_) => sets(&body, &path, new, true),
                Mutation::Apply { .. } if new.is_null() => return Credit::Unsure,
                Mutation::Apply { .. } => sets(&body, &path, new, true),
                Mutation::JsonPatch(_) => body.as_array().into_iter().flatten().any(|step| touches(step, pointer)),
            };
            if is_own { Credit::Own } else { Credit::Other }
        }
    }
}

pub(super) fn is_within(pointer: &str, ancestor: &str) -> bool {
    pointer.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether the patch has a say on the field. Where lists are merged, an item's position in the patch means nothing.
fn sets(patch: &Value, path: &[String], new: &Value, merges_lists: bool) -> bool {
    match (patch, path.split_first()) {
        (Value::Object(members), Some((name, rest))) => {
            members.contains_key("$patch") || members.get(name).is_some_and(|it| sets(it, rest, new, merges_lists))
        }
        (Value::Array(items), Some((_, rest))) if merges_lists => {
            new.is_null() || items.iter().any(|item| sets(item, rest, new, true))
        }
        _ => true,
    }
}

/// Adding to a list, or removing from it, moves the items that follow.
fn touches(step: &Value, pointer: &str) -> bool {
    let moved_from = step["from"].as_str().filter(|_| step["op"] == "move");
    step["op"] != "test"
        && step["path"].as_str().into_iter().chain(moved_from).any(|path| match path.rsplit_once('/') {
            Some((list, item)) if step["op"] != "replace" && (item == "-" || item.parse::<usize>().is_ok()) => {
                is_within(pointer, list)
            }
            _ => is_within(pointer, path),
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Of these fields, on an object that was cached at version 7.
    fn credited(mutation: fn(String) -> Mutation, body: Value) -> Vec<&'static str> {
        let sent = Sent { mutation: mutation(body.to_string()), is_to_status: false };
        let fields = ["/data/a", "/data/ab", "/spec/items/1/image", "/spec/items/1/other", "/status/ready"];
        fields.into_iter().filter(|field| sent.judge(Some(7))(field, &json!("new")) == Credit::Own).collect()
    }

    #[test]
    fn a_patch_is_credited_with_the_fields_that_it_names() {
        let patch = json!({"data": {"a": "new"}, "spec": {"items": [{"image": "new"}]}});
        assert_eq!(
            credited(Mutation::MergePatch, patch.clone()),
            ["/data/a", "/spec/items/1/image", "/spec/items/1/other"]
        );
        assert_eq!(credited(Mutation::StrategicPatch, patch.clone()), ["/data/a", "/spec/items/1/image"]);
        assert_eq!(
            credited(|object| Mutation::Apply { object, force: false }, patch),
            ["/data/a", "/spec/items/1/image"]
        );
        let steps = json!([{"op": "test", "path": "/status"}, {"op": "add", "path": "/data/a"}]);
        assert_eq!(credited(Mutation::JsonPatch, steps), ["/data/a"]);
        assert_eq!(credited(Mutation::JsonPatch, json!([{"op": "remove", "path": "/spec/items/0"}])).len(), 2);
    }

    #[test]
    fn a_replace_is_credited_with_everything_if_the_cache_had_what_it_replaced_and_otherwise_with_nothing() {
        let from = |version| credited(Mutation::Replace, json!({"metadata": {"resourceVersion": version}})).len();
        assert_eq!([from("7"), from("8")], [5, 0]);
    }

    #[test]
    fn what_is_gone_after_an_apply_may_be_its_doing() {
        let sent = Sent { mutation: Mutation::Apply { object: "{}".into(), force: true }, is_to_status: false };
        assert_eq!(
            ["/data/a", "/status/a"].map(|it| sent.judge(None)(it, &Value::Null)),
            [Credit::Unsure, Credit::Other]
        );
    }
}
