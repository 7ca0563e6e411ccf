//! Field paths, the JSON that the cache keeps as text, and the encodings of files. The models use whole values.

use fastrand::Rng;
use serde_json::{Value, json};
use wasmfleet_clusters::{Kind, Object, Paths};

use crate::inputs::{damage, map, mistyped, one_in, pick, pointer, up_to};

/// `[pointers, document]`
pub fn paths(rng: &mut Rng) -> String {
    let document = map(rng, 4);
    let one = |rng: &mut Rng| {
        let exact = pointer(rng, &document);
        let parts = exact.split('/').skip(1).map(|part| format!("/{}", if one_in(rng, 4) { "*" } else { part }));
        let text = parts.collect();
        if one_in(rng, 4) { mistyped(rng, text) } else { text }
    };
    json!([up_to::<_, Value>(rng, 4, one), document]).to_string()
}

/// None if nothing in it is selected, and it is no list.
fn model(pointers: &[&[String]], value: &Value) -> Option<Value> {
    if pointers.iter().any(|parts| parts.is_empty()) {
        return Some(value.clone());
    }
    let below = |part: &str| -> Vec<_> {
        pointers.iter().filter(|parts| parts[0] == part || parts[0] == "*").map(|parts| &parts[1..]).collect()
    };
    match value {
        _ if pointers.is_empty() => None,
        Value::Object(members) => {
            let kept = members.iter().filter_map(|(name, member)| Some((name, model(&below(name), member)?)));
            Some(kept.collect()).filter(|kept| *kept != json!({}))
        }
        Value::Array(items) => {
            let item = |(index, item): (usize, &Value)| {
                let below = below(&index.to_string());
                model(&below, item).or((item.is_object() && !below.is_empty()).then(|| json!({})))
            };
            Some(items.iter().enumerate().map(item).collect())
        }
        _ => None,
    }
}

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

pub fn check_paths(text: &str) -> bool {
    let Ok((pointers, document @ Value::Object(_))) = serde_json::from_str::<(Vec<String>, Value)>(text) else {
        return false;
    };
    let is_pointer = |text: &String| {
        (text.is_empty() || text.starts_with('/')) && text.len() <= 512 && text.split('/').count() <= 33
    };
    let ours = Paths::parse(&pointers);
    assert_eq!(ours.is_ok(), pointers.len() <= 64 && pointers.iter().all(is_pointer), "whether they are pointers");
    let Ok(ours) = ours else { return false };
    let unescaped = |part: &str| part.split("~0").map(|piece| piece.replace("~1", "/")).collect::<Vec<_>>().join("~");
    let parts: Vec<Vec<_>> = pointers.iter().map(|text| text.split('/').skip(1).map(unescaped).collect()).collect();
    let expected = model(&parts.iter().map(Vec::as_slice).collect::<Vec<_>>(), &document).unwrap_or(json!({}));
    for spelling in [document.to_string(), format!("{document:#}"), document.to_string().replace('<', r"\u003c")] {
        assert_eq!(parsed(&ours.select_from(&spelling)), expected, "from {spelling}");
    }
    // Printing escapes a lone `~`, which may take a path past its limit.
    if ours.pointers().iter().all(is_pointer) {
        let again = Paths::parse(&ours.pointers()).unwrap();
        assert_eq!(parsed(&again.select_from(&document.to_string())), expected, "by {:?}", ours.pointers());
    }
    true
}

/// Often large enough to be stored in shared parts.
pub fn object(rng: &mut Rng) -> String {
    let mut object = map(rng, 3);
    object["spec"] = (0..rng.u8(..10)).fold(json!("x".repeat(rng.usize(..3000))), |inner, _| match rng.bool() {
        true => json!([map(rng, 1), inner]),
        false => json!({"a": inner, "é<": map(rng, 1)}),
    });
    object["metadata"] = map(rng, 1);
    object["metadata"]["name"] = json!("name");
    object["metadata"]["labels"] = up_to(rng, 3, |rng| (pick(rng, &["z", "a", "<"]), pick(rng, &["", "1"])));
    if one_in(rng, 4) {
        damage(rng, &mut object);
    }
    let text = if rng.bool() { object.to_string().replace('<', r"\u003c") } else { format!(" {object:#}") };
    if one_in(rng, 4) { mistyped(rng, text) } else { text }
}

pub fn check_object(text: &str) -> bool {
    let kind = Kind::new("v1", "Thing");
    let as_written = Object::parse_whole(text, &kind).ok();
    let as_written =
        as_written.map(|object| (object.to_json(), object.select(&Paths::parse(&["/*/*".into()]).unwrap())));
    let Ok(mut expected) = serde_json::from_str::<Value>(text) else { return false };
    // No API server repeats a member's name, so the rest is checked on text that does not.
    let repeats_none =
        text.matches(r#""metadata""#).count() == 1 && !text.contains(r"\u006") && !text.contains(r"\u007");
    let Ok(object) = Object::parse_whole(&expected.to_string(), &kind) else {
        let is_text_map = |labels: &Value| labels.as_object().is_some_and(|map| map.values().all(Value::is_string));
        let is_plain = |(name, member): (&String, &Value)| match name.as_str() {
            "labels" => is_text_map(member),
            name => name != "finalizers" && member.is_string(),
        };
        assert!(!expected["metadata"].as_object().is_some_and(|members| members.iter().all(is_plain)), "it is refused");
        return false;
    };
    (expected["apiVersion"], expected["kind"]) = (json!("v1"), json!("Thing"));
    expected.as_object_mut().unwrap().entry("metadata").or_insert(json!({}));
    assert_eq!(parsed(&object.to_json()), expected);
    assert_eq!(object.size, object.to_json().len());
    assert_eq!(object.key.name(), expected["metadata"]["name"].as_str().unwrap_or_default());
    for (key, value) in expected["metadata"]["labels"].as_object().into_iter().flatten() {
        assert_eq!(object.label(key), value.as_str());
    }
    let deep = Paths::parse(&["/*/*/1/*/a".into(), "/spec/a/a".into()]).unwrap();
    assert_eq!(object.select(&deep), deep.select_from(&object.to_json()), "shared parts and plain text");
    if let Some((whole, part)) = as_written.filter(|_| repeats_none) {
        assert_eq!(parsed(&whole), expected, "as it was written");
        assert!(parsed(&part).is_object());
    }
    true
}

/// Each character also stands for its lowest byte.
pub fn text(rng: &mut Rng) -> String {
    let bytes: String = up_to(rng, 6, |rng| pick(rng, &['a', '\0', '\u{d8}', '\u{dc}', 'Ã', '©', '😀']));
    format!("{}{bytes}", pick(rng, &["", "\u{ff}\u{fe}", "\u{fe}\u{ff}", "\u{ef}\u{bb}\u{bf}"]))
}

fn encodings(text: &str) -> [Vec<u8>; 3] {
    let marked = format!("\u{feff}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.clone().into()]
}

pub fn check_text(text: &str) -> bool {
    use wasmfleet_clusters::text::decode;
    let text = text.trim_start_matches('\u{feff}');
    for bytes in encodings(text).into_iter().chain([text.into()]) {
        assert_eq!(decode(&bytes).as_deref(), Some(text));
    }
    let bytes: Vec<_> = text.chars().map(|character| character as u8).collect();
    let Some(decoded) = decode(&bytes) else { return false };
    let is_utf8 = str::from_utf8(&bytes).is_ok_and(|text| text.trim_start_matches('\u{feff}') == decoded);
    assert!(is_utf8 || encodings(&decoded).contains(&bytes), "{bytes:?} is read as {decoded:?}");
    true
}
