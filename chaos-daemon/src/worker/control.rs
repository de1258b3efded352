//! The messages between the daemon and a worker, and the worker's end of their control socket.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use faultline_ledger::BootTime;
use faultline_proto::definition::Effect;
use faultline_proto::{Definition, MAX_MESSAGE_BYTES};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use prost::Message;

use super::capture::Capture;
use crate::clock;

/// How long after its deadline a worker may take to end by itself.
const GRACE_PERIOD: Duration = Duration::from_millis(250);

#[derive(Clone, Message)]
pub struct WorkerRequest {
    /// Only the definition's effect is read. It is left out while the effect is unchanged.
    #[prost(message, optional, tag = "1")]
    pub definition: Option<Definition>,
    #[prost(uint64, tag = "2")]
    pub until: u64,
    /// Asks the worker to drain its connections until `until` at the latest, report and exit.
    #[prost(bool, tag = "3")]
    pub is_last: bool,
    /// The PID of the container's main process, for a worker that acts on a container.
    #[prost(int32, tag = "4")]
    pub pid: i32,
    /// A proxy's position among the proxies of its pod.
    #[prost(uint32, tag = "5")]
    pub slot: u32,
    #[prost(bool, tag = "6")]
    pub owns_table: bool,
    /// The most memory that a proxy may hold. With `None`, the limits stay as they are.
    #[prost(message, optional, tag = "7")]
    pub memory_limits: Option<ProxyMemory>,
    /// The size of each disk worker's file.
    #[prost(uint64, tag = "8")]
    pub file_bytes: u64,
    /// This is left out while it is unchanged.
    #[prost(message, optional, tag = "9")]
    pub capture: Option<Capture>,
    /// Whether a fill may take space that the node needs.
    #[prost(bool, tag = "10")]
    pub allows_node_disk: bool,
    /// A tracer's faults, in place of `definition`.
    #[prost(message, optional, tag = "11")]
    pub tracer: Option<TracerRequest>,
}

impl WorkerRequest {
    pub fn new(effect: Option<&Effect>, until: BootTime) -> Self {
        let definition = effect.map(|effect| Definition {
            effect: Some(effect.clone()),
            ..Definition::default()
        });
        Self {
            definition,
            until: until.0,
            ..Self::default()
        }
    }

    pub fn effect(&self) -> Option<&Effect> {
        self.definition.as_ref()?.effect.as_ref()
    }
}

#[derive(Clone, Message)]
pub struct WorkerReport {
    #[prost(string, tag = "1")]
    pub error: String,
    #[prost(string, tag = "2")]
    pub caveat: String,
    /// How many DNS queries or HTTP messages the fault has matched.
    #[prost(uint64, tag = "3")]
    pub matched: u64,
    /// The memory that a proxy holds.
    #[prost(message, optional, tag = "4")]
    pub memory: Option<ProxyMemory>,
    /// How many connections that were open before a proxy's fault are still open.
    #[prost(uint32, tag = "5")]
    pub escaping_connections: u32,
    /// Whether a proxy's fault is over while some exchanges go on. Another report then follows.
    #[prost(bool, tag = "6")]
    pub is_draining: bool,
    /// The state of each of a tracer's faults, those that the request withdrew included.
    #[prost(message, repeated, tag = "7")]
    pub rules: Vec<RuleReport>,
}

#[derive(Clone, Message)]
pub struct TracerRequest {
    #[prost(string, tag = "1")]
    pub container_id: String,
    /// Every fault that should hold, in the order in which they apply.
    #[prost(message, repeated, tag = "2")]
    pub rules: Vec<RuleRequest>,
    /// Asks the tracer to look for clock stubs that an earlier one has left.
    #[prost(bool, tag = "3")]
    pub sweeps: bool,
}

#[derive(Clone, Message)]
pub struct RuleRequest {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Only the definition's effect and deadline are read.
    #[prost(message, optional, tag = "2")]
    pub definition: Option<Definition>,
}

impl RuleRequest {
    pub fn effect(&self) -> Option<&Effect> {
        self.definition.as_ref()?.effect.as_ref()
    }

    pub fn until(&self) -> BootTime {
        BootTime(self.definition.as_ref().map_or(0, Definition::deadline))
    }
}

#[derive(Clone, Message)]
pub struct RuleReport {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// Why the fault is not in force. The tracer does not try it again.
    #[prost(string, tag = "2")]
    pub error: String,
    #[prost(string, repeated, tag = "3")]
    pub caveats: Vec<String>,
    #[prost(uint64, tag = "4")]
    pub hits: u64,
}

/// A proxy's memory, in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct ProxyMemory {
    /// The buffers that every open connection has, even an idle one.
    #[prost(uint64, tag = "1")]
    pub connections: u64,
    /// All the rest.
    #[prost(uint64, tag = "2")]
    pub traffic: u64,
}

pub fn send(mut stream: impl Write, message: &impl Message) -> io::Result<()> {
    let bytes = message.encode_to_vec();
    stream.write_all(&[&bytes.len().to_ne_bytes(), &bytes[..]].concat())
}

pub fn receive<M: Message + Default>(mut stream: impl Read) -> io::Result<M> {
    let mut length = 0_usize.to_ne_bytes();
    stream.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length).min(MAX_MESSAGE_BYTES)];
    stream.read_exact(&mut bytes)?;
    Ok(M::decode(&*bytes)?)
}

pub enum Incoming {
    Request(Box<WorkerRequest>),
    Nothing,
    End,
}

/// A timer in the kernel that kills this process, even if it is stopped.
pub struct KillTimer(Timer);

impl KillTimer {
    pub fn new() -> io::Result<Self> {
        let kill = SigEvent::new(SigevNotify::SigevSignal {
            signal: Signal::SIGKILL,
            si_value: 0,
        });
        Ok(Self(Timer::new(ClockId::CLOCK_BOOTTIME, kill)?))
    }

    /// Makes it fire a grace period after `deadline`.
    pub fn set(&mut self, deadline: BootTime) -> io::Result<()> {
        let at = Expiration::OneShot((Duration::from_nanos(deadline.0) + GRACE_PERIOD).into());
        Ok(self.0.set(at, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?)
    }
}

pub struct ControlSocket {
    stream: UnixStream,
    kill_timer: KillTimer,
    until: BootTime,
}

impl AsFd for ControlSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl ControlSocket {
    pub fn open() -> io::Result<(Self, WorkerRequest)> {
        let stream = io::stdin().as_fd().try_clone_to_owned()?.into();
        let mut control = Self {
            stream,
            kill_timer: KillTimer::new()?,
            until: BootTime::default(),
        };
        let request = control.read()?;
        Ok((control, request))
    }

    fn read(&mut self) -> io::Result<WorkerRequest> {
        let request: WorkerRequest = receive(&self.stream)?;
        self.set_deadline(BootTime(request.until))?;
        Ok(request)
    }

    fn set_deadline(&mut self, until: BootTime) -> io::Result<()> {
        self.until = until;
        self.kill_timer.set(until)
    }

    /// Lets a worker whose fault has ended wait this long for one more request.
    pub fn extend(&mut self, time: Duration) -> io::Result<()> {
        self.set_deadline(clock::after(time))
    }

    /// Waits for `time`. Returns true, and may do so sooner, once the daemon has gone or the
    /// deadline has come. No request may be due.
    pub fn has_ended(&self, time: Duration) -> bool {
        let mut watched = [PollFd::new(self.stream.as_fd(), PollFlags::POLLIN)];
        let timeout = PollTimeout::try_from(time).unwrap_or(PollTimeout::ZERO);
        poll(&mut watched, timeout) == Ok(1) || clock::now() >= self.until
    }

    /// Waits for the next request. Returns `None` once the daemon has gone, the deadline has come
    /// or `stop` is readable.
    pub fn next(&mut self, stop: Option<BorrowedFd>) -> Option<WorkerRequest> {
        loop {
            // Each wait is short, because the kernel may stretch a wait by a thousandth of its
            // length.
            match self.next_within(Duration::from_secs(5), stop) {
                Incoming::Request(request) => return Some(*request),
                Incoming::Nothing => {}
                Incoming::End => return None,
            }
        }
    }

    /// Waits as `next` does, but for no longer than `wait`.
    pub fn next_within(&mut self, wait: Duration, stop: Option<BorrowedFd>) -> Incoming {
        let left = self.until.since(clock::now());
        if left.as_millis() == 0 {
            return Incoming::End;
        }
        let watched = [self.stream.as_fd()].into_iter().chain(stop);
        let mut watched: Vec<_> = watched
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = PollTimeout::try_from(left.min(wait)).unwrap_or(PollTimeout::ZERO);
        if !poll(&mut watched, timeout).is_ok_and(|ready| ready > 0) {
            return Incoming::Nothing;
        }
        if watched.get(1).and_then(PollFd::any) == Some(true) {
            return Incoming::End;
        }
        self.read()
            .map_or(Incoming::End, |request| Incoming::Request(request.into()))
    }

    pub fn reply(&self, report: &WorkerReport) -> io::Result<()> {
        send(&self.stream, report)
    }
}
