use super::*;

fn fail(pod: &Pod, holder: &str) -> Option<Value> {
    super::fail(pod, holder, &Images::new()).unwrap()
}

fn restore(pod: &Pod, holder: &str) -> Option<Value> {
    super::restore(pod, &[holder.into()], &Images::new()).unwrap()
}

fn pod() -> Pod {
    let spec = json!({
        "containers": [{"name": "app", "image": "app:1"}],
        "initContainers": [{"name": "init", "image": "init:1"}],
    });
    serde_json::from_value(json!({
        "metadata": {"uid": "u", "resourceVersion": "1", "annotations": {}},
        "spec": spec,
    }))
    .unwrap()
}

/// A merge patch does what the strategic one would, if each list that it names is complete.
fn apply(pod: &mut Pod, patch: Option<Value>) {
    let patched = faultline_api::testing::merged(&json!(pod), &patch.expect("a patch"));
    *pod = serde_json::from_value(patched).unwrap();
}

#[test]
fn overlapping_failures_restore_the_true_images_whichever_ends_last() {
    for [first, last] in [["a", "b"], ["b", "a"]] {
        let mut pod = pod();
        for holder in ["a", "b"] {
            let patch = fail(&pod, holder);
            apply(&mut pod, patch);
            assert_eq!(fail(&pod, holder), None);
        }
        let patch = restore(&pod, first);
        apply(&mut pod, patch);
        assert!(is_swapped(&pod));
        assert_eq!(restore(&pod, first), None);
        let patch = restore(&pod, last);
        apply(&mut pod, patch);
        assert_eq!(pod, self::pod());
    }
}

#[test]
fn an_image_that_someone_set_meanwhile_is_kept() {
    for failed_again in [false, true] {
        let mut pod = pod();
        let patch = fail(&pod, "a");
        apply(&mut pod, patch);
        pod.spec.as_mut().unwrap().containers[0].image = Some("app:2".into());
        if failed_again {
            let patch = fail(&pod, "a");
            apply(&mut pod, patch);
        }
        let patch = restore(&pod, "a");
        apply(&mut pod, patch);
        let images: Vec<_> = containers(&pod)
            .map(|(_, container)| container.image.clone().unwrap())
            .collect();
        assert_eq!(images, ["app:2", "init:1"]);
    }
}

#[test]
fn a_pod_that_a_released_build_failed_is_restored_to_its_true_images() {
    let mut objects = faultline_api::testing::released_objects().unwrap();
    objects.retain(|object| object["metadata"]["annotations"][ANNOTATION].is_string());
    assert!(!objects.is_empty(), "no failed pod is stored");
    for object in objects {
        // The expected images are read without `Undo`, which is the type under test.
        let annotation = object["metadata"]["annotations"][ANNOTATION].as_str();
        let stored: Value = annotation.unwrap().parse().unwrap();
        let mut pod: Pod = serde_json::from_value(object).unwrap();
        assert!(is_swapped(&pod));
        for holder in Failure::of(&pod).unwrap().holders {
            let patch = restore(&pod, &holder);
            apply(&mut pod, patch);
        }
        let images: BTreeMap<_, _> = containers(&pod)
            .map(|(_, container)| (&container.name, &container.image))
            .collect();
        assert_eq!(json!(images), stored["images"]);
        assert!(!containers(&pod).any(|(_, container)| has_placeholder(container)));
        assert_eq!(Failure::of(&pod), None);
    }
}

#[test]
fn the_stored_form_of_the_undo_data_still_reads() {
    let undo: Undo = serde_json::from_str(r#"{"holders":["a"],"images":{"app":"app:1"}}"#).unwrap();
    assert_eq!(
        (undo.holders.len(), undo.images["app"].as_str()),
        (1, "app:1")
    );
}

#[test]
fn a_pod_whose_annotation_was_removed_or_garbled_is_restored_from_the_record() {
    for (annotation, is_failed_again) in [
        (None, false),
        (None, true),
        (Some("{"), false),
        (Some("{"), true),
    ] {
        let mut pod = pod();
        let recorded = true_images(&pod, &Images::new());
        let patch = fail(&pod, "a");
        apply(&mut pod, patch);
        apply(
            &mut pod,
            Some(json!({"metadata": {"annotations": {ANNOTATION: annotation}}})),
        );
        let lost = super::fail(&pod, "b", &Images::new()).unwrap_err();
        assert!(lost.contains("is not known"), "{lost}");
        if is_failed_again {
            let patch = super::fail(&pod, "a", &recorded).unwrap();
            apply(&mut pod, patch);
        }
        let patch = super::restore(&pod, &["a".into()], &recorded).unwrap();
        apply(&mut pod, patch);
        assert_eq!(pod, self::pod());
    }
}

#[test]
fn a_pod_is_refused_if_it_or_a_container_would_not_be_started_again() {
    for (of_pod, of_app, of_init, phase, refused) in [
        ("Always", None, None, "Running", None),
        ("Always", Some("Always"), Some("Always"), "Pending", None),
        ("Always", None, Some("Never"), "Running", None),
        (
            "Always",
            None,
            Some("Never"),
            "Pending",
            Some("the container init"),
        ),
        (
            "Always",
            Some("Never"),
            None,
            "Running",
            Some("the container app"),
        ),
        (
            "Always",
            Some("OnFailure"),
            None,
            "Running",
            Some("the container app"),
        ),
        ("Never", Some("Always"), None, "Running", Some("the pod")),
    ] {
        let spec = json!({
            "restartPolicy": of_pod,
            "containers": [{"name": "app", "restartPolicy": of_app}],
            "initContainers": [{"name": "init", "restartPolicy": of_init}],
        });
        let pod = serde_json::from_value(json!({"spec": spec, "status": {"phase": phase}}));
        let found = refusal(&pod.unwrap());
        let subject = found.as_ref().and_then(|why| why.split(" has ").next());
        assert_eq!(subject, refused, "{spec}");
    }
}
