//! The `pause`, `resume` and `trigger` subcommands.

use serde_json::json;

use crate::harness::{Namespace, PING, assert_delays, named};
use crate::network::delay;

#[test]
fn a_triggered_run_belongs_to_its_schedule_and_pause_returns_once_it_has_recovered() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let schedule = namespace.create(
        "Schedule",
        "yearly",
        json!({
            "schedule": "@yearly",
            "type": "NetworkChaos",
            "networkChaos": delay(50, named(&["web"])),
        }),
    );
    let trigger = || {
        let created = namespace
            .faultline("trigger yearly", "")
            .says(0, &["networkchaos/yearly-manual-"])
            .out;
        let run = namespace.object("NetworkChaos", created.split(['/', ' ']).nth(1).unwrap());
        run.wait_for_phase("Running");
        assert_delays(&web.ping(&db.address()), 50, 0);
        run
    };
    let run = trigger();
    assert_eq!(schedule.status()["active"][0]["name"], run.name);
    namespace
        .faultline("trigger yearly", "")
        .says(2, &["has not finished, and concurrencyPolicy is not Allow"]);
    namespace
        .faultline("report yearly -o markdown", "")
        .says(0, &["# Running: NetworkChaos yearly-manual-"]);

    namespace
        .faultline("pause yearly", "")
        .says(0, &["schedule/yearly Paused"]);
    assert_delays(&web.send_directly(&db.address(), PING), 0, 0);
    namespace
        .faultline(&format!("resume {} --timeout 2s", run.name), "")
        .says(1, &["something else holds it"]);
    namespace
        .faultline("resume schedules yearly", "")
        .says(0, &["schedule/yearly Active"]);
    run.wait_for_phase("Running");
    assert_delays(&web.ping(&db.address()), 50, 0);

    run.remove();
    namespace.faultline("pause yearly", "").says(0, &[]);
    let tried = trigger();
    tried.patch(&json!({"spec": {"duration": "1s"}}));
    schedule.wait("to remember the run", |status| {
        status["lastVerdict"] == "Passed" && status["recentRuns"].to_string().contains(&tried.name)
    });
}
