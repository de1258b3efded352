//! Exact arithmetic on decimal numbers in text, where a float would round.

/// Digits with at most one point, as (whole, fraction).
fn decimal(text: &str) -> Option<(&str, &str)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    (digits.clone().count() > 0 && digits.clone().all(|byte| byte.is_ascii_digit()))
        .then_some((whole, fraction))
}

/// A decimal number times `unit`, rounded down.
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

/// Splits after the digits and points at the start.
pub fn split_number(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    )
}
