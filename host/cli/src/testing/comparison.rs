//! Comparing what two runs leave, without what differs between any two.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use wasmfleet_engine::{differing_fields, yaml_diff};

use super::SET_BY_THE_SERVER;
use super::world::State;

/// In these, `9` is a digit and `f` a hexadecimal one.
const UID: &str = "ffffffff-ffff-ffff-ffff-ffffffffffff";
const TIME: &str = "9999-99-99T99:99:99";
const OBJECTS_SHOWN: usize = 5;

/// Puts a fixed word in place of each uid, time and generated name.
#[derive(Default)]
pub struct Blur {
    /// Each generated name, with its prefix.
    generated: Vec<(String, String)>,
}

fn starts_like(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'f' => byte.is_ascii_hexdigit(),
        _ => byte == wanted,
    };
    text.len() >= shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}

impl Blur {
    fn of(state: &State) -> Self {
        let name = |object: &Value| {
            Some((object["metadata"]["name"].as_str()?.into(), object["metadata"]["generateName"].as_str()?.into()))
        };
        Self { generated: state.values().filter_map(name).collect() }
    }

    fn text(&self, text: &str) -> String {
        let named = self
            .generated
            .iter()
            .fold(text.to_owned(), |text, (name, prefix)| text.replace(name, &format!("{prefix}(generated)")));
        let mut rest = named.as_str();
        let mut blurred = String::new();
        while let Some(first) = rest.chars().next() {
            let (word, after) = match rest {
                _ if starts_like(rest, UID) => ("(uid)", &rest[UID.len()..]),
                _ if starts_like(rest, TIME) => {
                    let after = &rest[TIME.len()..];
                    let fraction = after.strip_prefix('.').filter(|digits| starts_like(digits, "9"));
                    ("(time)", fraction.map_or(after, |digits| digits.trim_start_matches(|c: char| c.is_ascii_digit())))
                }
                _ => rest.split_at(first.len_utf8()),
            };
            blurred += word;
            rest = after;
        }
        blurred
    }

    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => {
                let mut blurred: Vec<_> =
                    members.iter().map(|(name, member)| (self.text(name), self.value(member))).collect();
                blurred.sort_by_cached_key(|(name, member)| {
                    (name.clone(), (!members.contains_key(name)).then(|| member.to_string()))
                });
                // Names that have become equal must stay apart.
                let mut apart = serde_json::Map::new();
                for (mut name, member) in blurred {
                    while apart.contains_key(&name) {
                        name.push('+');
                    }
                    apart.insert(name, member);
                }
                apart.into()
            }
            other => other.clone(),
        }
    }

    pub fn object(&self, object: &Value) -> Value {
        let mut object = self.value(object);
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| !SET_BY_THE_SERVER.contains(&name.as_str()));
        }
        without_generations(&mut object);
        object
    }
}

/// Removes `observedGeneration`, since the number of edits that led to a state is not a part of it.
pub fn without_generations(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(without_generations),
        Value::Object(members) => {
            members.remove("observedGeneration");
            members.values_mut().for_each(without_generations);
        }
        _ => {}
    }
}

/// The objects that a run leaves, by label. Events are left out, since a repeated reconcile may post one again.
pub struct Picture(BTreeMap<String, Value>);

/// The fields that differ between two undisturbed runs, such as a random password or an address that the server picks.
#[derive(Default)]
pub struct Noise(BTreeSet<(String, String)>);

impl Noise {
    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }
}

impl Picture {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(state: &State) -> Self {
        let blur = Blur::of(state);
        let mut alike = BTreeMap::<String, Vec<Value>>::new();
        for ((kind, _, key), object) in state.iter().filter(|((kind, ..), _)| kind != "Event") {
            let object = if object.is_null() { "deleted".into() } else { blur.object(object) };
            alike.entry(blur.text(&format!("{kind} {key}"))).or_default().push(object);
        }
        let numbered = alike.into_iter().flat_map(|(label, mut objects)| {
            objects.sort_by_cached_key(Value::to_string);
            (1..).zip(objects).map(move |(number, object)| {
                (if number == 1 { label.clone() } else { format!("{label}, number {number}") }, object)
            })
        });
        Self(numbered.collect())
    }

    fn pairs<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a String, &'a Value, &'a Value)> {
        let labels: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        labels
            .into_iter()
            .map(|label| (label, self.0.get(label).unwrap_or_default(), other.0.get(label).unwrap_or_default()))
    }

    /// An object that only one of them has is never noise.
    pub fn noise(&self, other: &Self) -> Noise {
        let in_both = self.pairs(other).filter(|(_, ours, theirs)| !ours.is_null() && !theirs.is_null());
        let fields = in_both.flat_map(|(label, ours, theirs)| {
            differing_fields(ours, theirs).into_iter().map(|(pointer, ..)| (label.clone(), pointer))
        });
        Noise(fields.collect())
    }

    /// A diff from this to the other. None if they are the same.
    pub fn diff(&self, other: &Self, noise: &Noise) -> Option<String> {
        let quiet = |label: &String, object: &Value| {
            let mut object = object.clone();
            for (_, pointer) in noise.0.iter().filter(|(noisy, _)| noisy == label) {
                if let Some(field) = object.pointer_mut(pointer) {
                    *field = "(varies)".into();
                }
            }
            object
        };
        let pairs = self.pairs(other).map(|(label, ours, theirs)| (label, quiet(label, ours), quiet(label, theirs)));
        let mut diffs: Vec<_> = pairs
            .filter(|(_, ours, theirs)| ours != theirs)
            .map(|(label, ours, theirs)| format!("{label}\n{}", yaml_diff(&ours, &theirs)))
            .collect();
        let more = diffs.split_off(diffs.len().min(OBJECTS_SHOWN)).len();
        if more > 0 {
            diffs.push(format!("and {more} more objects\n"));
        }
        Some(diffs.concat()).filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use wasmfleet_clusters::ObjectKey;

    use super::*;

    fn picture(children: &[&str], uid: char, second: u8, random: u8) -> Picture {
        let note = format!(
            "{} of {} at 2026-01-02T03:04:{second:02}.{second}Z",
            children[0],
            UID.replace('f', &uid.to_string())
        );
        let child = |name: &&str| {
            let object = json!({"metadata": {"name": name, "generateName": "c-", "resourceVersion": second}, "note": note, "random": random});
            (("Thing".into(), String::new(), ObjectKey::new(None, name)), object)
        };
        Picture::of(&children.iter().map(child).collect())
    }

    #[test]
    fn uids_times_generated_names_and_noise_are_ignored_but_a_second_child_is_not() {
        let (first, second) = (picture(&["c-abcde"], 'a', 1, 1), picture(&["c-fghij"], 'b', 22, 2));
        let noise = first.noise(&second);
        assert_eq!(noise.0.iter().map(|(_, pointer)| pointer).collect::<Vec<_>>(), ["/random"]);
        assert_eq!(first.diff(&picture(&["c-klmno"], 'c', 3, 3), &noise), None);
        assert!(
            first
                .diff(&picture(&["c-klmno", "c-pqrst"], 'c', 3, 3), &noise)
                .unwrap()
                .contains("c-(generated), number 2")
        );
    }
}
