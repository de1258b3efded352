//! `faultline abort`, and `pause` and `resume` on many objects, with an experimenter's rights.

use serde_json::json;

use super::faultline_as_team;
use crate::harness::cli::faultline;
use crate::harness::{Namespace, PING, assert_delays, named};
use crate::network::delay;
use crate::tenancy::team::{as_team, grant_experimenter};
use crate::workflows::templates::{slow, workflow};

#[test]
fn aborting_everything_recovers_it_keeps_it_and_suspends_the_schedules() {
    let namespace = Namespace::new();
    grant_experimenter(&namespace, &namespace);
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let command = |line: &str| faultline_as_team(&namespace, line, "");
    let assert_delay =
        |milliseconds| assert_delays(&web.send_directly(&db.address(), PING), milliseconds, 0);

    let plain = namespace.inject("plain", &["web"], delay(20, json!({})));
    plain.patch(&json!({"metadata": {"labels": {"team": "shop"}}}));
    let steps = namespace.create(
        "Workflow",
        "steps",
        workflow(&json!([slow("slow", 40, Some("1h"))])),
    );
    steps.wait("its fault", |status| {
        status["steps"][0]["injectedAt"].is_string()
    });
    let spec = json!({"schedule": "@every 1s", "type": "NetworkChaos", "networkChaos": delay(80, named(&["web"]))});
    let often = namespace.create("Schedule", "often", spec);
    let active = often.wait("a run", |status| status["active"][0].is_object());
    let run = namespace.object(
        "NetworkChaos",
        active["active"][0]["name"].as_str().unwrap(),
    );
    run.wait_for_phase("Running");
    assert_delay(140);

    command("pause -l team=shop").says(0, &["networkchaos/plain Paused"]);
    assert_delay(120);
    command("pause --all").says(0, &["workflow/steps Paused", "schedule/often Paused"]);
    assert_delay(0);
    command("resume --all").says(0, &[]);
    plain.wait_for_phase("Running");
    run.wait_for_phase("Running");

    command("abort --all --reason=incident-42").says(
        0,
        &["networkchaos/plain Finished it was aborted: incident-42"],
    );
    assert_delay(0);
    for object in [&plain, &steps, &run] {
        let status = object.status();
        assert_eq!(status["verdict"], "Aborted");
        assert!(
            status["cause"]
                .as_str()
                .unwrap()
                .ends_with("was aborted: incident-42"),
            "{status}"
        );
    }
    assert_eq!(often.get().unwrap()["spec"]["suspend"], true);
    command("report plain -o markdown").says(0, &["Aborted", "incident-42"]);
    command("status plain").says(0, &["1/1 recovered", "Recovered"]);
    command("trigger often").says(2, &["is aborted"]);

    plain.patch(&json!({"metadata": {"annotations": {"faultline/abort": null}}}));
    command("resume --all").says(0, &["nothing to act on"]);
    assert_delay(0);
    command("resume often").says(0, &[]);
    often.wait("another run", |status| {
        status["lastScheduleTime"] != active["lastScheduleTime"]
    });

    // The annotation alone does the same.
    as_team(
        &namespace,
        &["annotate", "schedule/often", "faultline/abort=true"],
        "",
    )
    .unwrap();
    often.wait("both runs to be aborted", |status| {
        status["phase"] == "Paused" && status["verdicts"]["aborted"] == 2
    });
    assert_delay(0);
    command("abort pod/web").says(2, &["faultline status pod/web"]);
    faultline(&["abort", "--all", "-n", "no-such"], "").says(2, &["there is no namespace no-such"]);
    command("abort --all -A").says(2, &["cannot list"]);
}
