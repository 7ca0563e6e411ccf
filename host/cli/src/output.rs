//! What commands print.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;
pub use wasmfleet_engine::printable;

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
pub fn print_coloured(text: &str) -> Result<()> {
    let paint = |line: &str| match line.chars().next() {
        Some('+') => format!("\x1b[32m{line}\x1b[0m\n"),
        Some('-') => format!("\x1b[31m{line}\x1b[0m\n"),
        Some('@') => format!("\x1b[36m{line}\x1b[0m\n"),
        Some(' ') | None => format!("{line}\n"),
        Some(_) => format!("\x1b[1m{line}\x1b[0m\n"),
    };
    write(&printable(text).lines().map(paint).collect::<String>())
}

/// A reader that has had enough, such as `head`, is no error.
pub fn write(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Every row has as many cells as the header.
pub fn table<R: IntoIterator<Item = String>>(
    header: impl IntoIterator<Item: Into<String>>,
    rows: impl IntoIterator<Item = R>,
) -> String {
    let header: Vec<_> = header.into_iter().map(Into::into).collect();
    let rows: Vec<Vec<_>> = std::iter::once(header).chain(rows.into_iter().map(Vec::from_iter)).collect();
    let widths: Vec<_> = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}   "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
