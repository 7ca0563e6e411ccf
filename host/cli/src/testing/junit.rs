//! The results as JUnit XML.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::Outcome;

pub fn xml(name: &str, outcomes: &[Outcome]) -> Result<String> {
    let mut suite = TestSuite::new(text(name));
    suite.set_time(outcomes.iter().map(|outcome| outcome.took).sum()).add_test_cases(outcomes.iter().map(case));
    let mut report = Report::new(text(name));
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}

fn case(Outcome { name, place, took, faults, .. }: &Outcome) -> TestCase {
    let mut status = TestCaseStatus::success();
    if let Some(first) = faults.first() {
        status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(text(first.lines().next().unwrap_or_default())).set_description(text(&faults.join("\n")));
    }
    let mut case = TestCase::new(text(name), status);
    case.set_classname(text(place.split(':').next().unwrap_or_default())).set_time(*took);
    case
}

/// XML has no way to write most control characters, nor these two others.
fn text(text: &str) -> String {
    crate::output::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
