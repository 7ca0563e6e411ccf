//! One line of the results, and whether it meets its target.

use serde::{Deserialize, Serialize};

use crate::samples::{Samples, three_digits};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    /// At most this many times the other side's median.
    Times(f64),
    /// No more than the other side's slowest run.
    WithinSpread,
    /// At most this much above the other side's median.
    Above(f64),
    /// In every run.
    AtMost(f64),
    None,
}

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub workload: String,
    pub measure: String,
    unit: String,
    ours: Samples,
    /// With its name.
    other: Option<(String, Samples)>,
    target: Target,
}

/// The runs of both sides of one workload.
pub struct Comparison<'a, T> {
    pub workload: &'a str,
    pub ours: &'a [T],
    pub other: (&'a str, &'a [T]),
}

impl<T> Comparison<'_, T> {
    pub fn both(&self, measure: &str, unit: &str, target: Target, value: impl Fn(&T) -> f64) -> Figure {
        let other = Some((self.other.0.into(), self.other.1.iter().map(&value).collect()));
        Figure { other, ..self.ours(measure, unit, target, value) }
    }

    pub fn ours(&self, measure: &str, unit: &str, target: Target, value: impl Fn(&T) -> f64) -> Figure {
        let (workload, ours) = (self.workload.into(), self.ours.iter().map(value).collect());
        Figure { workload, measure: measure.into(), unit: unit.into(), ours, other: None, target }
    }
}

impl Figure {
    pub fn ratio(&self) -> Option<f64> {
        Some(self.ours.median() / self.other.as_ref()?.1.median()).filter(|ratio| ratio.is_finite())
    }

    pub fn against(&self) -> Option<&str> {
        Some(&self.other.as_ref()?.0)
    }

    pub fn target_ratio(&self) -> Option<f64> {
        match self.target {
            Target::Times(most) => Some(most),
            Target::WithinSpread => Some(1.0),
            _ => None,
        }
    }

    pub fn holds(&self) -> Option<bool> {
        let other = || self.other.as_ref().map(|(_, samples)| samples);
        Some(match self.target {
            Target::Times(most) => self.ours.median() <= most * other()?.median(),
            Target::WithinSpread => self.ours.median() <= other()?.percentile(100),
            Target::Above(most) => self.ours.median() <= most + other()?.median(),
            Target::AtMost(most) => self.ours.percentile(100) <= most,
            Target::None => return None,
        })
    }

    fn cells(&self) -> [String; 5] {
        let unit = &self.unit;
        let target = match self.target {
            Target::Times(most) => format!("{most}×"),
            Target::WithinSpread => "1×, or within its spread".into(),
            Target::Above(most) => format!("+{most} {unit}"),
            Target::AtMost(most) => format!("{most} {unit}").trim_end().into(),
            Target::None => String::new(),
        };
        let verdict = self.holds().map_or("", |holds| if holds { ": met" } else { ": **missed**" });
        [
            self.measure.clone(),
            self.ours.show(unit),
            self.other.as_ref().map(|(name, samples)| format!("{name}: {}", samples.show(unit))).unwrap_or_default(),
            self.ratio().map(|ratio| format!("{}×", three_digits(ratio))).unwrap_or_default(),
            target + verdict,
        ]
    }
}

pub fn table(figures: &[Figure]) -> String {
    let mut text =
        String::from("| Workload | Measure | wasmfleet | Against | Ratio | At most |\n|---|---|---|---|---|---|\n");
    for group in figures.chunk_by(|a, b| a.workload == b.workload) {
        for (index, figure) in group.iter().enumerate() {
            let workload = if index == 0 { &figure.workload } else { "" };
            text += &format!("| {workload} | {} |\n", figure.cells().join(" | "));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_target_can_be_met_and_missed() {
        let runs = Comparison { workload: "", ours: &[5.0, 6.0, 9.0], other: ("", &[3.0, 4.0, 6.0]) };
        let holds = |target| runs.both("", "", target, |value| *value).holds().unwrap();
        assert_eq!(
            [Target::Times(1.5), Target::WithinSpread, Target::Above(2.0), Target::AtMost(9.0)].map(holds),
            [true; 4]
        );
        assert_eq!([Target::Times(1.4), Target::Above(1.9), Target::AtMost(8.0)].map(holds), [false; 3]);
        let slower = Comparison { ours: &[6.1], ..runs };
        assert_eq!(slower.both("", "", Target::WithinSpread, |value| *value).holds(), Some(false));
    }
}
