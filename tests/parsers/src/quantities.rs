//! The SDK's quantities and the host's sizes. The model doubles digits and moves the point, as on paper.

use fastrand::Rng;
use serde_json::json;
use wasmfleet_sdk::Quantity;

use crate::inputs::{digits, mistyped, one_in, pick, regex};

pub const NANOS_IN_ONE: i128 = 1_000_000_000;
const MAX_BINARY: i128 = i64::MAX as i128 * NANOS_IN_ONE;

pub fn text(rng: &mut Rng) -> String {
    let sign = pick(rng, &["", "", "", "", "+", "-"]);
    let fraction = if rng.bool() { format!(".{}", digits(rng)) } else { String::new() };
    let suffix = match one_in(rng, 5) {
        true => format!("{}{}", pick(rng, &["e", "E", "e+", "e-", "e-"]), rng.u8(..45)),
        false => {
            pick(rng, &["", "", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).into()
        }
    };
    let text = match one_in(rng, 40) {
        true => pick(rng, &["inf", "NaN", "infGi", "1e3Mi", "1K", "1ki", "1i", "8Ei", "1024", "1024Ki"]).into(),
        false => format!("{sign}{}{fraction}{suffix}", digits(rng)),
    };
    mistyped(rng, text)
}

fn doubled(digits: &str) -> String {
    let padded: Vec<_> = format!("0{digits}0").bytes().map(|digit| digit - b'0').collect();
    padded.windows(2).map(|pair| char::from(b'0' + pair[0] * 2 % 10 + pair[1] / 5)).collect()
}

/// In billionths. None if it is malformed or too large.
pub fn model(text: &str) -> Option<i128> {
    let grammar = regex!(r"^([-+]?)([0-9]*)\.?([0-9]*)([KMGTPE]i|[numkMGTPE]?|[eE][-+]?[0-9]+)$");
    let (_, [sign, whole, fraction, suffix]) = grammar.captures(text)?.extract();
    let (doublings, exponent) = match suffix.len() {
        0 => (0, 0),
        1 => (0, 3 * "num kMGTPE".find(suffix)? as i64 - 9),
        _ if suffix.ends_with('i') => (10 * " KMGTPE".find(&suffix[..1])?, 0),
        _ => (0, suffix[1..].parse::<i32>().ok()?.into()),
    };
    let digits = Some(format!("{whole}{fraction}")).filter(|digits| !digits.is_empty())?;
    let digits = (0..doublings).fold(digits, |digits, _| doubled(&digits));
    let shift = exponent + 9 - fraction.len() as i64;
    let (kept, cut) = digits.split_at(digits.len().saturating_sub(-shift.min(0) as usize));
    let nanos = format!("0{kept}{}", "0".repeat(shift.clamp(0, 40) as usize)).parse::<i128>().ok();
    let nanos = nanos.and_then(|nanos| nanos.checked_add(cut.contains(|digit| digit != '0').into()));
    let nanos = match doublings {
        0 => nanos?,
        _ => nanos.unwrap_or(i128::MAX).min(MAX_BINARY),
    };
    Some(if sign == "-" { -nanos } else { nanos })
}

pub fn check(text: &str) -> bool {
    let (ours, expected) = (text.parse::<Quantity>().ok(), model(text));
    assert_eq!(ours.is_some(), expected.is_some(), "whether it is a quantity");
    let Some((ours, nanos)) = ours.zip(expected) else { return false };
    let printed = ours.to_string();
    assert_eq!(model(&printed), Some(nanos), "printed as {printed}");
    assert_eq!(serde_json::from_value::<Quantity>(json!(ours)).unwrap(), ours);
    for (other, more) in [("1Ki", 1024 * NANOS_IN_ONE), ("-1m", -1_000_000), (text, nanos)] {
        let other: Quantity = other.parse().unwrap();
        assert_eq!(ours.partial_cmp(&other), Some(nanos.cmp(&more)), "compared with {other}");
        let sum = ours.checked_add(other).map(|sum| sum.to_string());
        // A sum may pass the bound at which a binary suffix is read.
        let bound = if sum.as_ref().is_some_and(|sum| sum.ends_with('i')) { MAX_BINARY } else { i128::MAX };
        let expected = nanos.checked_add(more).filter(|sum| *sum > i128::MIN).map(|sum| sum.clamp(-bound, bound));
        assert_eq!(sum.as_deref().and_then(model), expected, "with {other} it is {sum:?}");
    }
    true
}

pub fn check_size(text: &str) -> bool {
    let nanos = model(text).and_then(|nanos| u128::try_from(nanos).ok());
    let expected = nanos.and_then(|nanos| u64::try_from(nanos.div_ceil(NANOS_IN_ONE as u128)).ok());
    assert_eq!(wasmfleet_engine::api::parse_size(text).ok(), expected);
    expected.is_some()
}
