//! Splits a long table into pages, each with a URL.

use maud::{Markup, html};

use crate::dashboard::view::Query;

const ROWS: usize = 100;

/// Returns the rows of the page that `query` asks for, and the links to its neighbours.
pub fn split<'a, T>(rows: &'a [T], path: &str, query: &Query) -> (&'a [T], Markup) {
    let pages = rows.len().div_ceil(ROWS).max(1);
    let page = query
        .get("page")
        .and_then(|page| page.parse().ok())
        .unwrap_or(1)
        .clamp(1, pages);
    let start = (page - 1) * ROWS;
    let end = rows.len().min(start + ROWS);
    let url = |page: usize| query.with("page", &page.to_string()).url(path);
    let links = html! {
        @if pages > 1 {
            nav.pager id="pager" aria-label="More rows" {
                span { (start + 1) " to " (end) " of " (rows.len()) }
                @if page > 1 { a.button id="previous" href=(url(page - 1)) { "Previous" } }
                @if page < pages { a.button id="next" href=(url(page + 1)) { "Next" } }
            }
        }
    };
    (&rows[start..end], links)
}
