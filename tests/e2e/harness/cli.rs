//! The `faultline` program, run as a user would.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::namespace::Namespace;
use super::sandbox::sandbox_state;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_faultline");

#[derive(Debug)]
pub struct CliOutput {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl CliOutput {
    pub fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            !out.contains('\x1b') && !err.contains('\x1b'),
            "colour, and no terminal: {out}{err}"
        );
        Self {
            code: output.status.code().unwrap(),
            out,
            err,
        }
    }

    /// Asserts that the program exited with `code` and printed each of `parts`. A run of spaces in
    /// the output counts as one space.
    #[track_caller]
    pub fn says(self, code: i32, parts: &[&str]) -> Self {
        let all = [&*self.out, &self.err]
            .concat()
            .split(' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ");
        assert!(
            self.code == code && parts.iter().all(|part| all.contains(part)),
            "expected {code} and {parts:?}, got {}:\n{}{}",
            self.code,
            self.out,
            self.err
        );
        self
    }

    pub fn json(&self) -> Value {
        self.out.parse().unwrap()
    }
}

pub fn start(arguments: &[&str], input: &str) -> Child {
    sandbox_state();
    let mut child = Command::new(PROGRAM)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // The write may fail, since the program can rightly exit before it reads its input.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child
}

pub fn faultline(arguments: &[&str], input: &str) -> CliOutput {
    CliOutput::wait_for(start(arguments, input))
}

impl Namespace {
    /// Runs `faultline` in this namespace, with the words of `line` as its arguments.
    pub fn faultline(&self, line: &str, input: &str) -> CliOutput {
        CliOutput::wait_for(self.start_faultline(line, input))
    }

    pub fn start_faultline(&self, line: &str, input: &str) -> Child {
        start(
            &["-n", &self.name]
                .into_iter()
                .chain(line.split(' '))
                .collect::<Vec<_>>(),
            input,
        )
    }

    pub fn manifest(&self, kind: &str, name: &str, spec: Value) -> String {
        self.object(kind, name)
            .manifest(Value::from_iter([("spec", spec)]))
            .to_string()
    }
}
