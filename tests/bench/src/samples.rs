//! Repeated measurements of one thing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    pub fn median(&self) -> f64 {
        self.percentile(50)
    }

    /// The median, and in brackets the least and the most.
    pub fn show(&self, unit: &str) -> String {
        let [median, least, most] = [50, 0, 100].map(|percent| three_digits(self.percentile(percent)));
        let spread = if least == most { String::new() } else { format!(" ({least}–{most})") };
        format!("{}{spread}", format!("{median} {unit}").trim_end())
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 3.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank_and_the_spread_is_the_whole_range() {
        let hundreds: Samples = (1..=200).rev().map(f64::from).collect();
        assert_eq!([0, 50, 99, 100].map(|percent| hundreds.percentile(percent)), [1.0, 100.0, 198.0, 200.0]);
        assert_eq!(Samples::from_iter([12.34, 0.5, 2.0, 1.0, 3.0]).show("s"), "2.00 s (0.500–12.3)");
    }
}
