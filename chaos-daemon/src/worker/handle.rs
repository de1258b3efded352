//! The daemon's handle on a worker process.

use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use faultline_ledger::Error;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::control::{self, WorkerReport, WorkerRequest};

/// The first argument that makes the daemon's binary run as a worker.
pub const COMMAND: &str = "worker";

/// This is short enough that the daemon of a full node answers within the controller's timeout.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// A running worker. Dropping it kills the process.
pub struct Worker {
    process: Option<Child>,
    control: UnixStream,
}

fn worker_error(source: io::Error) -> Error {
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
    pub fn start(target: OwnedFd, request: &WorkerRequest) -> Result<Self, Error> {
        let spawn = || {
            let (control, worker_end) = UnixStream::pair()?;
            control.set_read_timeout(Some(REPLY_TIMEOUT))?;
            control.set_write_timeout(Some(REPLY_TIMEOUT))?;
            let process = Command::new("/proc/self/exe")
                .arg(COMMAND)
                .stdin(OwnedFd::from(worker_end))
                .stdout(target)
                .spawn()?;
            Ok(Self {
                process: Some(process),
                control,
            })
        };
        let worker = spawn().map_err(worker_error)?;
        worker.send(request).map(|()| worker)
    }

    pub fn send(&self, request: &WorkerRequest) -> Result<(), Error> {
        control::send(&self.control, request).map_err(worker_error)
    }

    /// Returns `None` if the worker sends no report within `wait`.
    pub fn try_receive(&self, wait: Duration) -> Result<Option<WorkerReport>, Error> {
        let mut control = [PollFd::new(self.control.as_fd(), PollFlags::POLLIN)];
        if poll(
            &mut control,
            PollTimeout::try_from(wait).unwrap_or(PollTimeout::ZERO),
        ) != Ok(1)
        {
            return Ok(None);
        }
        let report: WorkerReport = control::receive(&self.control).map_err(worker_error)?;
        if report.error.is_empty() {
            Ok(Some(report))
        } else {
            Err(Error::Unsupported(report.error))
        }
    }

    pub fn receive(&self) -> Result<WorkerReport, Error> {
        self.try_receive(REPLY_TIMEOUT)?
            .ok_or_else(|| worker_error(io::ErrorKind::WouldBlock.into()))
    }

    pub fn call(&self, request: &WorkerRequest) -> Result<WorkerReport, Error> {
        // A worker that has ended may have left its reason, which says more than the failed send.
        match self.send(request) {
            Ok(()) => self.receive(),
            Err(error) => self.try_receive(Duration::ZERO).and(Err(error)),
        }
    }

    /// Tells the worker to end, and leaves it time to tidy up. Its own timer bounds that time.
    pub fn finish(mut self) {
        _ = self.control.shutdown(Shutdown::Both);
        if let Some(process) = self.process.take() {
            reap(process);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            reap(process);
        }
    }
}

/// A worker in a frozen cgroup, or one that waits on a disk, dies late. It is reaped on another
/// thread so that it does not hold up the daemon.
fn reap(mut process: Child) {
    let (exited, exit) = mpsc::channel();
    _ = thread::Builder::new().spawn(move || exited.send(process.wait()));
    _ = exit.recv_timeout(REPLY_TIMEOUT / 3);
}
