//! Wording that messages share.

/// Joins the first few items, and says how many more there are.
pub fn abbreviate(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(5)
        .map(|item| item.as_ref().chars().take(320).collect())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
