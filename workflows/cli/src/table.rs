//! Tables for people.

use crate::terminal;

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
