//! Durations in the host and in the SDK. The model adds floats, and humantime gives a second opinion.

use fastrand::Rng;
use serde_json::json;
use wasmfleet_sdk::Period;

use crate::inputs::{digits, mistyped, one_in, pick, regex};

const SECONDS: [(&str, f64); 10] = [
    ("ns nsec nanos", 1e-9),
    ("us µs μs usec", 1e-6),
    ("ms msec millis", 1e-3),
    ("s sec secs second seconds", 1.0),
    ("m min mins minute minutes", 60.0),
    ("h hr hrs hour hours", 3600.0),
    ("d day days", 86_400.0),
    ("w wk wks week weeks", 604_800.0),
    ("M month months", 2_630_016.0),
    ("y yr yrs year years", 31_557_600.0),
];

pub fn text(rng: &mut Rng) -> String {
    let term = |rng: &mut Rng| match rng.u8(..30) {
        0 => format!("{}s1000ms", u64::MAX),
        1 => "0".into(),
        2..5 => format!("{}{}", digits(rng), pick(rng, &["d", " min ", "w", "M", "y", "S", ""])),
        _ => {
            let fraction = if one_in(rng, 3) { format!(".{}", digits(rng)) } else { String::new() };
            format!("{}{fraction}{}", digits(rng), pick(rng, &["ns", "us", "µs", "μs", "ms", "s", "s", "m", "h", "h"]))
        }
    };
    let text = (0..pick(rng, &[1, 1, 2, 3])).map(|_| term(rng)).collect();
    mistyped(rng, text)
}

/// Each term in nanoseconds.
fn model(text: &str) -> Option<Vec<f64>> {
    if regex!(r"^\s*\+?0\s*$").is_match(text) {
        return Some(Vec::new());
    }
    let whole = regex!(r"^\s*\+?([0-9.]+\s*\p{L}+\s*)+$").find(text)?.as_str();
    let terms = regex!(r"([0-9.]+)\s*(\p{L}+)").captures_iter(whole).map(|term| {
        let (_, seconds) = SECONDS.iter().find(|(names, _)| names.split(' ').any(|name| name == &term[2]))?;
        Some(term[1].parse::<f64>().ok()? * seconds * 1e9)
    });
    terms.collect()
}

pub fn check(text: &str) -> bool {
    let ours = wasmfleet_engine::api::parse_duration(text).ok();
    let period = serde_json::from_value::<Period>(json!(text)).ok().map(|period| period.0);
    assert_eq!(period, ours.filter(|ours| !ours.is_zero()), "the SDK and the host");
    let Some(terms) = model(text) else {
        assert_eq!(ours, None, "it is malformed");
        return false;
    };
    let expected: f64 = terms.iter().sum();
    // Each term loses what is finer than a nanosecond.
    let slack = terms.len() as f64 + expected.min(1e20) * 1e-12;
    let Some(ours) = ours else {
        assert!(expected + slack >= u64::MAX as f64, "it is refused, and is {expected} ns");
        return false;
    };
    assert!((ours.as_nanos() as f64 - expected).abs() <= slack, "it is read as {ours:?}, and is {expected} ns");
    assert_eq!(humantime::parse_duration(text).unwrap_or(ours), ours, "by humantime");
    let printed = humantime::format_duration(ours).to_string();
    assert_eq!(wasmfleet_engine::api::parse_duration(&printed).ok(), Some(ours), "printed as {printed}");
    true
}
