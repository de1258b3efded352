//! Health: what `faultline doctor` finds.

use maud::{Markup, html};

use super::{Page, parts};
use crate::dashboard::app::App;
use crate::doctor::{self, Finding, Level};
use crate::shared::clock;
use crate::shared::output::enum_name;

pub async fn health(app: &App) -> Page {
    let findings = doctor::examine(&app.cluster, &app.installation).await;
    let has = |level| {
        findings
            .iter()
            .flatten()
            .any(|finding| finding.level == level)
    };
    let headline = match findings {
        Err(_) => "Faultline could not be checked",
        Ok(_) if has(Level::Problem) => "Faultline has a problem",
        Ok(_) if has(Level::Warning) => "Faultline works, with warnings",
        Ok(_) => "Faultline is healthy",
    };
    let body = html! {
        div.heading {
            div {
                h1 { (headline) }
                p.lead {
                    "As checked at " (parts::time(clock::now())) ". "
                    code { "faultline doctor --probe" } " also proves the faults with real packets."
                }
            }
            div.buttons { a.button href="health" { "Check again" } }
        }
        @match &findings {
            Ok(findings) => (table(findings)),
            Err(error) => (parts::problem(&format!("{error:#}"))),
        }
    };
    Page::new("Health", body)
}

fn table(findings: &[Finding]) -> Markup {
    html! {
        section.card {
            table.list {
                thead { tr { th { "Result" } th { "Subject" } th { "Found" } } }
                tbody {
                    @for Finding { level, subject, detail, fix } in findings {
                        tr {
                            td { (parts::badge(&enum_name(level))) }
                            td { strong { (subject) } }
                            td.wide { (detail) @if !fix.is_empty() { br; strong { "Fix: " } (fix) } }
                        }
                    }
                }
            }
        }
    }
}
