//! Prints the results as Markdown tables.

use crate::measure::Samples;

/// Starts a table whose first column is text, and whose others are figures.
pub fn start(columns: &[&str]) {
    println!("\n| {} |", columns.join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

/// Starts a table for [`compare`].
pub fn start_comparison() {
    start(&["Work", "Baseline", "Docker backend", "Native", "Native, p95"]);
}

/// Prints the median times, and how many times faster than the baseline each backend is.
pub fn compare(work: &str, baseline: &Samples, docker: &Samples, native: &Samples) {
    print_row(work, baseline, &with_ratio(baseline, docker), native);
}

/// [`compare`], for work that only the native backend can do.
pub fn compare_native(work: &str, baseline: &Samples, native: &Samples) {
    print_row(work, baseline, "", native);
}

fn print_row(work: &str, baseline: &Samples, docker: &str, native: &Samples) {
    println!(
        "| {work} | {} | {docker} | {} | {} |",
        milliseconds(baseline.median()),
        with_ratio(baseline, native),
        milliseconds(native.percentile(95))
    );
}

fn with_ratio(baseline: &Samples, ours: &Samples) -> String {
    format!("{} ({:.1}×)", milliseconds(ours.median()), baseline.median() / ours.median())
}

pub fn milliseconds(time: f64) -> String {
    if time < 100.0 { format!("{time:.1} ms") } else { format!("{time:.0} ms") }
}
