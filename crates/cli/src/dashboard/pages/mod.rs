//! The pages, as HTML. maud escapes every value.
//!
//! The script patches a page in place, and matches elements by their `id`. So a row that can move,
//! and each control in it, has an `id` that names its object.

mod banners;
pub mod blast_radius;
mod buttons;
mod confirm;
mod frame;
mod health;
mod history;
mod now;
mod pager;
pub mod parts;
mod records;
mod run;
mod schedules;
#[cfg(test)]
mod tests;

use maud::{Markup, html};

pub use self::confirm::confirm;
pub use self::frame::{document, main, top};
pub use self::health::health;
pub use self::run::report;
use super::state::State;
use super::view::{LiveView, Query};

pub struct Page {
    pub title: String,
    pub body: Markup,
    /// Whether the page changes as time passes, even if nothing in the cluster does.
    pub moves_with_time: bool,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            body,
            moves_with_time: false,
        }
    }
}

pub fn live(state: &State, view: &LiveView, query: &Query) -> Page {
    match view {
        // An empty page would read as "nothing is in force".
        _ if state.cache.borrow().is_loading() => {
            Page::new("Loading", parts::empty("Loading…", &html! {}))
        }
        LiveView::Now => now::page(state),
        LiveView::Run(key) => run::page(state, key, query),
        LiveView::History => history::page(state, query),
        LiveView::Schedules => schedules::page(state),
    }
}

pub fn not_found() -> Page {
    let advice = html! { a href="." { "See what is in force" } };
    Page::new(
        "No such page",
        parts::empty("There is no such page", &advice),
    )
}
