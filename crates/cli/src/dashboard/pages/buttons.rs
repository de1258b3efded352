//! The buttons that act on an object, as far as its state and the user's rights allow.

use faultline_api::object::{abort_request, is_annotated};
use faultline_api::{PAUSE, PAUSED_BY_SCHEDULE, schedule, status_check};
use maud::{Markup, html};

use crate::dashboard::state::{Entry, Right, State};

/// `row` makes the IDs unique, since a page may show an object more than once.
pub fn of(state: &State, entry: &Entry, row: &str) -> Markup {
    let key = &entry.key;
    let stored = &entry.object.stored;
    let may = |verb, kind| state.may(&Right::on_kind(verb, kind, &key.namespace));
    let is_paused = is_annotated(stored, PAUSE, "true");
    let is_aborted = abort_request(stored).is_some();
    // Pause and Resume share an ID, so that the focus stays when one turns into the other.
    let toggle = |verb: &str, label: &str| {
        html! {
            button id={ "toggle-" (row) } type="button" data-post={ (verb) "/" (key) } data-uid=(entry.uid())
                aria-label={ (label) " " (key.name) } { (label) }
        }
    };
    let ask = |verb: &str, label: &str| {
        html! {
            a.button id={ (verb) "-" (row) } href={ (verb) "/" (key) } aria-label={ (label) " " (key.name) } { (label) "…" }
        }
    };
    html! {
        @if key.kind == schedule::KIND {
            @let run_kind = entry.run_kind();
            @if !is_aborted && run_kind.is_some_and(|kind| may("create", kind)) { (ask("trigger", "Trigger")) }
            @if may("patch", key.kind) {
                @if is_paused || is_aborted || entry.object.spec()["suspend"] == true {
                    (toggle("resume", "Resume"))
                } @else {
                    (toggle("suspend", "Suspend"))
                }
            }
        } @else if entry.ended_at().is_none() && !is_aborted && may("patch", key.kind) {
            @if is_paused {
                (toggle("resume", "Resume"))
            } @else if key.kind != status_check::KIND && !is_annotated(stored, PAUSED_BY_SCHEDULE, "true") {
                (toggle("pause", "Pause"))
            }
            (ask("abort", "Abort"))
        }
    }
}
