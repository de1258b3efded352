//! What a team does in the dashboard on a game day.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{LiftOnDrop, field, inspect};
use crate::harness::{
    Browser, Dashboard, Namespace, Object, Pod, assert_delays, check, eventually, merged, named,
    pod_spec,
};
use crate::network::delay;

fn deploy_web(namespace: &Namespace) -> Pod {
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    namespace.create(
        "Deployment",
        "web",
        json!({"selector": {"matchLabels": labels}, "template": template}),
    );
    let pods = eventually("its pod", || {
        check(namespace.list("Pod"), |pods| !pods.is_empty())
    });
    Pod::when_ready(namespace.object("Pod", pods[0]["metadata"]["name"].as_str().unwrap()))
}

fn write_delay(browser: &Browser, namespace: &Namespace) {
    browser.click("#nav-New");
    browser.fill(&field("/metadata/name"), "slow");
    browser.choose(
        &field("aim/spec/selector"),
        &format!("{}/deployment/web", namespace.name),
    );
    browser.fill(&field("/spec/delay/latency"), "80");
    browser.sees(
        &field("notes/spec/delay/latency"),
        "must be a number with a unit",
    );
    assert!(browser.has("#review:disabled"));
    inspect(browser, "new-error");
    browser.fill(&field("/spec/delay/latency"), "80ms");
    browser.sees("#yaml", "latency: 80ms");

    // The form follows the YAML, and both survive a visit to another page.
    let yaml = browser.evaluate("document.querySelector('#yaml').value");
    browser.click("#yaml");
    browser.evaluate("document.activeElement.select()");
    browser.call(
        "Input.insertText",
        &json!({"text": yaml.as_str().unwrap().replace("duration: 1m", "duration: 9m")}),
    );
    browser.sees(&field("/spec/duration"), "9m");
    browser.click("#nav-History");
    browser.sees("main", "No run has finished");
    inspect(browser, "history-empty");
    browser.evaluate("history.back()");
    browser.sees(&field("/spec/duration"), "9m");
    browser.sees(&field("/spec/selector/labelSelectors"), "app=web");
}

#[test]
fn a_delay_from_the_form_is_felt_seen_aborted_and_remembered() {
    let namespace = Namespace::exclusive();
    let web = deploy_web(&namespace);
    let [db] = namespace.pods([("db", 2)]);
    let dashboard = Dashboard::start(&["-n", &namespace.name]);
    let [author, room] = [Browser::start(), Browser::start()];
    for browser in [&author, &room] {
        browser.open(&dashboard.url);
        browser.sees("h1", "Nothing is in force");
    }
    inspect(&room, "now-empty");
    write_delay(&author, &namespace);
    author.click("#review");
    author.sees(
        "#blast-radius",
        &format!("Deployment {}/web (1)", namespace.name),
    );
    inspect(&author, "new");
    assert!(namespace.list("NetworkChaos").is_empty());

    author.click("#confirm");
    let confirmed = Instant::now();
    room.sees(".workload", "Delays packets by 80ms");
    assert!(
        confirmed.elapsed() < Duration::from_secs(2),
        "it took {:?}",
        confirmed.elapsed()
    );
    room.sees(".workload h2", "web Deployment");
    room.sees(".workload", "started by admin");
    room.sees("time[data-until]", "8m");
    let chaos = namespace.object("NetworkChaos", "slow");
    chaos.wait_for_phase("Running");
    assert_delays(&web.ping(&db.address()), 80, 0);

    // The row moves to another section, and the keyboard's focus goes with it.
    room.evaluate("document.querySelector('[data-post^=pause]').focus()");
    room.press_enter();
    room.sees("#waiting", "Paused");
    assert_delays(&web.ping(&db.address()), 0, 0);
    room.press_enter();
    room.sees(".workload", "Running");

    room.click("[href^=abort]");
    room.fill("#reason", "<b>enough</b>");
    inspect(&room, "abort");
    room.press_enter();
    author.sees("h1", "Aborted");
    assert_delays(&web.ping(&db.address()), 0, 0);
    room.sees("h1", "Aborted");
    room.click("#nav-History");
    room.choose("#verdict", "Aborted");
    room.click("#filter");
    room.wait("location.search.includes('verdict=Aborted')");
    room.sees("#runs", "aborted: <b>enough</b>");

    author.click("#again");
    author.click("#review");
    author.click("#confirm");
    author.sees("h1", "Running slow-again");
    assert_delays(&web.ping(&db.address()), 80, 0);
}

#[test]
fn a_workflow_is_followed_to_its_verdict_and_a_schedule_is_triggered() {
    let namespace = Namespace::exclusive();
    namespace.pods([("web", 1)]);
    let dashboard = Dashboard::start(&["-n", &namespace.name]);
    let browser = Browser::start();
    browser.open(&dashboard.at("schedules"));
    browser.sees("main", "There is no Schedule");
    let ready = json!({"name": "web-is-ready", "type": "Kubernetes", "intervalSeconds": 1, "kubernetes": {"labelSelectors": {"name": "web"}, "minReady": 1}});
    let slow = merged(named(&["web"]), delay(20, json!({"checks": [ready]})));
    let daily = merged(slow.clone(), json!({"duration": "4s"}));
    let schedule = namespace.create("Schedule", "daily", json!({"schedule": "0 9 1 1 *", "timeZone": "Asia/Tokyo", "type": "NetworkChaos", "networkChaos": daily}));
    browser.sees(".next", "09:00:00");
    browser.sees(".next time", "19:00:00");
    browser.click("[data-post^=suspend]");
    schedule.wait_for_phase("Paused");
    browser.click("[data-post^=resume]");
    schedule.wait_for_phase("Active");
    browser.click("[href^=trigger]");
    browser.sees("main", "would take 1 of 1");
    inspect(&browser, "trigger");
    // What runs must be what was shown.
    schedule.patch(&json!({"spec": {"networkChaos": {"delay": {"latency": "30ms"}}}}));
    browser.wait("fetch('schedules').then(r => r.text()).then(page => page.includes('30ms'))");
    browser.click("#confirm");
    browser.sees("#toast", "was changed since this page showed");
    browser.open(&dashboard.at(&format!("trigger/{}/schedule/daily", namespace.name)));
    browser.click("#confirm");
    browser.sees("h1", "Passed daily-manual-");
    inspect(&browser, "run");
    browser.click("#nav-Schedules");
    browser.wait("document.querySelector('.strip [data-state=Passed]')");
    inspect(&browser, "schedules");

    browser.open(&dashboard.at(&format!("run/{}/workflow/drill", namespace.name)));
    namespace.create("Workflow", "drill", json!({"entry": "main", "templates": [
        {"name": "main", "templateType": "Serial", "children": ["slow", "rest"]},
        {"name": "slow", "templateType": "NetworkChaos", "deadline": "6s", "networkChaos": slow},
        {"name": "rest", "templateType": "Suspend", "deadline": "1s"},
    ]}));
    browser.sees(".graph [data-state=Running]", "slow");
    // The timeline grows and sections come and go, above what the user is reading.
    browser.wait("document.querySelector('.plot')");
    browser.click("#yaml summary");
    let place = "(e => e.matches('#yaml[open] > summary') && e.getBoundingClientRect().top)(document.activeElement)";
    let before = browser.evaluate(place).as_f64().unwrap();
    browser.sees("h1", "Passed drill");
    let after = browser.evaluate(place).as_f64().unwrap();
    assert!(
        (after - before).abs() < 5.0,
        "it moved from {before} to {after}"
    );
    browser.click("#yaml summary");
    inspect(&browser, "workflow");
    let report =
        browser.evaluate("fetch(document.querySelector('#report').href).then(r => r.text())");
    assert_eq!(report, namespace.faultline("report workflow/drill", "").out);
    browser.click("#nav-History");
    browser.sees("#runs", "part of Schedule daily");
    inspect(&browser, "history");
}

#[test]
fn a_halt_shows_on_every_page_and_its_lift_names_what_returns() {
    let namespace = Namespace::exclusive();
    let _lift = LiftOnDrop;
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let slow = namespace.inject("slow", &["web"], delay(50, json!({"duration": "10m"})));
    namespace.inject("cut", &["db"], json!({"action": "partition", "externalTargets": ["192.0.2.1"], "direction": "to", "value": "1"}));
    let dashboard = Dashboard::start(&[]);
    let browser = Browser::start();
    browser.open(&dashboard.url);
    browser.sees("h1", "faults in force");
    inspect(&browser, "now");
    browser.click("#nav-Health");
    browser.sees("main", "all are served");
    inspect(&browser, "health");
    browser.click("#halt");
    browser.fill("#reason", "a drill");
    inspect(&browser, "halt");
    // The streams of other pages must leave the browser a connection for the stop.
    browser.evaluate("Promise.all([1, 2, 3, 4, 5].map(() => new Promise(open => new EventSource('events/').onmessage = open))).then(() => 0)");
    browser.click("#confirm");
    browser.sees("#halted", "“a drill”. Nothing shown here is in force");
    assert_delays(&web.ping(&db.address()), 0, 0);
    inspect(&browser, "halted");
    for page in ["history", "schedules", "new", "health"] {
        browser.open(&dashboard.at(page));
        assert!(browser.has("#halted") && !browser.has("#halt"), "{page}");
    }
    browser.click("#lift");
    browser.sees("main", "Delays packets by 50ms");
    inspect(&browser, "lift");
    browser.click("#confirm");
    slow.wait_for_phase("Running");
    assert_delays(&web.ping(&db.address()), 50, 0);

    // A halt from elsewhere arrives while the user types.
    browser.sees("h1", "in force");
    browser.click("#nav-New");
    browser.fill(&field("/metadata/name"), "half-writ");
    Object::new("faultline", "ConfigMap", "faultline-halt").create(json!({}));
    browser.sees("#halted", "Emergency stop is on");
    browser.call("Input.insertText", &json!({"text": "ten"}));
    browser.sees("#yaml", "name: half-written");
}
