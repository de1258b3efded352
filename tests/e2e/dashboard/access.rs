//! Who may see and change what through the dashboard.

use serde_json::json;

use super::{field, inspect};
use crate::harness::{Browser, Dashboard, Namespace, Object, assert_delays, merged, named, run};
use crate::network::delay;
use crate::tenancy::team::{grant, grant_experimenter};

/// Sends a POST with curl, and returns the status code and the body.
fn post(url: &str, headers: &[&str], body: &serde_json::Value) -> String {
    let mut arguments = vec![
        "-sS",
        "--noproxy",
        "*",
        "-w",
        " %{http_code}",
        "--data-binary",
        "@-",
        url,
    ];
    arguments.extend(headers.iter().flat_map(|header| ["-H", header]));
    run("curl", &arguments, &body.to_string()).unwrap()
}

fn origin_of(dashboard: &Dashboard) -> &str {
    dashboard
        .url
        .trim_end_matches('/')
        .rsplit_once('/')
        .unwrap()
        .0
}

#[test]
fn a_request_with_no_token_or_a_foreign_origin_changes_nothing() {
    let namespace = Namespace::new();
    let dashboard = Dashboard::start(&["-n", &namespace.name]);
    let read_only = Dashboard::start(&["-n", &namespace.name, "--read-only"]);
    let spec = merged(named(&["none"]), delay(50, json!({})));
    let body = json!({"yaml": namespace.manifest("NetworkChaos", "slow", spec)});
    let create = dashboard.at("create");
    let own = format!("Origin: {}", origin_of(&dashboard));
    for (url, headers) in [
        (&format!("{}/create", origin_of(&dashboard)), &[&*own][..]),
        (
            &create.replace(origin_of(&dashboard), origin_of(&read_only)),
            &[&format!("Origin: {}", origin_of(&read_only))],
        ),
        (&create, &[]),
        (&create, &["Origin: http://other.test"]),
        (&create, &["Host: other.test", "Origin: http://other.test"]),
    ] {
        let answer = post(url, headers, &body);
        assert!(answer.ends_with(" 403"), "{headers:?}: {answer}");
    }
    let answer = post(
        &read_only.at("create"),
        &[&format!("Origin: {}", origin_of(&read_only))],
        &body,
    );
    assert!(answer.contains("--read-only"), "{answer}");
    assert!(namespace.list("NetworkChaos").is_empty());

    // The same request works from the dashboard's own page, so the guard is what refused it.
    assert!(post(&create, &[&own], &body).ends_with(" 200"));
    let abort = dashboard.at(&format!("abort/{}/networkchaos/slow", namespace.name));
    assert!(post(&abort, &[&own], &json!({"uid": "another"})).contains("deleted or replaced"));
    let stored = namespace.object("NetworkChaos", "slow").get().unwrap();
    assert_eq!(
        stored["metadata"]["annotations"],
        json!({"faultline/author": "admin"})
    );
    let head = run("curl", &["-sSi", "--noproxy", "*", &dashboard.url], "").unwrap();
    assert!(
        head.contains("content-security-policy: default-src 'none'; script-src 'self';"),
        "{head}"
    );
}

#[test]
fn a_viewer_sees_one_namespace_and_is_offered_no_change() {
    let namespace = Namespace::exclusive();
    let _lift = super::LiftOnDrop;
    let other = namespace.sibling();
    namespace.pods([("web", 1)]);
    let ours = namespace.inject("ours", &["web"], delay(50, json!({})));
    other.create(
        "NetworkChaos",
        "theirs",
        merged(named(&["none"]), delay(50, json!({}))),
    );
    grant(
        &namespace,
        &namespace,
        "--clusterrole=faultline-viewer",
        ("list", "networkchaos"),
    );
    let user = ["--as=ada", "--as-group", &namespace.name];
    other
        .faultline(&format!("dashboard --no-open {}", user.join(" ")), "")
        .says(2, &["you may not list experiments in namespace"]);
    let dashboard = Dashboard::start(&[&user[..], &["-n", &namespace.name]].concat());
    let browser = Browser::start();
    for (page, text) in [
        ("new", "It cannot be run from here"),
        (
            &format!("run/{}/networkchaos/theirs", other.name),
            "There is no NetworkChaos theirs",
        ),
        (
            &format!("run/{}/networkchaos/ours", namespace.name),
            "Delays packets by 50ms",
        ),
        ("", "1 fault in force"),
    ] {
        browser.open(&dashboard.at(page));
        browser.sees("main", text);
        assert!(
            !browser.has("[data-post], [href^=abort], #halt, #review, #nav-Health"),
            "{page}"
        );
    }
    let uid = json!({"uid": ours.get().unwrap()["metadata"]["uid"]});
    let pause = dashboard.at(&format!("pause/{}/networkchaos/ours", namespace.name));
    let answer = post(
        &pause,
        &[&format!("Origin: {}", origin_of(&dashboard))],
        &uid,
    );
    assert!(answer.contains("cannot patch"), "{answer}");

    // A fault from a namespace that the viewer cannot see is known from its victim's Events.
    let selector = json!({"mode": "all", "selector": {"namespaces": [namespace.name]}});
    other.create("NetworkChaos", "across", delay(10, selector));
    browser.sees("#foreign", &format!("NetworkChaos {}/across", other.name));
    browser.sees("h1", "2 faults in force");
    inspect(&browser, "foreign");

    // The viewer may not read the stop's ConfigMap, and learns of it from the experiment.
    Object::new("faultline", "ConfigMap", "faultline-halt")
        .create(json!({"data": {"reason": "a drill"}}));
    browser.sees("#halted", "“a drill”");
    assert!(!browser.has("#lift"));
    inspect(&browser, "viewer");
}

#[test]
fn the_experimenters_role_is_enough_to_run_from_the_form() {
    let namespace = Namespace::exclusive();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    grant_experimenter(&namespace, &namespace);
    let dashboard = Dashboard::start(&[
        "--as=ada",
        "--as-group",
        &namespace.name,
        "-n",
        &namespace.name,
    ]);
    let browser = Browser::start();
    browser.open(&dashboard.at("halt"));
    browser.sees("h1", "You may not do this");
    browser.click("#nav-New");
    browser.sees("#fields", "are not offered: you may not list them");
    browser.fill(&field("/spec/selector/labelSelectors"), "name=web");
    browser.click("#review");
    browser.sees("#blast-radius", "cannot be worked out");
    browser.click("#confirm");
    browser.sees("h1", "Running");
    browser.sees(".lead", "started by ada");
    assert_delays(&web.ping(&db.address()), 100, 0);
}
