//! For each of the project's own parsers: seeded inputs, and what must hold for any input at all. The tests here, the
//! fuzzer and the comparisons with an API server share them. See docs/contributing/parsers.md.

pub mod documents;
pub mod durations;
pub mod go_json;
pub mod inputs;
pub mod names;
pub mod patches;
pub mod quantities;
pub mod recordings;
pub mod selectors;
pub mod three_way;

use fastrand::Rng;

pub struct Parser {
    pub name: &'static str,
    generate: fn(&mut Rng) -> String,
    /// Panics if a property fails, and says whether the input was accepted.
    pub check: fn(&str) -> bool,
}

impl Parser {
    pub fn input(&self, seed: u64) -> String {
        (self.generate)(&mut Rng::with_seed(seed))
    }
}

/// The seeds to try: `usual` of them from 0, unless the environment asks for others.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("WASMFLEET_PARSER_SEED");
    let count = number("WASMFLEET_PARSER_CASES").unwrap_or(if first.is_some() { 1 } else { usual });
    first.unwrap_or(0)..first.unwrap_or(0) + count
}

/// How the seeds of one test went.
#[derive(Default)]
pub struct Tally {
    tried: usize,
    accepted: usize,
    failures: Vec<(u64, String, String)>,
}

impl Tally {
    /// `outcome` says whether the input was accepted, or else what is wrong.
    pub fn add(&mut self, seed: u64, input: &str, outcome: Result<bool, String>) {
        self.tried += 1;
        match outcome {
            Ok(is_accepted) => self.accepted += usize::from(is_accepted),
            Err(fault) => self.failures.push((seed, input.into(), fault)),
        }
    }

    /// Fails with the shortest inputs that did. `target` is the one of make that runs the test.
    #[track_caller]
    pub fn close(mut self, target: &str) {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        self.failures.sort_by_key(|(_, input, _)| input.len());
        let shown = self.failures.iter().take(5).map(|(seed, input, fault)| {
            format!("\n\nWASMFLEET_PARSER_SEED={seed} make {target} ONLY={test}\ninput: {input:?}\n{fault}")
        });
        let (failed, Self { tried, accepted, .. }) = (self.failures.len(), &self);
        assert!(failed == 0, "{failed} of {tried} seeds fail{}", shown.collect::<String>());
        println!("{accepted} of {tried} inputs were accepted");
        // Inputs that are all refused would check next to nothing.
        assert!(*tried < 100 || accepted * 10 >= *tried, "too few inputs were accepted");
    }
}

/// Runs checks that panic, for [`Tally::add`].
pub fn caught(check: impl FnOnce() -> bool) -> Result<bool, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(check)).map_err(|cause| {
        let literal = cause.downcast_ref::<&str>().map(ToString::to_string);
        literal.or(cause.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

macro_rules! parsers {
    ($($name:literal, $cases:literal, $generate:path, $check:path, $test:ident;)*) => {
        pub const PARSERS: &[Parser] = &[$(Parser { name: $name, generate: $generate, check: $check }),*];

        #[cfg(test)]
        mod parser_properties {
            use super::*;

            $(#[test]
            fn $test() {
                let (parser, mut tally) = (Parser { name: $name, generate: $generate, check: $check }, Tally::default());
                for seed in seeds($cases) {
                    let input = parser.input(seed);
                    tally.add(seed, &input, caught(|| (parser.check)(&input)));
                }
                tally.close("unit");
            })*
        }
    };
}

parsers! {
    "selector", 10000, selectors::text, selectors::check_text, a_selector_selects_what_its_grammar_says;
    "label-selector", 5000, selectors::structure, selectors::check_structure, host_and_sdk_read_a_label_selector_alike;
    "quantity", 10000, quantities::text, quantities::check, a_quantity_is_exact_and_prints_as_itself;
    "size", 10000, quantities::text, quantities::check_size, a_size_is_a_quantity_in_whole_bytes;
    "duration", 10000, durations::text, durations::check, a_duration_is_the_sum_of_its_terms;
    "paths", 3000, documents::paths, documents::check_paths, field_paths_select_what_they_point_at;
    "object", 1000, documents::object, documents::check_object, an_object_leaves_the_cache_as_it_came;
    "text", 5000, documents::text, documents::check_text, a_file_is_decoded_whole_or_refused;
    "go-json", 5000, go_json::text, go_json::check, go_json_has_gos_form_and_reads_back;
    "patch", 3000, patches::case, patches::check, a_simulated_patch_changes_only_what_it_names;
    "three-way", 3000, three_way::plain_case, three_way::check_plain, a_merge_patch_sets_ours_and_keeps_theirs;
    "strategic", 1000, three_way::typed_case, three_way::check_typed, a_strategic_patch_sets_ours_and_keeps_theirs;
    "managed-fields", 3000, three_way::fields_case, three_way::check_fields, managed_fields_give_an_objects_outline;
    "recording", 1000, recordings::text, recordings::check, a_recording_is_refused_or_gives_back_its_answers;
    "api-pattern", 5000, names::api_pattern, names::check_api_pattern, an_api_pattern_is_refused_unless_it_can_match;
    "image", 3000, names::image, names::check_image, an_image_is_on_the_registry_that_a_runtime_asks;
}
