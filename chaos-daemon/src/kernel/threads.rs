//! What `/proc` says of a thread and its address space.

use std::fs;
use std::ops::Range;

use super::ptrace::{Call, Tid};

pub const NOT_64_BIT: &str = "a 32-bit program is not supported";

fn read(tid: Tid, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{tid}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn of_process(process: Tid) -> Vec<Tid> {
    let entries = fs::read_dir(format!("/proc/{process}/task"));
    (entries.into_iter().flatten().flatten())
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Tid))
        .collect()
}

/// Returns a thread through which `/proc` shows the process. The first one may have exited.
pub fn live_thread(process: Tid) -> Option<Tid> {
    let is_live = |tid: &Tid| Status::of(*tid).is_some_and(|status| !status.has_exited);
    Some(process)
        .filter(is_live)
        .or_else(|| of_process(process).into_iter().find(is_live))
}

/// A set of signals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signals(pub u64);

impl Signals {
    pub fn contains(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 == 1
    }
}

#[derive(Debug)]
pub struct Status {
    pub name: String,
    pub process: Tid,
    pub parent: Tid,
    pub tracer: Option<Tid>,
    pub has_exited: bool,
    /// The signals that wait for this very thread.
    pub pending: Signals,
    pub blocked: Signals,
    pub caught: Signals,
    pub has_seccomp: bool,
}

impl Status {
    pub fn is_traced_by_us(&self) -> bool {
        self.tracer == Some(Tid::own())
    }

    pub fn of(tid: Tid) -> Option<Self> {
        let text = read(tid, "status")?;
        let field = |name: &str| {
            let mut lines = text.lines();
            lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        let id = |name| field(name)?.parse().ok().map(Tid);
        let signals = |name| u64::from_str_radix(field(name)?, 16).ok().map(Signals);
        Some(Self {
            name: field("Name")?.replace(char::is_control, "?"),
            process: id("Tgid")?,
            parent: id("PPid")?,
            tracer: id("TracerPid").filter(|tracer| tracer.0 != 0),
            has_exited: field("State")?.starts_with(['Z', 'X']),
            pending: signals("SigPnd")?,
            blocked: signals("SigBlk")?,
            caught: signals("SigCgt")?,
            has_seccomp: field("Seccomp").is_some_and(|mode| mode != "0"),
        })
    }
}

/// Returns a thread's name, for a message.
pub fn name(tid: Tid) -> String {
    Status::of(tid)
        .map(|status| status.name)
        .unwrap_or_default()
}

/// Where a thread that waits in the kernel will go on.
#[derive(Clone, Copy, Debug)]
pub struct Blocked {
    pub call: Option<Call>,
    pub stack: u64,
    pub instruction: u64,
}

impl Blocked {
    /// Returns `None` for a thread that is running or ready to run.
    pub fn of(tid: Tid) -> Option<Self> {
        let text = read(tid, "syscall")?;
        let (number, rest) = text.split_once(' ')?;
        let words = rest.split_whitespace();
        let words: Option<Vec<u64>> = words.map(|word| hexadecimal(word.get(2..)?)).collect();
        let words = words?;
        let (arguments, &[stack, instruction]) = words.split_last_chunk()?;
        let call = number.parse().ok().zip(arguments.try_into().ok());
        Some(Self {
            call: call.map(|(number, arguments)| Call { number, arguments }),
            stack,
            instruction,
        })
    }
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

#[derive(Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_shared: bool,
    /// The path of the file, or a name such as `[stack]`.
    pub name: String,
}

/// Returns the mappings in the order of their addresses.
pub fn mappings(tid: Tid) -> Vec<Mapping> {
    parse_mappings(&read(tid, "maps").unwrap_or_default())
}

pub fn parse_mappings(text: &str) -> Vec<Mapping> {
    let parse = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Mapping {
            range: hexadecimal(start)?..hexadecimal(end)?,
            is_shared: fields.next()?.ends_with('s'),
            name: fields.nth(3).unwrap_or_default().trim_start().into(),
        })
    };
    text.lines().filter_map(parse).collect()
}

/// Returns an entry of the auxiliary vector that the kernel gave the program at its start.
pub fn auxiliary_value(tid: Tid, key: u64) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let (words, _) = bytes.as_chunks();
    let (entries, _) = words.as_chunks();
    let mut entries = entries
        .iter()
        .map(|entry: &[_; 2]| entry.map(u64::from_ne_bytes));
    entries.find(|entry| entry[0] == key).map(|entry| entry[1])
}

/// Returns how many nanoseconds the thread's time namespace adds to the boot clock.
pub fn boot_clock_offset(tid: Tid) -> i64 {
    let parse = |text: String| {
        let line = text
            .lines()
            .find_map(|line| line.strip_prefix("boottime"))?;
        let mut numbers = line.split_whitespace().map(str::parse::<i64>);
        let seconds = numbers.next()?.ok()?;
        (seconds.checked_mul(1_000_000_000)?).checked_add(numbers.next()?.ok()?)
    };
    read(tid, "timens_offsets").and_then(parse).unwrap_or(0)
}
