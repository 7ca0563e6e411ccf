//! Short recipes for texts that no script could hold.

use serde_json::Value;

/// A string is itself, with `round` for `{i}`. `{"join": [..]}` is its recipes in a row, and `{"repeat": [text, n]}` is
/// the text so many times, with a count for `{n}`. Anything else is its JSON.
pub fn spell(recipe: &Value, round: u64) -> String {
    if let Some(parts) = recipe["join"].as_array() {
        return parts.iter().map(|part| spell(part, round)).collect();
    }
    if let Some(times) = recipe["repeat"][1].as_u64() {
        let text = spell(&recipe["repeat"][0], round);
        return match text.split_once("{n}") {
            Some((before, after)) => (0..times).map(|count| format!("{before}{count}{after}")).collect(),
            None => text.repeat(times as usize),
        };
    }
    recipe.as_str().map_or_else(|| recipe.to_string(), str::to_owned).replace("{i}", &round.to_string())
}
