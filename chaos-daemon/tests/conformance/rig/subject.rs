//! A container with a program to trace and a volume, and a daemon that is asked for faults on it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use faultline_probe::subject::{Argument, Reply, Request};
use faultline_proto::definition::Effect;
use faultline_proto::fault_report::State;
use faultline_proto::io_fault::{Action, Method};
use faultline_proto::{Definition, Fault, FaultReport, Freeze, IoFault, TimeSkew};
use nix::libc;
use nix::unistd::Pid;

use super::{Daemon, Pod};

const TIMEOUT: Duration = Duration::from_secs(20);
pub const HOUR: i64 = 3_600_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;

/// Makes a request for a system call. An argument is a number, a path or a buffer.
#[macro_export]
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {
        faultline_probe::subject::Request::Call(
            nix::libc::$number,
            vec![$($crate::rig::subject::ToArgument::to_argument(&$argument)),*],
        )
    };
}

pub trait ToArgument {
    fn to_argument(&self) -> Argument;
}

macro_rules! to_argument {
    ($($type:ty => $convert:expr),+ $(,)?) => {
        $(impl ToArgument for $type {
            fn to_argument(&self) -> Argument {
                $convert(self)
            }
        })+
    };
}

to_argument!(
    i32 => |number: &i32| Argument::Number((*number).into()),
    i64 => |number: &i64| Argument::Number(*number),
    &str => |text: &&str| Argument::Bytes([text.as_bytes(), &[0]].concat()),
    String => |text: &String| text.as_str().to_argument(),
    Vec<u8> => |bytes: &Vec<u8>| Argument::Bytes(bytes.clone()),
    Vec<Vec<u8>> => |parts: &Vec<Vec<u8>>| Argument::Vector(parts.clone()),
);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn probe() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_chaos-daemon")).with_file_name("probe")
}

/// A running `probe subject`.
pub struct Subject {
    pub process: Child,
    replies: Receiver<Reply>,
}

impl Subject {
    /// Starts it in the pod's container. `wrapper` is a command that runs it, or nothing.
    pub fn start(pod: &Pod, wrapper: &str) -> Self {
        let mut command = pod.command(&format!("{wrapper} {} subject", probe().display()));
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            let mut replies = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap());
            replies.try_for_each(|reply| sender.send(reply))
        });
        let subject = Self { process, replies };
        subject.ask(&Request::ReadClock);
        subject
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn send(&self, request: &Request) {
        let line = format!("{}\n", serde_json::to_string(request).unwrap());
        self.process
            .stdin
            .as_ref()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
    }

    #[track_caller]
    pub fn receive(&self) -> Reply {
        self.replies
            .recv_timeout(TIMEOUT)
            .expect("the subject has crashed or hangs")
    }

    pub fn is_silent_for(&self, time: Duration) -> bool {
        self.replies
            .recv_timeout(time)
            .is_err_and(|error| error == mpsc::RecvTimeoutError::Timeout)
    }

    #[track_caller]
    pub fn ask(&self, request: &Request) -> Reply {
        self.send(request);
        self.receive()
    }

    #[track_caller]
    pub fn result(&self, request: &Request) -> i64 {
        self.ask(request).result
    }

    /// Opens or creates a file for reading and writing, and returns its descriptor.
    #[track_caller]
    pub fn open(&self, path: &str, flags: i32) -> i64 {
        let flags = flags | libc::O_RDWR | libc::O_CREAT;
        let descriptor = self.result(&call!(SYS_openat, libc::AT_FDCWD, path, flags, 0o644));
        assert!(descriptor >= 0, "{path}: {descriptor}");
        descriptor
    }

    /// Returns a skew in minutes, to the nearest one.
    #[track_caller]
    pub fn minutes(&self, request: &Request) -> i64 {
        (self.result(request) + HOUR / 120).div_euclid(HOUR / 60)
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.process.id())).unwrap()
    }

    /// Asserts that no thread is traced, and that the address space has no part of a clock stub.
    #[track_caller]
    pub fn assert_untouched(&self) {
        let process = self.process.id().to_string();
        for thread in fs::read_dir(format!("/proc/{process}/task")).unwrap() {
            let status = fs::read_to_string(thread.unwrap().path().join("status"));
            assert!(
                status
                    .iter()
                    .all(|status| status.contains("TracerPid:\t0\n")),
                "{status:?}"
            );
        }
        let changed =
            std::iter::zip(vdso(&process), vdso("self")).position(|(found, own)| found != own);
        assert_eq!(
            (changed, self.read("maps").contains("/dev/zero")),
            (None, false)
        );
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub fn vdso_addresses(process: &str) -> Range<u64> {
    let maps = fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut bounds = line
        .split(['-', ' '])
        .map(|text| u64::from_str_radix(text, 16).unwrap());
    bounds.next().unwrap()..bounds.next().unwrap()
}

fn vdso(process: &str) -> Vec<u8> {
    let addresses = vdso_addresses(process);
    let mut bytes = vec![0; addresses.clone().count()];
    let memory = fs::File::open(format!("/proc/{process}/mem")).unwrap();
    memory.read_exact_at(&mut bytes, addresses.start).unwrap();
    bytes
}

/// The fields are dropped in this order, which lets the cgroup be removed.
pub struct Container {
    pub subject: Subject,
    pub daemon: Daemon,
    pub pod: Pod,
    /// A tmpfs of 16 MiB, mounted where the kubelet would.
    pub volume: String,
    /// A folder beside the volume.
    pub outside: String,
}

impl Container {
    pub fn new() -> Self {
        let pod = Pod::start_here();
        let outside = env::temp_dir()
            .join(format!("faultline-{}", pod.uid))
            .display()
            .to_string();
        let volume = format!("{outside}/volumes/kubernetes.io~empty-dir/data");
        fs::create_dir_all(&volume).unwrap();
        pod.run(&format!("mount -t tmpfs -o size=16m tmpfs {volume}"));
        Self {
            subject: Subject::start(&pod, ""),
            daemon: Daemon::start(&[]),
            pod,
            volume,
            outside,
        }
    }

    pub fn id(&self) -> String {
        self.pod.uid.repeat(2)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.volume)
    }

    pub fn freeze(&self) -> Effect {
        Effect::Freeze(Freeze {
            container_id: self.id(),
        })
    }

    pub fn skew(&self, offset: i64, clocks: &[i32]) -> Effect {
        Effect::Time(TimeSkew {
            container_id: self.id(),
            offset,
            clocks: clocks.iter().map(|clock| clock.cast_unsigned()).collect(),
        })
    }

    pub fn io_fault(&self, methods: &[Method], action: Action) -> IoFault {
        IoFault {
            container_id: self.id(),
            volume_path: self.volume.clone(),
            path: String::new(),
            methods: methods.iter().map(|method| (*method).into()).collect(),
            probability: 1.0,
            action: Some(action),
        }
    }

    pub fn io(&self, methods: &[Method], action: Action) -> Effect {
        Effect::Io(self.io_fault(methods, action))
    }

    /// Each fault is named by its index, so a later list edits those at the same places.
    pub fn faults(&self, effects: &[Effect]) -> Vec<Fault> {
        let fault = |(index, effect): (usize, &Effect)| Fault {
            id: index.to_string(),
            revision: fastrand::u64(..),
            definition: Some(Definition {
                pod_uid: self.pod.uid.clone(),
                effect: Some(effect.clone()),
                ..Definition::default()
            }),
        };
        effects.iter().enumerate().map(fault).collect()
    }

    /// Makes these the only faults, and returns their reports.
    #[track_caller]
    pub fn inject(&self, effects: &[Effect]) -> Vec<FaultReport> {
        let reports = self.daemon.sync(self.faults(effects));
        let held = reports
            .iter()
            .filter(|report| report.state() == State::Held);
        assert_eq!(held.count(), effects.len(), "{reports:?}");
        reports
    }

    /// Ends every fault, and returns how many operations each had hit.
    pub fn recover(&self) -> Vec<u64> {
        let reports = self.daemon.sync(Vec::new());
        reports
            .iter()
            .map(|report| report.counts.unwrap().hit_operations)
            .collect()
    }

    #[track_caller]
    pub fn assert_refuses(&self, effect: Effect, cause: &str) {
        let report = self.daemon.sync(self.faults(&[effect])).remove(0);
        assert!(
            report.state() == State::Failed && report.message.contains(cause),
            "{report:?}"
        );
        self.recover();
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        _ = Command::new("umount").args(["-l", &self.volume]).status();
        _ = fs::remove_dir_all(&self.outside);
    }
}
