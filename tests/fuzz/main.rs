#![no_main]

libfuzzer_sys::fuzz_target!(init: fuzzing::fill_corpus(), |input: &[u8]| fuzzing::check(input));
