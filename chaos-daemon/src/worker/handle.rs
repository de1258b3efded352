//! The daemon's end of a worker.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Command},
    sync::mpsc,
    thread,
    time::Duration,
};

use faultline_ledger::Error;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    COMMAND,
    line::{self, Brief, Report},
};

/// Short enough for a full node to be answered within the controller's time limit.
const PATIENCE: Duration = Duration::from_secs(3);

/// Dropping it kills the process.
pub struct Worker {
    process: Option<Child>,
    line: UnixStream,
}

fn failed(source: io::Error) -> Error {
    let source = match source.kind() {
        io::ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        io::ErrorKind::UnexpectedEof
        | io::ErrorKind::BrokenPipe
        | io::ErrorKind::ConnectionReset => io::Error::other("it was killed"),
        _ => source,
    };
    Error::Kernel {
        action: "run the fault's worker process",
        source,
    }
}

impl Worker {
    pub fn start(target: OwnedFd, brief: &Brief) -> Result<Self, Error> {
        let spawn = || {
            let (line, far_end) = UnixStream::pair()?;
            line.set_read_timeout(Some(PATIENCE))?;
            line.set_write_timeout(Some(PATIENCE))?;
            let process = Command::new("/proc/self/exe")
                .arg(COMMAND)
                .stdin(OwnedFd::from(far_end))
                .stdout(target)
                .spawn()?;
            Ok(Self {
                process: Some(process),
                line,
            })
        };
        let worker = spawn().map_err(failed)?;
        worker.tell(brief).map(|()| worker)
    }

    pub fn tell(&self, brief: &Brief) -> Result<(), Error> {
        line::send(&self.line, brief).map_err(failed)
    }

    /// `None` if it says nothing in time.
    pub fn listen(&self, patience: Duration) -> Result<Option<Report>, Error> {
        let mut line = [PollFd::new(self.line.as_fd(), PollFlags::POLLIN)];
        if poll(
            &mut line,
            PollTimeout::try_from(patience).unwrap_or(PollTimeout::ZERO),
        ) != Ok(1)
        {
            return Ok(None);
        }
        let report: Report = line::receive(&self.line).map_err(failed)?;
        if report.error.is_empty() {
            Ok(Some(report))
        } else {
            Err(Error::Unsupported(report.error))
        }
    }

    pub fn answer(&self) -> Result<Report, Error> {
        self.listen(PATIENCE)?
            .ok_or_else(|| failed(io::ErrorKind::WouldBlock.into()))
    }

    pub fn ask(&self, brief: &Brief) -> Result<Report, Error> {
        self.tell(brief).and_then(|()| self.answer())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else {
            return;
        };
        _ = process.kill();
        // One in a frozen cgroup, or waiting on a disk, dies later and must not hold up the daemon.
        let (exited, exit) = mpsc::channel();
        _ = thread::Builder::new().spawn(move || exited.send(process.wait()));
        _ = exit.recv_timeout(PATIENCE / 3);
    }
}
