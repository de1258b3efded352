//! The user's command, which runs beside the faults.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout};

use crate::shared::{exit_code, output};

/// How long the command has to exit after SIGTERM.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct CommandResult {
    /// It is absent if the command was stopped.
    pub exit_code: Option<u8>,
    /// Why the command's success would not count.
    pub problem: Option<String>,
    pub time: Duration,
}

pub struct UserCommand {
    child: Child,
    /// What to signal: the command's process group, or else its one process.
    target: Pid,
    began: Instant,
    pub result: CommandResult,
}

impl UserCommand {
    pub fn spawn(
        program: &OsStr,
        arguments: &[OsString],
        keeps_stdout_free: bool,
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(program);
        let stdout = if keeps_stdout_free {
            io::stderr().into()
        } else {
            Stdio::inherit()
        };
        command.args(arguments).stdout(stdout).kill_on_drop(true);
        // In a group of its own, what a script has started stops with it. On a terminal it must stay
        // in ours, or it could not read from there.
        let has_group = !io::stdin().is_terminal() && !io::stderr().is_terminal();
        if has_group {
            command.process_group(0);
        }
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let pid: i32 = child
            .id()
            .context("the command has no process")?
            .try_into()?;
        Ok(Self {
            child,
            target: Pid::from_raw(if has_group { -pid } else { pid }),
            began: Instant::now(),
            result: CommandResult::default(),
        })
    }

    pub async fn wait(&mut self) -> io::Result<()> {
        let status = self.child.wait().await?;
        self.result.time = self.began.elapsed();
        self.result.exit_code = Some(status.code().map_or_else(
            || exit_code::from_signal(status.signal().unwrap_or(0)),
            |code| code.try_into().unwrap_or(1),
        ));
        Ok(())
    }

    /// Sends SIGTERM and then SIGKILL, unless the command has ended.
    pub async fn stop(&mut self, why: &str) {
        if self.child.id().is_none() {
            return;
        }
        output::note(&format!("stopping the command, because {why}"));
        self.result.problem = Some(format!("was stopped, because {why}"));
        _ = kill(self.target, Signal::SIGTERM);
        if timeout(GRACE_PERIOD, self.child.wait()).await.is_err() {
            _ = kill(self.target, Signal::SIGKILL);
            _ = timeout(GRACE_PERIOD, self.child.wait()).await;
        }
        self.result.time = self.began.elapsed();
    }
}

impl CommandResult {
    pub fn has_passed(&self) -> bool {
        self.exit_code == Some(0) && self.problem.is_none()
    }

    /// Returns how the command ended, to follow "it" or "the command".
    pub fn describe(&self) -> String {
        let exit = self.exit_code.map(|code| format!("exited with {code}"));
        let parts: Vec<String> = exit.into_iter().chain(self.problem.clone()).collect();
        parts.join(", but ")
    }
}
