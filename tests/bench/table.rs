//! Prints the results as rows of a Markdown table.

pub fn row(measure: &str, found: &str, target: &str) {
    println!("| {measure} | {found} | {target} |");
}
