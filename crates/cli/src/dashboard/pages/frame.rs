//! What surrounds every page: the head, the navigation and the place for banners.

use maud::{DOCTYPE, Markup, html};

use super::{Page, banners};
use crate::dashboard::state::{Right, State};

/// `url` is the page's own, relative to `base`.
pub fn document(base: &str, url: &str, top: &Markup, page: &Page) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                base href=(base);
                title { (page.title) " · Faultline" }
                link rel="icon" href="assets/icon.svg";
                link rel="stylesheet" href="assets/style.css";
                script src="assets/theme.js" {}
                @for name in ["live", "actions", "editor"] {
                    script type="module" src={ "assets/" (name) ".js" } {}
                }
            }
            body data-events={ "events/" (url) } {
                button.skip id="skip" type="button" { "Skip to the content" }
                div.top {
                    (top)
                    div.banner.stale id="offline" role="alert" hidden {
                        strong { "Not live" }
                        span { "The dashboard does not answer, so what follows is old. Is faultline dashboard still running?" }
                    }
                    noscript { div.banner.stale { strong { "Not live" } span { "This page needs JavaScript." } } }
                }
                (main(page))
                div.toast id="toast" role="alert" hidden {
                    span id="toast-text" {}
                    button id="toast-close" type="button" { "Close" }
                }
            }
        }
    }
}

pub fn main(page: &Page) -> Markup {
    html! { main id="main" tabindex="-1" data-title=(page.title) { (page.body) } }
}

/// Renders the navigation and the banners. `path` is the page's own.
pub fn top(state: &State, path: &str) -> Markup {
    let namespace = &state.faultline_namespace;
    let links = [
        ("", "Now", true),
        ("history", "History", true),
        ("schedules", "Schedules", true),
        ("new", "New", true),
        (
            "health",
            "Health",
            state.may(&Right::on_core("list", "pods", namespace, "")),
        ),
    ];
    let halt = banners::halt_reason(state);
    let staleness = banners::staleness(state);
    let may_halt = state.may(&state.right_to_halt());
    html! {
        div id="top" data-halted[halt.is_some()] data-stale[staleness.is_some()] {
            header {
                a.brand id="brand" href="." { img src="assets/icon.svg" alt="" width="26" height="26"; "Faultline" }
                nav id="nav" aria-label="Pages" {
                    @for (target, name, _) in links.into_iter().filter(|(.., is_offered)| *is_offered) {
                        a id={ "nav-" (name) } href={ "./" (target) } aria-current=[(target == path).then_some("page")] { (name) }
                    }
                }
                p.context {
                    span.live { "Live" }
                    span { (state.server) }
                    span { (state.scope.as_deref().unwrap_or("all namespaces")) }
                    @if state.is_read_only { span { "read-only" } }
                }
                button.quiet id="theme" type="button" aria-label="Switch between light and dark" title="Light or dark" { "◐" }
                @if may_halt && halt.is_none() { a.button.danger id="halt" href="halt" { "Emergency stop" } }
            }
            @if let Some(reason) = &halt { (banners::halt(state, reason, staleness.is_some())) }
            @if let Some(why) = &staleness { div.banner.stale id="stale" role="alert" { strong { "Not live" } span { (why) } } }
            (banners::blind_spots(state))
        }
    }
}
