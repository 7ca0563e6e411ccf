//! What the generators are made of.

use fastrand::Rng;
use serde_json::{Value, json};

/// A regular expression that is compiled once.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($pattern).unwrap());
        &*REGEX
    }};
}
pub(crate) use regex;

/// Few, so that two documents overlap, and each a trap for a JSON pointer.
pub const NAMES: [&str; 10] = ["a", "b", "c", "0", "*", "", "a/b", "~1", "é<", "$ref"];
const ODD: &str = " \t\n\u{b}\u{a0}\u{2028}\u{feff}é😀-+._,=!()<>/\\\"*~0eE";

pub fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub fn one_in(rng: &mut Rng, times: u8) -> bool {
    rng.u8(..times) == 0
}

pub fn up_to<T, C: FromIterator<T>>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> C {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

/// Mostly a few, with many zeros.
pub fn digits(rng: &mut Rng) -> String {
    let most = pick(rng, &[2, 2, 3, 4, 4, 10, 20, 45]);
    up_to(rng, most, |rng| if one_in(rng, 3) { '0' } else { rng.digit(10) })
}

/// One text in three gets a character more, or loses or repeats one.
pub fn mistyped(rng: &mut Rng, text: String) -> String {
    let mut characters: Vec<_> = text.chars().collect();
    while one_in(rng, 3) {
        let at = rng.usize(..=characters.len());
        match (rng.u8(..4), characters.get(at).copied()) {
            (0, Some(_)) => drop(characters.remove(at)),
            (1, Some(same)) => characters.insert(at, same),
            _ => characters.insert(at, pick(rng, &ODD.chars().collect::<Vec<_>>())),
        }
    }
    characters.into_iter().collect()
}

pub fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 9 }) {
        0 => pick(rng, &[&Value::Null, &json!(true), &json!(1.5)]).clone(),
        1 | 2 => json!(rng.u8(..3)),
        3 => json!(pick(rng, &NAMES)),
        4 | 5 => up_to(rng, 3, |rng| value(rng, depth - 1)),
        _ => map(rng, depth),
    }
}

pub fn map(rng: &mut Rng, depth: u8) -> Value {
    let member = |rng: &mut Rng| {
        let names = if rng.bool() { &NAMES[..3] } else { &NAMES };
        (pick(rng, names), value(rng, depth - 1))
    };
    up_to(rng, 4, member)
}

/// Mostly to something in `value`.
pub fn pointer(rng: &mut Rng, value: &Value) -> String {
    let (part, below) = match value {
        _ if one_in(rng, 8) => (pick(rng, &NAMES).into(), &Value::Null),
        Value::Object(members) if let Some((name, member)) = rng.choice(members) => (name.clone(), member),
        Value::Array(items) if let Some(index) = rng.choice(0..items.len()) => (index.to_string(), &items[index]),
        _ => return String::new(),
    };
    let rest = if one_in(rng, 4) { String::new() } else { pointer(rng, below) };
    format!("/{}{rest}", part.replace('~', "~0").replace('/', "~1"))
}

/// Changes one place, which may lie in the JSON that a string holds.
pub fn damage(rng: &mut Rng, whole: &mut Value) {
    let at = pointer(rng, whole);
    let Some(part) = whole.pointer_mut(&at) else { return };
    *part = match part.as_str().map(|text| (text, serde_json::from_str(text))) {
        Some((_, Ok(mut inner))) if !one_in(rng, 4) => {
            damage(rng, &mut inner);
            json!(inner.to_string())
        }
        Some((text, _)) if rng.bool() => json!(mistyped(rng, text.into())),
        _ if one_in(rng, 4) => json!(u64::MAX),
        _ => value(rng, 1),
    };
}
