use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Error;
use wasmfleet_units::{self as units, BINARY, DECIMAL, NANO_DIGITS, NANOS_IN_ONE, Notation};

/// An exact Kubernetes quantity, such as `500m` or `1.5Gi`. It reads from a string or a number, and prints as the
/// API server would.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

impl Quantity {
    /// The sum, in the notation of the first term that is not zero. None if it is beyond 1e29.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        Some(Self { nanos: self.nanos.checked_add(other.nanos).filter(|sum| *sum != i128::MIN)?, notation })
    }

    /// The difference, as for [`Self::checked_add`].
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.checked_add(Self { nanos: -other.nanos, ..other })
    }

    /// The nearest float, for ratios.
    pub fn to_f64(self) -> f64 {
        self.nanos as f64 / NANOS_IN_ONE as f64
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (nanos, notation) =
            units::quantity(text).ok_or_else(|| Error::new(format!("{text:?} is not a quantity")))?;
        Ok(Self { nanos, notation })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut value: i128, base: i128, most: usize| {
            let mut steps = 0;
            while steps < most && value % base == 0 {
                value /= base;
                steps += 1;
            }
            (value, steps)
        };
        match self.notation {
            _ if self.nanos == 0 => f.write_str("0"),
            Notation::Binary
                if self.nanos % NANOS_IN_ONE == 0 && self.nanos.unsigned_abs() >= 1024 * NANOS_IN_ONE as u128 =>
            {
                let (value, steps) = reduce(self.nanos / NANOS_IN_ONE, 1024, BINARY.len() - 1);
                write!(f, "{value}{}", BINARY[steps])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (value, 3) => write!(f, "{value}"),
                (value, steps) => write!(f, "{value}e{}", 3 * steps as i32 - NANO_DIGITS),
            },
            _ => {
                let (value, steps) = reduce(self.nanos, 1000, DECIMAL.len() - 1);
                write!(f, "{value}{}", DECIMAL[steps])
            }
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.nanos.cmp(&other.nanos))
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Value::deserialize(deserializer)?;
        given.as_str().map_or_else(|| given.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[&str]) -> String {
        terms.iter().fold(Quantity::default(), |sum, term| sum.checked_add(term.parse().unwrap()).unwrap()).to_string()
    }

    #[test]
    fn sums_are_exact_and_print_in_the_notation_of_the_first_term_that_is_not_zero() {
        assert_eq!(sum(&[]), "0");
        assert_eq!(sum(&["2", "500m"]), "2500m");
        assert_eq!(sum(&["0", "1Gi", "1Gi"]), "2Gi");
        assert_eq!(sum(&["1.5Gi"]), "1536Mi");
        assert_eq!(sum(&["1Gi", "1G"]), "2073741824");
        assert_eq!(sum(&["1G", "-1M"]), "999M");
        assert_eq!(sum(&["1e3", "1k"]), "2e3");
        assert_eq!(sum(&["0.5Ki"]), "512");
        assert_eq!(sum(&["0.1n"]), "1n");
        assert_eq!(sum(&["1E", "1E3"]), "1000000000000001k");
    }

    #[test]
    fn a_quantity_may_be_a_number_and_nonsense_is_refused() {
        assert_eq!(serde_json::from_str::<Quantity>("1").unwrap(), "1000m".parse().unwrap());
        for text in ["", "Gi", "1GB", "1.2.3", "--1", "1e", "1e99"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn digits_may_be_many_and_a_binary_suffix_stops_where_the_api_servers_does() {
        assert_eq!(sum(&[&format!("1.{}", "0".repeat(50))]), "1");
        assert_eq!(sum(&[&format!("1.{}1Ki", "0".repeat(50))]), "1024000000001n");
        assert_eq!(sum(&["0e99"]), "0");
        assert_eq!(sum(&["9Ei"]), "9223372036854775807");
    }
}
