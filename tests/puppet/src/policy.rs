//! The puppet's policy, whose script is in the config.

use serde::Deserialize;
use serde_json::{Value, json};
use wasmfleet_sdk::{Policy, Review, Verdict};

use crate::step::{self, Step};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    steps: Vec<Step>,
    /// The reason, which the steps' answers are appended to.
    deny: Option<String>,
    /// Everything is allowed unless the context has this subject.
    subject: Option<String>,
    /// Appended to an object that is a string.
    append: Option<String>,
    /// A value to put at a JSON pointer.
    set: Option<(String, Value)>,
}

pub fn of(script: &Script) -> Policy<'_> {
    Policy::new("puppet", |Review { mut object, context, .. }: Review| {
        if script.subject.as_ref().is_some_and(|subject| context["subject"] != *subject) {
            return Ok(Verdict::Allow);
        }
        let answers = step::take_all(&script.steps, &Default::default())?;
        if let Some(reason) = &script.deny {
            return Ok(Verdict::Deny(format!("{reason} {}", json!(answers))));
        }
        if let (Some(more), Value::String(words)) = (&script.append, &mut object) {
            *words += more;
        }
        if let Some((pointer, value)) = &script.set
            && let Some(place) = object.pointer_mut(pointer)
        {
            *place = value.clone();
        }
        Ok(Verdict::Change(object))
    })
}
