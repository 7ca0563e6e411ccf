//! The encoding that the fleet's hashes are taken of.

use fastrand::Rng;
use fleet_rules::go_json::encode;
use serde_json::{Value, json};

use crate::inputs::{one_in, pick, regex, up_to};

fn number(rng: &mut Rng) -> String {
    let sign = pick(rng, &["", "", "-"]);
    let unsigned = match rng.u8(..7) {
        0 => pick(rng, &["0", "1.0", "1e21", "1e20", "1e-6", "9.9e-7", "5e-324", "1E3", "9223372036854775808"]).into(),
        1 => (rng.u64(..) >> rng.u8(..64)).to_string(),
        2 => format!("{:e}", f64::from_bits(rng.u64(1..f64::INFINITY.to_bits()))),
        // Half way between two shortest forms.
        3 => format!("{}.{}", rng.u64(1 << 49..1 << 51), pick(rng, &["25", "75"])),
        4 => format!("{}{}", rng.u64(1..), rng.u16(..)),
        _ => format!("{}.{}e{}", rng.u8(1..), rng.u16(..), rng.i8(-12..24)),
    };
    format!("{sign}{unsigned}")
}

fn string(rng: &mut Rng) -> String {
    let character = |rng: &mut Rng| match rng.u8(..4) {
        0 => rng.char(..),
        1 => pick(rng, &['<', '>', '&', '"', '\\', '/', '\u{7f}', '\u{2028}', '\u{2029}', '\u{fffd}', '\u{ffff}']),
        _ => rng.char(..'\u{a1}'),
    };
    json!(up_to::<_, String>(rng, 5, character)).to_string()
}

fn value(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 2 } else { 5 }) {
        _ if one_in(rng, 10) => pick(rng, &["null", "true", "false"]).into(),
        0 => number(rng),
        1 => string(rng),
        2 => format!("[{}]", up_to::<_, Vec<_>>(rng, 5, |rng| value(rng, depth - 1)).join(", ")),
        _ => {
            let members: std::collections::BTreeMap<_, _> = up_to(rng, 4, |rng| (string(rng), value(rng, depth - 1)));
            let members: Vec<_> = members.iter().rev().map(|(name, value)| format!("{name}: {value}")).collect();
            format!("{{{}}}", members.join(", "))
        }
    }
}

pub fn text(rng: &mut Rng) -> String {
    value(rng, 2)
}

fn significant(number: &str) -> String {
    number.split('e').next().unwrap().replace(['-', '.'], "").trim_matches('0').into()
}

fn check_number(number: &serde_json::Number, ours: &str) {
    let Some(float) = number.as_f64().filter(|_| !number.is_i64()) else { return assert_eq!(ours, number.to_string()) };
    assert_eq!(ours.parse(), Ok(float), "{ours}");
    assert_eq!(significant(ours), significant(&json!(float).to_string()), "the digits of {ours}");
    let form = match float == 0.0 || (1e-6..1e21).contains(&float.abs()) {
        true => regex!(r"^(0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9])$"),
        false => regex!(r"^-?[1-9](\.[0-9]*[1-9])?e[-+][1-9][0-9]*$"),
    };
    assert!(form.is_match(ours), "the form of {ours}");
}

/// Each level is checked against the encodings of the level below.
fn checked(value: &Value) -> String {
    let ours = encode(value);
    let expected = match value {
        Value::Number(number) => {
            check_number(number, &ours);
            return ours;
        }
        Value::Array(items) => format!("[{}]", items.iter().map(checked).collect::<Vec<_>>().join(",")),
        Value::Object(members) => {
            let mut names: Vec<_> = members.keys().collect();
            names.sort_by_key(|name| name.as_bytes());
            let members = names.into_iter().map(|name| format!("{}:{}", checked(&json!(name)), checked(&value[name])));
            format!("{{{}}}", members.collect::<Vec<_>>().join(","))
        }
        _ => [('<', "003c"), ('>', "003e"), ('&', "0026"), ('\u{2028}', "2028"), ('\u{2029}', "2029")]
            .iter()
            .fold(value.to_string(), |text, (character, code)| text.replace(*character, &format!(r"\u{code}"))),
    };
    assert_eq!(ours, expected);
    ours
}

pub fn check(text: &str) -> bool {
    let Ok(value) = serde_json::from_str::<Value>(text) else { return false };
    let ours = checked(&value);
    assert_eq!(encode(&serde_json::from_str(&ours).unwrap()), ours, "once it has been read back");
    true
}
