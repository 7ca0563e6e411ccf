//! Text as people's editors and shells save it.

/// UTF-8, or UTF-16 with a byte-order mark, as PowerShell writes it.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}
