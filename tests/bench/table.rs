//! Prints the results as rows of a Markdown table.

pub fn print_row(measure: &str, found: &str, target: &str) {
    println!("| {measure} | {found} | {target} |");
}
