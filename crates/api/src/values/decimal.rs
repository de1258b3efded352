//! Exact arithmetic on decimal numbers in text, where a float would round.

/// Splits digits with at most one decimal point into the whole part and the fraction.
fn decimal(text: &str) -> Option<(&str, &str)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    (digits.clone().count() > 0 && digits.clone().all(|byte| byte.is_ascii_digit()))
        .then_some((whole, fraction))
}

/// Multiplies a decimal number by `unit`, and rounds down.
pub fn scaled(text: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = decimal(text)?;
    let whole = if whole.is_empty() {
        0
    } else {
        whole.parse::<u64>().ok()?
    };
    let fraction = fraction
        .bytes()
        .rev()
        .fold(0, |sum, digit| (sum + u64::from(digit - b'0') * unit) / 10);
    whole.checked_mul(unit)?.checked_add(fraction)
}

/// Splits text into its leading digits and decimal points, and the rest.
pub fn split_number(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    )
}
