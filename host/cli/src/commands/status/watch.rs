//! `status --watch`.

use std::time::Duration;

use anyhow::Result;
use console::Term;
use fleet_rules::json;
use serde_json::Value;

use super::view::Viewer;
use crate::output::{self, Format, printable};

const PERIOD: Duration = Duration::from_millis(500);

/// A terminal's screen is drawn again. Anywhere else, each change is appended.
pub async fn follow(mut viewer: Viewer, format: Option<Format>) -> Result<()> {
    let terminal = Some(Term::stdout()).filter(|it| it.is_term() && format.is_none() && !console::is_dumb());
    let mut shown = None;
    while !output::is_closed() {
        let view = viewer.again().await;
        let text = match format {
            None => printable(&view.text(terminal.is_some())),
            Some(_) => format!("{} {:?}", without_heartbeats(view.data()?), view.warnings()),
        };
        if shown.as_ref() != Some(&text) {
            match (&terminal, format) {
                (Some(terminal), _) => {
                    terminal.clear_screen()?;
                    output::write(&fitted(&text, terminal.size()))?;
                }
                (None, Some(format)) => {
                    for message in view.warnings() {
                        eprintln!("warning: {}", printable(&message));
                    }
                    if let Format::Yaml = format {
                        output::print("---")?;
                    }
                    format.print(&view.data()?)?;
                }
                (None, None) => {
                    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
                    output::print(&format!("--- {time}\n{}", view.text(true)))?;
                }
            }
            shown = Some(text);
        }
        tokio::time::sleep(PERIOD).await;
    }
    Ok(())
}

fn without_heartbeats(mut data: Value) -> Value {
    json::remove(&mut data, "", &["heartbeat"]);
    for member in data.get_mut("members").and_then(Value::as_array_mut).into_iter().flatten() {
        json::remove(member, "", &["heartbeat"]);
    }
    data
}

/// A screen that scrolls cannot be drawn again. The first line says if the connection is lost, and the placements come
/// last, so what does not fit is cut from between them.
fn fitted(text: &str, (rows, columns): (u16, u16)) -> String {
    let height = |line: &str| console::measure_text_width(line).div_ceil(columns.max(1).into()).max(1);
    let mut lines: Vec<_> = text.lines().collect();
    let mut excess = (lines.iter().map(|line| height(line)).sum::<usize>() + 1).saturating_sub(rows.into());
    if excess > 0 {
        excess += 1;
        while excess > 0 && lines.len() > 2 {
            excess = excess.saturating_sub(height(lines.remove(1)));
        }
        lines.insert(1, "…");
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_screen_keeps_its_first_and_last_lines_and_counts_those_that_wrap() {
        let text = "first\nb\nc\nd\na line that wraps";
        assert_eq!(super::fitted(text, (7, 10)), format!("{text}\n"));
        assert_eq!(super::fitted(text, (6, 10)), "first\n…\nd\na line that wraps\n");
    }
}
