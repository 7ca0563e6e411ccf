use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::bindings::exports::wasmfleet::guest::reviewer;
use crate::decode::decode;
use crate::{Attachment, Context, Result};

/// What a policy is asked. [`points`](crate::points) has the types for each point.
#[derive(Debug)]
#[non_exhaustive]
pub struct Review<T = Value, C = Value> {
    /// Where the policy is attached.
    pub point: String,
    /// What the verdict is about.
    pub object: T,
    /// Who asks, and why.
    pub context: C,
}

impl<T, C> Review<T, C> {
    /// For unit tests.
    pub fn new(point: &str, object: T, context: C) -> Self {
        Self { point: point.into(), object, context }
    }
}

/// A policy's answer. An `Err` in its place is a failure, which stops the object unless the Module ignores failures.
#[derive(Debug, PartialEq)]
pub enum Verdict<T = Value> {
    /// The object goes on unchanged.
    Allow,
    /// It goes no further, and the user is shown this reason.
    Deny(String),
    /// This goes on in its place. Fields that `T` does not know are kept, except in changed items of a list that has
    /// grown or shrunk.
    Change(T),
}

type Reviewing<'a> = Box<dyn Fn(reviewer::Request) -> Result<reviewer::Verdict> + 'a>;

/// A named function that reviews objects. It can read within its Module's grant, and can never write.
#[must_use]
pub struct Policy<'a> {
    pub(crate) name: String,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) review: Reviewing<'a>,
}

impl<'a> Policy<'a> {
    /// An object or a context that does not fit its type is a failure.
    pub fn new<T: Serialize + DeserializeOwned, C: DeserializeOwned>(
        name: &str,
        review: impl Fn(Review<T, C>) -> Result<Verdict<T>> + 'a,
    ) -> Self {
        let typed = move |request: reviewer::Request| {
            let object = || decode::<T>(&request.object).context("cannot read the object");
            let context = decode(&request.context).context("cannot read the context")?;
            Ok(match review(Review::new(&request.point, object()?, context))? {
                Verdict::Allow => reviewer::Verdict::Allow,
                Verdict::Deny(reason) => reviewer::Verdict::Deny(reason),
                Verdict::Change(changed) => {
                    let (before, after) = (serde_json::to_value(object()?)?, serde_json::to_value(changed)?);
                    reviewer::Verdict::Change(carry(&decode(&request.object)?, &before, after).to_string())
                }
            })
        };
        Self { name: name.into(), attachments: Vec::new(), review: Box::new(typed) }
    }

    /// Asks to be attached there. Only the Module attaches.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.attachments.push(attachment.of(&self.name));
        self
    }
}

impl Serialize for Policy<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

/// Makes the change from `before` to `after` in `whole`, of which `before` is all that a type knows.
fn carry(whole: &Value, before: &Value, after: Value) -> Value {
    match (whole, before, after) {
        (_, _, after) if *before == after => whole.clone(),
        (Value::Object(members), Value::Object(known), Value::Object(after)) => {
            let mut members = members.clone();
            members.retain(|key, _| !known.contains_key(key) || after.contains_key(key));
            for (key, value) in after.into_iter().filter(|(key, value)| known.get(key) != Some(value)) {
                let carried = carry(&whole[&key], &before[&key], value);
                members.insert(key, carried);
            }
            members.into()
        }
        (Value::Array(whole), Value::Array(before), Value::Array(after)) if whole.len() == before.len() => {
            let is_aligned = after.len() == before.len();
            let item = |(index, item): (usize, Value)| {
                let in_place = is_aligned.then_some(index);
                let same = in_place
                    .filter(|index| before[*index] == item)
                    .or_else(|| before.iter().position(|old| *old == item));
                match same.or(in_place) {
                    Some(index) => carry(&whole[index], &before[index], item),
                    None => item,
                }
            };
            after.into_iter().enumerate().map(item).collect()
        }
        (_, _, after) => after,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_keeps_what_the_policys_type_does_not_know() {
        let whole =
            json!({"new": 1, "gone": 1, "edited": [{"a": 1, "new": 1}], "narrowed": [{"a": 1}, {"a": 2, "new": 1}]});
        let before = json!({"gone": 1, "default": 0, "edited": [{"a": 1}], "narrowed": [{"a": 1}, {"a": 2}]});
        let after = json!({"added": 1, "default": 0, "edited": [{"a": 2}], "narrowed": [{"a": 2}]});
        let expected = json!({"new": 1, "added": 1, "edited": [{"a": 2, "new": 1}], "narrowed": [{"a": 2, "new": 1}]});
        assert_eq!(carry(&whole, &before, after), expected);
    }
}
