//! Keeps the values of Secrets out of previews, explanations and recordings, wherever they have been copied to.

mod http;

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Bound;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

const DATA: [&str; 2] = ["data", "stringData"];
/// A shorter value is only masked in its own Secret, since it would be found in ordinary words.
const MIN_VALUE_BYTES: usize = 4;
/// Only a long value is masked in the name of a field, where a word such as `metadata` must stay.
const MIN_BYTES_IN_NAMES: usize = 12;
/// How many levels of JSON inside strings are searched.
const MAX_EMBEDDING_DEPTH: usize = 4;

/// A longer value is recognised by this much of its beginning.
const MAX_HEAD_BYTES: usize = 256;
const MAX_MASK_BYTES: usize = 4 << 20;

/// The text that replaces a value. Equal values get equal tags, so a diff shows which changed. The hash's key never
/// leaves the process. A tag is also valid as a name.
fn tag(value: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("masked-{:08x}", KEY.hash_one(value) as u32)
}

/// Whether the word is there by itself, and not as in `imagePullSecrets`. It spares most objects a parse.
fn names_a_secret(text: &str) -> bool {
    text.match_indices("Secret").any(|(at, word)| !text[at + word.len()..].starts_with(char::is_alphanumeric))
}

#[derive(Default)]
pub(crate) struct Mask {
    /// The whole length and the tag of each secret value, keyed by the value's first bytes.
    sought: BTreeMap<Vec<u8>, (usize, String)>,
    /// The first few bytes of each value, which rule out most places in a text at once.
    openings: HashSet<[u8; MIN_VALUE_BYTES]>,
    size: usize,
}

/// How the languages of guests write a value into JSON or into a log line.
fn spellings(bytes: &[u8]) -> Vec<String> {
    let text = str::from_utf8(bytes).unwrap_or_default().trim();
    let quoted = Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let escaped = |needs: fn(char) -> bool| -> String {
        let spell =
            |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
        json.chars().fold(String::new(), |mut spelt, c| {
            if needs(c) {
                spelt += &spell(c)
            } else {
                spelt.push(c)
            }
            spelt
        })
    };
    // Only the beginning of a long value is spelt as numbers, since a log line has no room for more.
    let numbers: Vec<_> = bytes.iter().take(1024).map(u8::to_string).collect();
    vec![
        text.into(),
        json.into(),
        escaped(|c| "&<>".contains(c)),
        escaped(|c| !c.is_ascii()),
        numbers.join(" "),
        numbers.join(", "),
    ]
}

impl Mask {
    /// Learns the values of every Secret in this JSON.
    pub fn learn(&mut self, json: &str) {
        if self.is_full() || !names_a_secret(json) {
            return;
        }
        if let Ok(mut value) = serde_json::from_str(json) {
            each_secret_value(&mut value, 0, &mut |text| self.learn_value(text));
        }
    }

    fn learn_value(&mut self, text: &str) {
        if text.len() < MIN_VALUE_BYTES {
            return;
        }
        let mut forms = vec![text.to_owned(), STANDARD.encode(text)];
        // It is plain in `stringData`, and base64 in `data`.
        let plain = STANDARD.decode(text).unwrap_or_else(|_| text.into());
        if plain.len() >= MIN_VALUE_BYTES {
            forms.extend(spellings(&plain));
        }
        for form in &forms {
            self.seek(form.as_bytes(), form.len(), || tag(form));
        }
    }

    fn seek(&mut self, form: &[u8], length: usize, tag: impl FnOnce() -> String) {
        let (head, Some(opening)) = (&form[..form.len().min(MAX_HEAD_BYTES)], form.first_chunk()) else { return };
        if !self.is_full() && self.sought.get(head).is_none_or(|(known, _)| *known < length) {
            self.size += head.len() + 100;
            self.openings.insert(*opening);
            self.sought.insert(head.into(), (length, tag()));
        }
    }

    /// Whether it has met more values than it can hold. A full mask masks everything.
    pub fn is_full(&self) -> bool {
        self.size > MAX_MASK_BYTES
    }

    /// The longest value that this text begins with.
    fn found(&self, text: &[u8]) -> Option<&(usize, String)> {
        let mut window = self
            .openings
            .contains(text.first_chunk::<MIN_VALUE_BYTES>()?)
            .then(|| &text[..text.len().min(MAX_HEAD_BYTES)])?;
        loop {
            let (head, found) =
                self.sought.range::<[u8], _>((Bound::Unbounded, Bound::Included(window))).next_back()?;
            if window.starts_with(head) {
                return Some(found);
            }
            window = &window[..head.iter().zip(window).take_while(|(ours, theirs)| ours == theirs).count()];
        }
    }

    /// As [`Self::learn`], for the body of a write, which need not name its kind.
    pub fn learn_body(&mut self, kind: &str, body: &str) {
        match kind {
            "Secret" => self.learn(&format!(r#"{{"kind":"Secret","body":{body}}}"#)),
            _ => self.learn(body),
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (head, (length, tag)) in &other.sought {
            self.seek(head, *length, || tag.clone());
        }
        self.size = self.size.max(other.size);
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn value(&self, value: Value) -> Value {
        self.value_with(value, tag)
    }

    /// As [`Self::value`], but what was base64 still is, so that a guest can read the Secret.
    pub fn stand_in(&self, value: Value) -> Value {
        self.value_with(value, |text| match STANDARD.decode(text) {
            Ok(bytes) => STANDARD.encode(tag(&String::from_utf8_lossy(&bytes))),
            Err(_) => tag(text),
        })
    }

    fn value_with(&self, mut value: Value, conceal: impl Fn(&str) -> String) -> Value {
        each_secret_value(&mut value, 0, &mut |text| *text = conceal(text));
        self.copies(&mut value);
        value
    }

    fn copies(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.copies(item)),
            Value::Object(members) => {
                for member in members.values_mut() {
                    self.copies(member);
                }
                let is_in = |name: &String| self.without(name, MIN_BYTES_IN_NAMES) != *name;
                for name in members.keys().filter(|name| is_in(name)).cloned().collect::<Vec<_>>() {
                    let member = members.remove(&name).unwrap_or_default();
                    members.insert(self.text(&name), member);
                }
            }
            _ => {}
        }
    }

    pub fn text(&self, text: &str) -> String {
        if self.is_full() { tag(text) } else { self.without(text, MIN_VALUE_BYTES) }
    }

    fn without(&self, text: &str, shortest: usize) -> String {
        if self.sought.is_empty() {
            return text.to_owned();
        }
        let mut masked = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let (kept, length) = match self.found(rest.as_bytes()).filter(|(length, _)| *length >= shortest) {
                Some((length, tag)) => (tag.as_str(), rest.ceil_char_boundary(*length)),
                None => (&rest[..first.len_utf8()], first.len_utf8()),
            };
            masked += kept;
            rest = &rest[length..];
        }
        masked + rest
    }
}

fn each_string(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|member| each_string(member, visit)),
        _ => {}
    }
}

fn each_secret_value(value: &mut Value, embedding: usize, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::Object(members) => {
            let is_secret = members.get("kind").is_some_and(|kind| kind == "Secret");
            for (name, member) in members {
                match member {
                    _ if is_secret && DATA.contains(&name.as_str()) => each_string(member, visit),
                    // At the point `write`, where the body may be a patch, with no kind of its own.
                    Value::Object(body) if is_secret && name == "body" && !body.contains_key("kind") => {
                        for (name, part) in body.iter_mut() {
                            if DATA.contains(&name.as_str()) {
                                each_string(part, visit);
                            } else {
                                each_secret_value(part, embedding, visit);
                            }
                        }
                    }
                    Value::Array(patch) if is_secret && name == "body" => {
                        for value in patch.iter_mut().filter_map(|step| step.get_mut("value")) {
                            each_string(value, visit);
                        }
                    }
                    _ => each_secret_value(member, embedding, visit),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_secret_value(item, embedding, visit)),
        Value::String(text) if text.contains("Secret") && text.contains("kind") => {
            match serde_json::from_str::<Value>(text) {
                Ok(mut inner) if embedding < MAX_EMBEDDING_DEPTH => {
                    let before = inner.clone();
                    each_secret_value(&mut inner, embedding + 1, visit);
                    if inner != before {
                        *text = inner.to_string();
                    }
                }
                // A manifest in YAML, or JSON that is cut short. It is masked whole.
                _ if text.to_ascii_lowercase().contains("data") => visit(text),
                _ => {}
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_values_are_masked_in_it_in_other_objects_in_annotations_and_in_copies() {
        let secret = json!({"kind": "Secret", "data": {"password": STANDARD.encode("hunter2\n"), "pin": "MQ=="}});
        let annotations = json!({"json": secret.to_string(), "yaml": "kind: Secret\nstringData: {a: in-yaml}"});
        let holder = json!({"metadata": {"annotations": annotations}, "manifests": [secret], "url": "db://me:hunter2@host", STANDARD.encode("hunter2\n"): 1});
        let mut mask = Mask::default();
        mask.learn(&secret.to_string());
        let masked = mask.value(holder).to_string();
        for value in ["hunter2", "aHVudGVy", "MQ==", "in-yaml"] {
            assert!(!masked.contains(value), "{value} in {masked}");
        }
        assert!(masked.contains("password") && masked.contains("db://me:masked-"));
        assert!(tag("a") == tag("a") && tag("a") != tag("b"));
    }

    #[test]
    fn a_value_is_masked_however_a_language_spells_it_and_however_long_it_is() {
        let mut mask = Mask::default();
        let long = "0123456789".repeat(100_000);
        let data = json!({"a": STANDARD.encode("a&b<é\""), "b": STANDARD.encode(&long), "c": STANDARD.encode("a&b<")});
        mask.learn(&json!({"kind": "Secret", "data": data}).to_string());
        for spelt in
            ["a&b<é\"", r#"a\u0026b\u003cé\""#, r#"a&b<\u00e9\""#, "97 38 98 60 195 169 34", &long, &long[..300]]
        {
            assert_eq!(mask.text(&format!("[{spelt}")).len(), "[masked-00000000".len(), "{spelt:.40}");
        }
        assert!(mask.size() < 8 << 10);
    }

    #[test]
    fn past_its_size_a_mask_stops_growing_and_lets_nothing_through() {
        let mut mask = Mask::default();
        (0..20_000).for_each(|number| {
            mask.learn(&json!({"kind": "Secret", "stringData": {"a": format!("value-{number}")}}).to_string())
        });
        assert!(mask.size() < MAX_MASK_BYTES + 1000 && !mask.text("value-19999").contains("19999"));
    }

    #[test]
    fn the_values_in_a_patch_of_a_secret_are_masked() {
        for body in [
            json!({"stringData": {"a": "hunter2"}}),
            json!([{"op": "add", "path": "/stringData", "value": {"a": "hunter2"}}]),
        ] {
            assert!(!Mask::default().value(json!({"kind": "Secret", "body": body})).to_string().contains("hunter2"));
        }
    }
}
