//! The very bytes that Go's `encoding/json` writes. KubeFleet's hashes are over these, so a single different byte would
//! have every object of a fleet that it built patched again.

use std::fmt::Write;

use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

pub fn sha256(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A short hash, to recognise a value again in an annotation.
pub fn fingerprint(value: &Value) -> String {
    sha256(&encode(value))[..12].into()
}

pub fn encode(value: &Value) -> String {
    let mut out = String::new();
    write_value(value, &mut out);
    out
}

/// As Go encodes a struct, whose fields keep their order. It must have no floats.
pub fn encode_in_order(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let escape = |json: String, character: char| json.replace(character, &format!(r"\u{:04x}", u32::from(character)));
    Ok(['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(serde_json::to_string(value)?, escape))
}

fn write_value(value: &Value, out: &mut String) {
    match value {
        Value::Null | Value::Bool(_) => out.push_str(&value.to_string()),
        Value::Number(number) => out.push_str(&encode_number(number)),
        Value::String(text) => write_string(text, out),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_value(item, out);
            }
            out.push(']');
        }
        Value::Object(members) => {
            // Sorted here, since any crate in a build can switch serde_json to insertion order.
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(key, _)| *key);
            out.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { "," } else { "" });
                write_string(key, out);
                out.push(':');
                write_value(member, out);
            }
            out.push('}');
        }
    }
}

fn encode_number(number: &Number) -> String {
    let float = number.as_f64().unwrap_or_default();
    // Go reads `-0` as the integer 0.
    if let Some(integer) = number.as_i64().or((float == 0.0).then_some(0)) {
        return integer.to_string();
    }
    let laid_out = match float.abs() {
        1e21.. => format!("{float:e}").replace('e', "e+"),
        ..1e-6 => format!("{float:e}"),
        _ => float.to_string(),
    };
    // Of two shortest forms that are equally near, Rust takes the greater. Go takes the even one, as serde_json does.
    let last_digit = |text: &str| text.split('e').next().and_then(|digits| digits.rfind(|c| matches!(c, '1'..='9')));
    let even = Value::from(float).to_string();
    match (last_digit(&laid_out), last_digit(&even)) {
        (Some(ours), Some(theirs)) => [&laid_out[..ours], &even[theirs..=theirs], &laid_out[ours + 1..]].concat(),
        _ => laid_out,
    }
}

fn write_string(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\u{8}' => out.push_str(r"\b"),
            '\t' => out.push_str(r"\t"),
            '\n' => out.push_str(r"\n"),
            '\u{c}' => out.push_str(r"\f"),
            '\r' => out.push_str(r"\r"),
            '\0'..'\u{20}' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                write!(out, r"\u{:04x}", u32::from(character)).expect("a String takes any write");
            }
            _ => out.push(character),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_encoded_byte_for_byte_as_go_does() {
        let input = r#"{"s":"\b\f\u0001\u2028/","n":[1.0,0.5,1e21,1e20,0.000001,1e-7,9007199254740993,9223372036854775808],"e":{},"z":null}"#;
        assert_eq!(
            encode(&serde_json::from_str(input).unwrap()),
            r#"{"e":{},"n":[1,0.5,1e+21,100000000000000000000,0.000001,1e-7,9007199254740993,9223372036854776000],"s":"\b\f\u0001\u2028/","z":null}"#
        );
    }

    #[test]
    fn a_tie_rounds_to_even_and_zero_has_no_sign() {
        let numbers = serde_json::from_str("[1125899906842624.25,1125899906842624.75,-0]").unwrap();
        assert_eq!(encode(&numbers), "[1125899906842624.2,1125899906842624.8,0]");
    }
}
