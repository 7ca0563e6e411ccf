//! The results as JUnit XML.

use super::Outcome;

pub fn xml(suite: &str, outcomes: &[Outcome]) -> String {
    let case = |Outcome { name, place, took, faults, .. }: &Outcome| {
        let failure = faults.first().map(|first| {
            let (message, all) = (first.lines().next().unwrap_or_default(), faults.join("\n"));
            format!("<failure message=\"{}\">{}</failure>", escaped(message), escaped(&all))
        });
        let (name, class, seconds) =
            (escaped(name), escaped(place.split(':').next().unwrap_or_default()), took.as_secs_f64());
        format!(
            "    <testcase name=\"{name}\" classname=\"{class}\" time=\"{seconds:.3}\">{}</testcase>\n",
            failure.unwrap_or_default()
        )
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" time=\"{:.3}\">\n{}  </testsuite>\n</testsuites>\n",
        escaped(suite),
        outcomes.len(),
        outcomes.iter().filter(|outcome| !outcome.faults.is_empty()).count(),
        outcomes.iter().map(|outcome| outcome.took.as_secs_f64()).sum::<f64>(),
        outcomes.iter().map(case).collect::<String>(),
    )
}

/// XML has no way to write most control characters, nor these two others.
fn escaped(text: &str) -> String {
    let text = crate::output::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
