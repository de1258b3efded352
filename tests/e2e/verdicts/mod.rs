//! Verdicts on a real application, as kubectl, `status`, `run`, JUnit and the report give them.

mod disrupted;
mod experiments;
pub mod prometheus;
mod schedules;
mod workflows;

use std::fs;
use std::process::Child;

use serde_json::Value;

use crate::harness::cli::{self, CliOutput};
use crate::harness::{Namespace, sandbox_state};

/// A `faultline run` of one object.
struct Run<'a> {
    namespace: &'a Namespace,
    kind: &'a str,
    name: &'a str,
    process: Child,
}

/// What a run has left behind.
struct Results {
    status: Value,
    output: CliOutput,
    junit: String,
    report: String,
}

fn path(namespace: &Namespace, name: &str, ending: &str) -> String {
    sandbox_state()
        .join(format!("{}-{name}.{ending}", namespace.name))
        .display()
        .to_string()
}

impl<'a> Run<'a> {
    /// `script` is a shell script to run beside the object, unless it is empty.
    fn start(
        namespace: &'a Namespace,
        kind: &'a str,
        name: &'a str,
        spec: Value,
        script: &str,
    ) -> Self {
        let [junit, report] = ["xml", "html"].map(|ending| path(namespace, name, ending));
        let mut arguments = vec![
            "run",
            "-n",
            &namespace.name,
            "-f",
            "-",
            "--timeout=3m",
            "--junit",
            &junit,
            "--report",
            &report,
        ];
        if !script.is_empty() {
            arguments.extend(["--", "sh", "-c", script]);
        }
        let process = cli::start(&arguments, &namespace.manifest(kind, name, spec));
        Self {
            namespace,
            kind,
            name,
            process,
        }
    }

    /// Asserts that every view of the run has this verdict, and these words in its cause. The words
    /// must have no character that HTML escapes.
    #[track_caller]
    fn ends(self, verdict: &str, words: &str) -> Results {
        let Self {
            namespace,
            kind,
            name,
            process,
        } = self;
        let label = format!("{}/{name}", kind.to_lowercase());
        let has_passed = verdict == "Passed";
        let output = CliOutput::wait_for(process).says(
            (!has_passed).into(),
            &[&format!("{verdict} {label}: "), words],
        );

        let table = namespace
            .kubectl(&["get", &label, "-owide", "--no-headers"], "")
            .unwrap();
        assert!(
            table.contains(&format!(" {verdict} ")) && table.contains(words),
            "{table}"
        );
        namespace
            .faultline(&format!("status {label}"), "")
            .says(0, &[&format!(" {verdict}"), words]);

        let [junit, report] = ["xml", "html"]
            .map(|ending| fs::read_to_string(path(namespace, name, ending)).unwrap());
        assert!(
            junit.contains(r#"failures="0""#) == has_passed && junit.contains(words),
            "{junit}"
        );
        let later = namespace.faultline(&format!("report {label}"), "").out;
        for page in [&report, &later] {
            assert!(
                page.contains(&format!("<title>{verdict}: ")) && page.contains(words),
                "{page}"
            );
        }
        Results {
            status: namespace.object(kind, name).status(),
            output,
            junit,
            report,
        }
    }
}

impl Results {
    /// Returns the time of the JUnit case with this name.
    fn seconds_of(&self, case: &str) -> f64 {
        let (_, rest) = self
            .junit
            .split_once(&format!(r#" name="{case}" time=""#))
            .unwrap();
        rest.split('"').next().unwrap().parse().unwrap()
    }
}

fn time_to_recover(summary: &Value) -> f64 {
    summary["timeToRecover"]
        .as_str()
        .unwrap()
        .trim_end_matches('s')
        .parse()
        .unwrap()
}
