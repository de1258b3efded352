//! A program to trace. It does what each line of JSON on its input says, and answers with a line.

mod raw;
mod soak;

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use serde::{Deserialize, Serialize};

pub use self::soak::SOAK_OFFSET;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Argument {
    Number(i64),
    /// The address of these bytes, which the reply returns as the call left them.
    Bytes(Vec<u8>),
    /// The address of an `iovec` for each of these buffers.
    Vector(Vec<Vec<u8>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes a system call. An error is a negative result.
    Call(i64, Vec<Argument>),
    /// Gives the nanoseconds by which the C library's reading of this clock is ahead of the kernel's.
    Skew(i32),
    GettimeofdaySkew,
    TimeSkew,
    /// Reads `CLOCK_REALTIME` through the C library, and gives 0.
    ReadClock,
    /// Waits until this many milliseconds after what it takes for now, on a futex or else asleep.
    WaitUntil {
        milliseconds: i64,
        on_futex: bool,
    },
    /// Installs a seccomp filter that answers this call with this action, and allows the others.
    Filter {
        number: i64,
        action: u32,
    },
    /// Writes to address 0.
    Crash,
    Repeat(u32, Box<Self>),
    InThread(Box<Self>),
    /// Gives only the result.
    InFork(Box<Self>),
    InExec(Box<Self>),
    /// Starts threads that check all that they do, with files in this folder.
    Soak(String),
    /// Gives each soak thread's count of rounds, and as its result the count of stray `EINTR`s.
    Progress,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub result: i64,
    pub milliseconds: f64,
    pub buffers: Vec<Vec<u8>>,
    pub rounds: Vec<u64>,
}

pub fn serve() -> io::Result<()> {
    for line in io::stdin().lines() {
        let reply = answer(&serde_json::from_str(&line?)?)?;
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

fn answer(request: &Request) -> io::Result<Reply> {
    let start = Instant::now();
    let mut reply = Reply::default();
    reply.result = match request {
        Request::Call(number, arguments) => raw::call(*number, arguments, &mut reply.buffers),
        Request::Skew(clock) => raw::skew(*clock),
        Request::GettimeofdaySkew => raw::gettimeofday() - raw::true_time(0),
        Request::TimeSkew => raw::time() - raw::true_time(0),
        Request::ReadClock => raw::read_clock(0).min(0),
        Request::WaitUntil {
            milliseconds,
            on_futex,
        } => raw::wait_until(raw::read_clock(0) + milliseconds * 1_000_000, *on_futex),
        Request::Filter { number, action } => raw::install_filter(*number, *action),
        Request::Crash => raw::crash(),
        Request::Repeat(count, request) => match &**request {
            // These two are timed by the benchmark, so they leave out this function's own work.
            Request::ReadClock => (0..*count).map(|_| raw::read_clock(0).min(0)).sum(),
            Request::Call(number, arguments) => (0..*count)
                .map(|_| raw::call(*number, arguments, &mut Vec::new()))
                .sum(),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        },
        Request::InThread(request) => {
            let answered = thread::scope(|scope| scope.spawn(|| answer(request)).join());
            return answered.map_err(|_| io::Error::other("the thread panicked"))?;
        }
        Request::InFork(request) => {
            raw::in_fork(|| answer(request).map_or(i64::MIN, |reply| reply.result))?
        }
        Request::InExec(request) => return in_new_program(request),
        Request::Soak(folder) => soak::start(folder).map(|()| 0)?,
        Request::Progress => soak::progress(&mut reply.rounds),
    };
    reply.milliseconds = start.elapsed().as_secs_f64() * 1e3;
    Ok(reply)
}

fn in_new_program(request: &Request) -> io::Result<Reply> {
    let mut command = Command::new(env::current_exe()?);
    let mut child = command
        .arg("subject")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        writeln!(input, "{}", serde_json::to_string(request)?)?;
    }
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "the child ended with {}",
            output.status
        )));
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
