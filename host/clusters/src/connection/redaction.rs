//! Keeps secrets out of a server's words. Some servers and gateways repeat a request's headers when they refuse it, and
//! an API server that cannot decode a patch repeats the whole object.

use serde_json::Value;

use crate::ApiError;

/// A shorter secret guards nothing, and would be found in ordinary words.
const MIN_SECRET_BYTES: usize = 8;
const MARK: &str = "[redacted]";

/// A bearer token is found even if it is not among `secrets`, as long as it follows its scheme.
pub(super) fn text(text: &str, secrets: &[&str]) -> String {
    let secrets = secrets.iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES);
    let text = secrets.fold(text.to_owned(), |text, secret| text.replace(secret, MARK));
    // A backslash counts as a part of the token, since JSON may escape some of its characters.
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || r"-._~+/=\".contains(c);
    let mut pieces = text.split("Bearer ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |kept, piece| {
        let rest = piece.strip_prefix(MARK).unwrap_or_else(|| piece.trim_start_matches(is_in_token));
        // A backslash at the end of the token escapes the quote after it, so it is kept.
        let escape = if piece[..piece.len() - rest.len()].ends_with('\\') { "\\" } else { "" };
        kept + "Bearer " + MARK + escape + rest
    })
}

/// Without the quoted object that follows `lead`. It may be a Secret, and it buries the cause.
fn without_object(message: &str, lead: &str) -> String {
    let Some((before, quoted)) = message.split_once(&format!("{lead}Invalid value: \"")) else { return message.into() };
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '"' => break,
            _ => {}
        }
    }
    format!("{before}{lead}{}", characters.as_str().trim_start_matches(": "))
}

/// Redacts a parsed `Status`. Parsing comes first, so that no JSON escape can hide the token.
pub(super) fn status(refusal: ApiError, secrets: &[&str]) -> ApiError {
    let details = refusal.details.and_then(|json| serde_json::from_str::<Value>(&json).ok()).map(|mut details| {
        for cause in details.get_mut("causes").and_then(Value::as_array_mut).into_iter().flatten() {
            if let (Some("patch"), Some(message)) = (cause["field"].as_str(), cause["message"].as_str()) {
                cause["message"] = without_object(message, "").into();
            }
        }
        text(&details.to_string(), secrets)
    });
    ApiError {
        code: refusal.code,
        reason: text(&refusal.reason, secrets),
        message: text(&without_object(&refusal.message, "patch: "), secrets),
        details,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_object_of_an_undecodable_patch_is_left_out() {
        let cause = r#"Invalid value: "{\"data\":{\"k\":\"c2VjcmV0\"}}": strict decoding error: unknown field "x""#;
        let body = serde_json::json!({
            "message": format!(r#" "" is invalid: patch: {cause}"#),
            "details": {"causes": [{"field": "patch", "message": cause}]},
        });
        let refusal = status(ApiError::parse(422, body.to_string().as_bytes()), &[]);
        assert!(refusal.message.ends_with(r#"is invalid: patch: strict decoding error: unknown field "x""#));
        assert!(!refusal.details.unwrap().contains("c2VjcmV0"));
    }

    #[test]
    fn a_token_is_redacted_however_often_and_however_it_is_spelt() {
        let body = br#"{"message":"no abc\/def\u003dghi","details":{"sent":["Bearer abc\/def\u003dghi"]}}"#;
        let refusal = status(ApiError::parse(401, body), &["abc/def=ghi"]);
        assert_eq!(refusal.message, "no [redacted]");
        assert_eq!(refusal.details.unwrap(), r#"{"sent":["Bearer [redacted]"]}"#);
        assert_eq!(
            text(r#"Bearer abc\/def, and \"Bearer abc.def\""#, &[]),
            r#"Bearer [redacted], and \"Bearer [redacted]\""#
        );
    }
}
