//! Quantities and durations. The host and the SDK share this crate, so that both read them alike.

use std::time::Duration;

/// By power of 1000, from 1e-9.
pub const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// By power of 1024.
pub const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
pub const NANO_DIGITS: i32 = 9;
pub const NANOS_IN_ONE: i128 = 1_000_000_000;
/// The API server cuts a quantity with a binary suffix down to this.
const MAX_BINARY_NANOS: i128 = i64::MAX as i128 * NANOS_IN_ONE;

#[derive(Clone, Copy, Debug, Default)]
pub enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// In billionths. What is finer is rounded away from zero.
pub fn quantity(text: &str) -> Option<(i128, Notation)> {
    let (number, suffix) = Number::split_off(text.strip_prefix(['+', '-']).unwrap_or(text))?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i32);
    let (notation, factor, exponent) = match (position(&DECIMAL), position(&BINARY)) {
        (Some(index), _) => (Notation::Decimal, 1, 3 * index - NANO_DIGITS),
        (_, Some(index)) => (Notation::Binary, 1 << (10 * index), 0),
        _ => (Notation::Exponent, 1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?),
    };
    let nanos = number.times(factor, i64::from(exponent) + i64::from(NANO_DIGITS));
    let nanos = nanos.and_then(|nanos| nanos.whole.checked_add(nanos.has_remainder.into()));
    let nanos = match notation {
        Notation::Binary => nanos.unwrap_or(i128::MAX).min(MAX_BINARY_NANOS),
        _ => nanos?,
    };
    Some((if text.starts_with('-') { -nanos } else { nanos }, notation))
}

/// As Go writes one, or with spaces and humantime's longer units, up to 584 years. humantime does not read the numbers:
/// it refuses `0.001h`, takes `1 0s` for `10s`, and panics on some sums.
pub fn duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    let (mut rest, mut nanos) = (text.strip_prefix('+').unwrap_or(text), 0u64);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    loop {
        let (number, after) = Number::split_off(rest)?;
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        // Go takes the Greek letter as well as the micro sign.
        let unit = humantime::parse_duration(&format!("1{}", unit.replace('\u{3bc}', "\u{b5}"))).ok()?;
        nanos = nanos.checked_add(number.times(unit.as_nanos().try_into().ok()?, 0)?.whole.try_into().ok()?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(Duration::from_nanos(nanos));
        }
    }
}

fn split_while(text: &str, belongs: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|character| !belongs(character)).unwrap_or(text.len()))
}

/// Any number of digits before and after a point, and at least one.
struct Number<'a> {
    whole: &'a str,
    fraction: &'a str,
}

/// The result of [`Number::times`], rounded towards zero.
struct Product {
    whole: i128,
    has_remainder: bool,
}

impl<'a> Number<'a> {
    fn split_off(text: &'a str) -> Option<(Self, &'a str)> {
        let digits = |text| split_while(text, |character| character.is_ascii_digit());
        let (whole, rest) = digits(text);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), digits);
        (whole.len() + fraction.len() > 0).then_some((Self { whole, fraction }, rest))
    }

    /// Returns `self * factor * 10^exponent`, or None if it is too large.
    fn times(&self, factor: u64, exponent: i64) -> Option<Product> {
        let digits = self.whole.bytes().chain(self.fraction.bytes()).rev();
        let room_for_the_carry = [b'0'; 20];
        let mut product = 0i128;
        let mut has_remainder = false;
        let mut carry = 0;
        for (digit, place) in digits.chain(room_for_the_carry).zip(exponent - self.fraction.len() as i64..) {
            carry += i128::from(digit - b'0') * i128::from(factor);
            match carry % 10 {
                0 => {}
                _ if place < 0 => has_remainder = true,
                digit => {
                    product = 10i128.checked_pow(place.try_into().ok()?)?.checked_mul(digit)?.checked_add(product)?
                }
            }
            carry /= 10;
        }
        Some(Product { whole: product, has_remainder })
    }
}
