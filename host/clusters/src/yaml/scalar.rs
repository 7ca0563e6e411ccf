//! The type that kubectl gives to a scalar. Its parser keeps most of YAML 1.1's spellings, and Go's for integers.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Number, Value};

/// The value of a scalar that has neither quotes nor a tag.
pub(super) fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Err("JSON has no such number; quote it if it is text"),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

/// `tag` is the name after `!!`. Any other tag makes a string.
pub(super) fn tagged(text: &str, tag: Option<&str>) -> Result<Value, &'static str> {
    let fits: fn(&Value) -> bool = match tag {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("binary") => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>()).map_err(|_| "it is not base64")?;
            return String::from_utf8(bytes).map(Into::into).map_err(|_| "the binary value is not UTF-8");
        }
        _ => return Ok(text.into()),
    };
    let value = plain(text)?;
    if fits(&value) { Ok(value) } else { Err("the value is not of the type that its tag names") }
}

fn number(text: &str) -> Option<Number> {
    match text.chars().next()? {
        '.' => float(text),
        '0'..='9' | '+' | '-' => {
            let text = text.replace('_', "");
            integer(&text).or_else(|| float(&text))
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// Go writes a whole float without its point, so the API server sees an integer.
fn float(text: &str) -> Option<Number> {
    let value: f64 = text.parse().ok()?;
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        return Some((value as i64).into());
    }
    Number::from_f64(value)
}
