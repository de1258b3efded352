//! Access to the sandbox cluster: its API client, its state directory, and programs run inside it.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, OnceLock};

use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
/// The kubeconfig context to use in place of the sandbox. Only the latency benchmark sets it.
pub static CONTEXT: OnceLock<String> = OnceLock::new();
pub static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let options = KubeConfigOptions {
        context: CONTEXT.get().cloned(),
        ..KubeConfigOptions::default()
    };
    if options.context.is_none() {
        sandbox_state();
    }
    RUNTIME.block_on(async {
        let config = Config::from_kubeconfig(&options).await.unwrap();
        config.try_into().unwrap()
    })
});

/// Returns the sandbox's state directory. It panics outside the sandbox, so that no test can reach
/// a real cluster.
pub fn sandbox_state() -> PathBuf {
    std::env::var_os("SANDBOX_STATE")
        .expect("these tests run only in the sandbox: use `make test`")
        .into()
}

/// Runs a program, and returns its standard output, or its standard error if it fails.
pub fn run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    sandbox_state();
    let mut command = Command::new(program);
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}
