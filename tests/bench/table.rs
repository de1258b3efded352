//! Prints the results as rows of a Markdown table.

pub fn print_header() {
    println!("| Measure | Found | Peer | Target |\n|---|---|---|---|");
}

pub fn print_row(measure: &str, found: &str, target: &str) {
    print_comparison(measure, found, "", target);
}

/// `peer` is what something else achieved in the same run.
pub fn print_comparison(measure: &str, found: &str, peer: &str, target: &str) {
    println!("| {measure} | {found} | {peer} | {target} |");
}
