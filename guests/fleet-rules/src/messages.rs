//! Wording that conditions and Events share.

use std::fmt::Display;

/// In the message of a True condition, what follows this is shown by `wasmfleet status`.
pub const WARNING: &str = "Warning: ";
const MAX_NAMED: usize = 5;

/// Lists the first few items, and says how many more there are.
pub fn some<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MAX_NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

pub fn with_warnings(message: &str, warnings: &[String]) -> String {
    if warnings.is_empty() {
        return message.into();
    }
    let opening = if message.contains(WARNING) { "" } else { WARNING };
    format!("{message}. {opening}{}", warnings.join(". "))
}

pub fn without_warnings(message: &str) -> &str {
    message.split_once(WARNING).map_or(message, |(plain, _)| plain.trim_end_matches(". "))
}

pub fn warning_in(message: &str) -> Option<&str> {
    message.split_once(WARNING).map(|(_, warning)| warning)
}
