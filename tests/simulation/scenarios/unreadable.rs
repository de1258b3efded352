//! The scenarios in which a controller cannot read an object, a list or a watch.

use serde_json::json;

use super::parts::{NETWORK, NamedScript, POD, partition, pod_failure};
use crate::script::{Step, pause};

pub fn scenarios() -> Vec<NamedScript> {
    let deep = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = json!({"time": "9999-12-31T23:59:59Z", "fieldsV1": deep});
    let odd = json!({"metadata": {"managedFields": [entry]}});
    let hand_over = || Step::Terminate(0);
    let scripts = [
        (
            "odd objects",
            vec![
                Step::CreateUndecodable,
                Step::Patch(("pods", "a"), odd.clone()),
                Step::Patch(NETWORK, odd),
                hand_over(),
                pause(POD, true),
            ],
        ),
        (
            "forbidden Services",
            vec![Step::BreakListings("services", Some(403)), hand_over()],
        ),
        (
            "a listing of pods that never ends",
            vec![
                Step::BreakListings("pods", None),
                hand_over(),
                Step::Delete(POD),
            ],
        ),
        (
            "a kind that cannot be listed",
            vec![Step::BreakListings("podchaos", Some(500)), hand_over()],
        ),
        (
            "a silent watch of the emergency stop",
            vec![Step::SilenceWatches("configmaps"), Step::Halt(true)],
        ),
        (
            "a silent watch of a deletion",
            vec![Step::SilenceWatches("networkchaos"), Step::Delete(NETWORK)],
        ),
    ];
    // Each begins with a partition and a failed pod in force.
    let after_two_faults = |(name, steps): (_, Vec<Step>)| {
        let faults = [
            (200, partition(&json!({}))),
            (200, pod_failure(POD, &json!({"mode": "one"}))),
        ];
        let steps = (1000..).step_by(100).zip(steps);
        (name, faults.into_iter().chain(steps).collect())
    };
    scripts.map(after_two_faults).into()
}
