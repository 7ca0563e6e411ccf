//! Text as people type it, and as their editors and shells save it.

/// UTF-8, or UTF-16 with a byte-order mark, as PowerShell writes it.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

/// The end of a message about a name that does not exist: the known name that is closest to it, or nothing.
pub fn suggestion<S: AsRef<str>>(given: &str, known: impl IntoIterator<Item = S>) -> String {
    const MIN_PART_LENGTH: usize = 4;
    let given = given.to_lowercase();
    let max_distance = given.chars().count().div_ceil(3);
    let near = known.into_iter().filter_map(|name| {
        let lowercase = name.as_ref().to_lowercase();
        let distance = strsim::osa_distance(&given, &lowercase);
        let is_part = given.len() >= MIN_PART_LENGTH && lowercase.contains(&given);
        (distance <= max_distance || is_part).then_some((distance, name))
    });
    near.min_by_key(|(distance, _)| *distance)
        .map_or(String::new(), |(_, name)| format!("; did you mean {}?", name.as_ref()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_slip_or_a_part_gets_the_nearest_name_and_another_word_gets_none() {
        let suggested = |given| super::suggestion(given, ["fleet-scheduler", "fleet-rollout", "hub"]);
        for given in ["fleet-schedular", "Fleet_Scheduler", "scheduler"] {
            assert_eq!(suggested(given), "; did you mean fleet-scheduler?");
        }
        assert_eq!(suggested("hbu"), "; did you mean hub?");
        assert_eq!(["production", "u", ""].map(suggested), ["", "", ""]);
    }
}
