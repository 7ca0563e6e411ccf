//! `tests/e2e/parsers/yaml.rs` compares many more spellings with kubectl itself.

use serde_json::json;

use super::*;

fn read(text: &str, keys: Keys) -> Value {
    parse(text, keys).unwrap().remove(0).value
}

fn refusal(text: &str) -> String {
    parse(text, Keys::AsKubectl).err().expect("it is accepted").to_string()
}

#[test]
fn a_scalar_has_the_type_that_kubectl_gives_it() {
    let text = "[0400, '0400', 089, 0x1F, 1_000, 1.0, 1.5, 12e4567, yes, yEs, 1:30, 2001-01-01, !!str 1]";
    let expected = json!([256, "0400", 89, 31, 1000, 1, 1.5, "12e4567", true, "yEs", "1:30", "2001-01-01", "1"]);
    assert_eq!(read(text, Keys::AsKubectl), expected);
}

#[test]
fn keys_are_typed_as_kubectl_types_them_unless_they_are_to_stay_as_written() {
    let text = "{y: 010, 010: b, <<: {c: d}}";
    assert_eq!(read(text, Keys::AsKubectl), json!({"true": 8, "8": "b", "c": "d"}));
    assert_eq!(read(text, Keys::AsWritten), json!({"y": 8, "010": "b", "c": "d"}));
}

#[test]
fn the_last_of_a_repeated_key_wins_and_is_reported_but_a_merged_key_is_no_repeat() {
    let document = parse("a:\n  <<: {b: 0}\n  b: 1\n  b: 2\n", Keys::AsKubectl).unwrap().remove(0);
    assert_eq!(document.value, json!({"a": {"b": 2}}));
    let repeats: Vec<_> = document.repeated_keys.iter().map(|key| (&*key.name, key.line, key.is_at_top)).collect();
    assert_eq!(repeats, [("b", 4, false)]);
}

#[test]
fn json_is_read_with_all_of_its_escapes() {
    assert_eq!(
        read(r#"{"a":"\ud83d\ude00\/","b":[1e2,null]}"#, Keys::AsKubectl),
        json!({"a": "😀/", "b": [100, null]})
    );
}

#[test]
fn aliases_and_nesting_cannot_exhaust_the_memory_or_the_stack() {
    let mut wide = "a0: &a0 [x]\n".to_owned();
    let mut deep = "a0: &a0 [x]\n".to_owned();
    for level in 1..200 {
        wide += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        deep += &format!("a{level}: &a{level} [*a{0}]\n", level - 1);
    }
    assert!(refusal(&wide).contains("with its aliases expanded"));
    assert!(refusal(&deep).contains("levels deep"));
    assert!(refusal(&format!("{}x", "- ".repeat(200))).contains("levels deep"));
    assert!(refusal("&a [*a]").contains("inside its anchor"));
}
