//! Makes a guest's text safe to print.

const MAX_MESSAGE_BYTES: usize = 2048;

/// As much of a guest's text as goes into a log line, a condition or an Event.
pub(crate) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

/// Whether it can steer a terminal, end a line, or reorder the text around it.
fn needs_escaping(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn is_plain(text: &str) -> bool {
    !text.contains(needs_escaping)
}

/// With an escape in place of each character that could steer a terminal or end the line.
pub fn one_line(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut line, c| {
        if needs_escaping(c) {
            line.extend(c.escape_default())
        } else {
            line.push(c)
        }
        line
    })
}

/// As [`one_line`], but the lines stay, and a tab becomes spaces, as it indents a stack trace.
pub fn printable(text: &str) -> String {
    text.replace('\t', "    ").split('\n').map(one_line).collect::<Vec<_>>().join("\n")
}

/// For a message that other programs will print.
pub(crate) fn message(text: &str) -> String {
    shorten(&printable(shorten(text))).into()
}
