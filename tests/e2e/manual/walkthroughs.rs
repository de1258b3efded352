//! Follows the README, the tutorial and each recipe, on the shop in `examples/shop`.

use std::collections::BTreeSet;

use serde_json::json;

use super::page::Page;
use super::terminal::Terminal;
use crate::harness::prometheus::{Prometheus, scrape};
use crate::verdicts::prometheus::when_it_answers;

const RECIPES: &str = "docs/recipes.md";
const SET_UP: &str = "setting-up";
const ERROR_RATIO: &str = "an-error-ratio-in-prometheus";

fn sections_with_commands(page: &Page) -> Vec<&str> {
    let mut sections: Vec<_> = page
        .blocks_of("console")
        .map(|block| &*block.section)
        .collect();
    sections.dedup();
    sections
}

#[test]
fn the_tutorial_goes_as_written_and_so_does_the_readme() {
    let tutorial = Page::read("docs/tutorial.md");
    let sections = sections_with_commands(&tutorial);
    let terminal = Terminal::open();
    terminal.follow(&tutorial, sections[0]);
    terminal.follow(&Page::read("README.md"), "");
    for section in &sections[1..] {
        terminal.follow(&tutorial, section);
    }
}

fn follow_recipe(section: &str) {
    let page = Page::read(RECIPES);
    let terminal = Terminal::open();
    terminal.follow(&page, SET_UP);
    terminal.follow(&page, section);
}

/// Makes a test of each section, named after its anchor.
macro_rules! recipes {
    ($($name:ident),*) => {
        const PLAIN_RECIPES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                follow_recipe(&stringify!($name).replace('_', "-"));
            }
        )*
    };
}

recipes!(
    a_slow_or_unreachable_database,
    isolating_a_leader,
    losing_a_zone,
    errors_behind_a_connection_pool,
    a_slow_or_full_disk,
    clock_skew,
    a_ci_gate_with_a_load_test,
    office_hours
);

/// This recipe needs a Prometheus that scrapes the shop, which the reader is expected to have.
#[test]
fn an_error_ratio_in_prometheus() {
    let page = Page::read(RECIPES);
    let terminal = Terminal::open();
    terminal.follow(&page, SET_UP);

    let namespace = &terminal.namespace;
    let [monitor] = namespace.pods([("prometheus", 2)]);
    let service = json!({"selector": {"name": "prometheus"}, "ports": [{"port": 9090}]});
    namespace.create("Service", "prometheus", service);
    let template = "-ojsonpath={.items[*].status.podIP}";
    let addresses = namespace
        .kubectl(&["get", "pods", "-lapp=web", template], "")
        .unwrap();
    let targets: Vec<_> = addresses
        .split(' ')
        .map(|ip| format!("{ip}:8080"))
        .collect();
    let mut config = scrape("");
    config["scrape_configs"][0]["static_configs"][0]["targets"] = json!(targets);
    let _server = Prometheus::start(&monitor, &config, &json!({}));
    when_it_answers(&monitor, "sum(rate(shop_requests_total[1m])) > 0", "value");

    terminal.follow(&page, ERROR_RATIO);
}

#[test]
fn every_section_with_commands_is_followed() {
    let plain = PLAIN_RECIPES.iter().map(|name| name.replace('_', "-"));
    let followed: BTreeSet<String> = plain.chain([SET_UP.into(), ERROR_RATIO.into()]).collect();
    let page = Page::read(RECIPES);
    let written = sections_with_commands(&page).into_iter().map(str::to_owned);
    assert_eq!(written.collect::<BTreeSet<_>>(), followed);
    assert_eq!(sections_with_commands(&Page::read("README.md")), [""]);
}
