//! Replaces the values of Secrets in a recording with placeholders. Text that holds none is kept byte for byte.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wasmfleet_sandbox::{HttpBody, HttpResponse, abi};

use super::{Ask, Call, Recording};
use crate::util::mask::Mask;

/// The names of the WIT's variants that carry no data. They are never masked, even if a Secret has such a value.
const CASES: [&str; 12] = [
    "Local",
    "Tracked",
    "Cached",
    "Live",
    "Background",
    "Foreground",
    "Orphan",
    "Debug",
    "Info",
    "Warn",
    "Error",
    "Allow",
];

struct Masking<'a> {
    mask: &'a Mask,
    has_masked: bool,
}

impl Recording {
    /// Returns None if the mask is full, or if the masked data no longer parses as a recording.
    pub(crate) fn masked(mut self, mask: &Mask) -> Option<Self> {
        if mask.is_full() {
            return None;
        }
        let mut masking = Masking { mask, has_masked: false };
        masking.part(&mut self.request, false)?;
        masking.part(&mut self.result, false)?;
        for call in &mut self.calls {
            masking.binary_bodies(call)?;
            let writes_secret = matches!(&call.ask, Ask::Write { operation } if operation.kind.kind == "Secret");
            masking.part(&mut call.ask, writes_secret)?;
            masking.value(&mut call.answer, false);
        }
        let seed = if masking.has_masked { None } else { self.seed };
        Some(Self { masked: masking.has_masked, seed, ..self })
    }
}

impl Masking<'_> {
    /// Nothing can be recognised in a body that is not text, so all of it is left out.
    fn binary_bodies(&mut self, Call { ask, answer }: &mut Call) -> Option<()> {
        let Ask::Http { request } = ask else { return Some(()) };
        let mut response: Result<HttpResponse, abi::Error> = serde_json::from_value(answer.take()).ok()?;
        for body in response.iter_mut().map(|response| &mut response.body).chain([&mut request.body]) {
            if body.text().is_none() {
                *body = HttpBody("masked".into());
                self.has_masked = true;
            }
        }
        *answer = serde_json::to_value(response).ok()?;
        Some(())
    }

    fn part<T: Serialize + DeserializeOwned>(&mut self, part: &mut T, is_of_secret: bool) -> Option<()> {
        let mut value = serde_json::to_value(&*part).ok()?;
        self.value(&mut value, is_of_secret);
        *part = serde_json::from_value(value).ok()?;
        Some(())
    }

    fn value(&mut self, value: &mut Value, is_of_secret: bool) {
        match value {
            Value::String(text) if !CASES.contains(&text.as_str()) => {
                let masked = self.text(text, is_of_secret);
                self.has_masked |= masked != *text;
                *text = masked;
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item, is_of_secret)),
            Value::Object(members) => members.values_mut().for_each(|member| self.value(member, is_of_secret)),
            _ => {}
        }
    }

    fn text(&self, text: &str, is_of_secret: bool) -> String {
        let Some(json) = serde_json::from_str::<Value>(text).ok().filter(|json| json.is_object() || json.is_array())
        else {
            return self.mask.text(text);
        };
        let masked = if is_of_secret {
            self.mask.stand_in(json!({"kind": "Secret", "body": json}))["body"].take()
        } else {
            self.mask.stand_in(json.clone())
        };
        if masked == json { text.into() } else { masked.to_string() }
    }
}
