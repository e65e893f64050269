//! Tables for people.

use sandstep_policy::quote;
use serde::Serialize;

use crate::terminal;

/// How many names a message lists.
pub const MAX_LISTED_NAMES: usize = 12;

/// A variant as JSON spells it.
pub fn wire_name(variant: impl Serialize) -> String {
    serde_json::to_string(&variant).unwrap_or_default().replace('"', "")
}

/// Names for a message, so that the reader can spot the one that was meant.
pub fn names<'a>(all: impl IntoIterator<Item = &'a String>) -> String {
    let mut all = all.into_iter();
    let shown = all.by_ref().take(MAX_LISTED_NAMES).map(|name| quote(name).to_string());
    let shown = shown.collect::<Vec<_>>().join(", ");
    match all.next() {
        Some(_) => format!("{shown} and more"),
        None if shown.is_empty() => "none".to_owned(),
        None => shown,
    }
}

/// Every cell is made harmless here: commands and labels come from other callers.
pub fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| terminal::one_line(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().map(|row| line(row, widths)).collect()
}

/// One row of a table that is printed as it comes. A long cell pushes the rest to the right.
pub fn row<const N: usize>(cells: [String; N], widths: [usize; N]) -> String {
    line(&cells.map(|cell| terminal::one_line(&cell)), widths)
}

fn line<const N: usize>(cells: &[String; N], widths: [usize; N]) -> String {
    let padding = |cell: &str, width: usize| " ".repeat(width.saturating_sub(cell.chars().count()));
    let cells = cells.iter().zip(widths).map(|(cell, width)| cell.clone() + &padding(cell, width));
    cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
}
