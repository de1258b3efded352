//! Summarizes measurements.

/// Returns the value below which this share of the values lies.
///
/// # Panics
///
/// Panics if there are no values.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    assert!(!values.is_empty(), "there is nothing to measure");
    values.sort_by(f64::total_cmp);
    #[allow(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is an index"
    )]
    values[((values.len() - 1) as f64 * share).round() as usize]
}
