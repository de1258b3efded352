//! What each subcommand says with no cluster, with no rights, and with no Faultline.

use std::fs;

use serde_json::json;

use crate::examples::FOLDER;
use crate::harness::cli::{PROGRAM, faultline};
use crate::harness::{Namespace, Object, Release, check, eventually, helm, run, sandbox_state};

/// Asserts that each subcommand that needs a cluster fails with `words`, and that `validate` still
/// works.
#[track_caller]
fn assert_each_says(flags: &[&str], words: &str) {
    let file = format!("{FOLDER}/delay.yaml");
    let commands: [&[&str]; 11] = [
        &["preview", "-f", &file],
        &["run", "-f", &file],
        &["status"],
        &["pause", "x"],
        &["resume", "x"],
        &["trigger", "x"],
        &["halt"],
        &["halt", "--lift"],
        &["doctor"],
        &["doctor", "--probe"],
        &["report", "x"],
    ];
    for command in commands {
        faultline(&[command, flags].concat(), "").says(2, &["error: ", words]);
    }
    faultline(&[&["validate", "-f", &file], flags].concat(), "").says(0, &["Valid: 1."]);
}

/// Writes a copy of the sandbox's kubeconfig with a context `other` that uses this server and
/// token. Returns the flag that selects the file.
fn kubeconfig(name: &str, server: Option<&str>, token: &str) -> String {
    let mut config: serde_json::Value = run(
        "kubectl",
        &["config", "view", "--raw", "--flatten", "-ojson"],
        "",
    )
    .unwrap()
    .parse()
    .unwrap();
    let mut cluster = config["clusters"][0]["cluster"].clone();
    if let Some(server) = server {
        cluster["server"] = server.into();
    }
    for (list, field, entry) in [
        ("clusters", "cluster", cluster),
        ("users", "user", json!({"token": token})),
        (
            "contexts",
            "context",
            json!({"cluster": "other", "user": "other"}),
        ),
    ] {
        config[list]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "other", field: entry}));
    }
    let path = sandbox_state().join(name);
    fs::write(&path, config.to_string()).unwrap();
    format!("--kubeconfig={}", path.display())
}

#[test]
fn with_no_cluster() {
    assert_each_says(&["--kubeconfig=/no/such/file"], "cannot find a cluster");
    assert_each_says(&["--context=no-such-context"], "no-such-context");
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    assert_each_says(
        &[
            &kubeconfig("unanswered", Some(&format!("https://{closed}")), "none"),
            "--context=other",
        ],
        "no cluster answers at https://127.0.0.1",
    );
}

#[test]
fn with_no_rights() {
    let namespace = Namespace::new();
    assert_each_says(
        &[&kubeconfig("unknown", None, "none"), "--context=other"],
        "log in again",
    );
    let token = namespace
        .kubectl(&["create", "token", "default"], "")
        .unwrap();
    assert_each_says(
        &[
            &kubeconfig("powerless", None, token.trim()),
            "--context=other",
        ],
        "; ask for that right",
    );
}

#[test]
fn with_no_faultline() {
    let namespace = Namespace::exclusive();
    let _release = Release::restore_on_drop(&namespace);
    helm(&["uninstall", "faultline", "--wait"]).unwrap();
    // Uninstalling keeps the CRDs, so this first round runs with them in place.
    assert_each_says(&[], "Faultline is not installed");
    for crd in Object::new("", "CustomResourceDefinition", "")
        .list()
        .iter()
        .filter(|crd| crd["spec"]["group"] == "chaos-mesh.org")
    {
        Object::new(
            "",
            "CustomResourceDefinition",
            crd["metadata"]["name"].as_str().unwrap(),
        )
        .remove();
    }
    eventually("discovery to notice", || {
        check(faultline(&["doctor", "--migration"], "").out, |out| {
            out.contains("nothing to move")
        })
    });
    assert_each_says(&[], "Faultline is not installed");
}

#[test]
fn validate_needs_memory_only_in_proportion_to_its_input() {
    let head = "apiVersion: chaos-mesh.org/v1alpha1\nkind: PodChaos\nmetadata: {name: x}\nspec:\n";
    let key = "k".repeat(100_000);
    let items = "1,".repeat(30_000);
    let long_key = format!(
        "{head} selector:\n  labelSelectors:\n   ? {key}\n   : [{items}]\n  \
         pods:\n   ? {key}\n   : [{items:.18000}]\n"
    );
    let flat = format!("{head} containerNames:\n{}", " - a\n".repeat(2_000_000));
    for (manifest, problem) in [(long_key, "Problems: 100."), (flat, "the limit is 16 MiB")] {
        let script = format!("ulimit -d 400000; '{PROGRAM}' validate -f - 2>&1; echo exit $?");
        let output = run("sh", &["-c", &script], &manifest).unwrap();
        assert!(
            output.contains(problem) && output.ends_with("exit 1\n"),
            "{output:.300}"
        );
    }
}
