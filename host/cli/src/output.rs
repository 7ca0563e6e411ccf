//! What commands print.

use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;
use wasmfleet_engine::one_line;
pub use wasmfleet_engine::printable;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, value: &impl Serialize) -> Result<()> {
        write(&match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

/// Prints text that may hold a guest's words.
pub fn print(text: &str) -> Result<()> {
    write(&(printable(text) + "\n"))
}

/// As [`print`], with the lines of a diff coloured.
pub fn print_diff(text: &str, choice: clap::ColorChoice) -> Result<()> {
    let is_coloured = match choice {
        clap::ColorChoice::Auto => AutoStream::choice(&std::io::stdout()) != ColorChoice::Never,
        choice => choice == clap::ColorChoice::Always,
    };
    if !is_coloured {
        return print(text);
    }
    let paint = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => AnsiColor::Green.on_default(),
            Some('-') => AnsiColor::Red.on_default(),
            Some('@') => AnsiColor::Cyan.on_default(),
            Some(' ') | None => Style::new(),
            Some(_) => Style::new().bold(),
        };
        format!("{style}{line}{style:#}\n")
    };
    write(&printable(text).lines().map(paint).collect::<String>())
}

/// A reader that has had enough, such as `head`, is no error.
pub fn write(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => IS_CLOSED.store(true, Ordering::Relaxed),
        written => written?,
    }
    Ok(())
}

/// Whether the reader has gone, so that a command which only prints can end.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// In kubectl's style. A cell stays on its line, whatever it holds.
pub fn table<R: IntoIterator<Item = String>>(
    header: impl IntoIterator<Item: Into<String>>,
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|name| one_line(&name.into())));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_with_wide_characters_and_no_cell_starts_a_line() {
        let table = super::table(["NAME", "READY"], [["日本語".into(), "a\nb".into()], ["x".into(), String::new()]]);
        assert_eq!(table, "NAME     READY\n日本語   a\\nb\nx");
    }
}
