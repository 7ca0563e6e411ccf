//! Keeps credentials out of a server's words. Some servers and gateways repeat a request's headers when they refuse it.

use serde_json::Value;

use crate::ApiError;

/// A shorter token guards nothing, and would be found in ordinary words.
const SHORTEST_SECRET: usize = 8;
const MARK: &str = "[redacted]";

/// `token` is None for a kubeconfig file, whose token is the client's own affair and may rotate.
pub(super) fn text(text: &str, token: Option<&str>) -> String {
    let token = token.filter(|token| token.len() >= SHORTEST_SECRET);
    let text = token.map_or_else(|| text.to_owned(), |token| text.replace(token, MARK));
    // A backslash too, since JSON may escape a part of the token.
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || r"-._~+/=\".contains(c);
    let mut pieces = text.split("Bearer ");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |kept, piece| {
        let rest = piece.strip_prefix(MARK).unwrap_or_else(|| piece.trim_start_matches(is_in_token));
        // One that ends the token belongs to the quote after it.
        let escape = if piece[..piece.len() - rest.len()].ends_with('\\') { "\\" } else { "" };
        kept + "Bearer " + MARK + escape + rest
    })
}

/// After parsing, so that no way of escaping the token in JSON hides it.
pub(super) fn status(refusal: ApiError, token: Option<&str>) -> ApiError {
    let plain = |json: String| serde_json::from_str::<Value>(&json).ok().map(|details| details.to_string());
    ApiError {
        code: refusal.code,
        reason: text(&refusal.reason, token),
        message: text(&refusal.message, token),
        details: refusal.details.and_then(plain).map(|details| text(&details, token)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_redacted_however_often_and_however_it_is_spelt() {
        let body = br#"{"message":"no abc\/def\u003dghi","details":{"sent":["Bearer abc\/def\u003dghi"]}}"#;
        let refusal = status(ApiError::parse(401, body), Some("abc/def=ghi"));
        assert_eq!(refusal.message, "no [redacted]");
        assert_eq!(refusal.details.unwrap(), r#"{"sent":["Bearer [redacted]"]}"#);
        assert_eq!(
            text(r#"Bearer abc\/def, and \"Bearer abc.def\""#, None),
            r#"Bearer [redacted], and \"Bearer [redacted]\""#
        );
    }
}
