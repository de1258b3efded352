//! Faults come and go, and their workers and daemons are killed at any moment, under a threaded
//! program that checks every result.

use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use faultline_probe::subject::{Request, SOAK_OFFSET};
use faultline_proto::definition::Effect;
use faultline_proto::io_fault::{Action, Method};
use faultline_proto::{FileAttributes, IoFault};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::Daemon;
use crate::rig::subject::{Container, MILLISECOND, Subject, eventually};

fn some_faults(container: &Container, random: &mut Rng) -> Vec<Effect> {
    let half = |methods, action| {
        Effect::Io(IoFault {
            probability: 0.5,
            ..container.io_fault(methods, action)
        })
    };
    let attributes = FileAttributes {
        permissions: Some(0),
        ..FileAttributes::default()
    };
    let mut faults = vec![
        (2, container.skew(SOAK_OFFSET, &[0])),
        (5, container.freeze()),
        (
            4,
            half(&[Method::Read, Method::Write], Action::Delay(MILLISECOND)),
        ),
        (4, half(&[Method::Write], Action::Errno(5))),
        (3, half(&[Method::Fsync], Action::Delay(MILLISECOND))),
        (3, half(&[Method::Fsync], Action::Errno(5))),
        (3, half(&[Method::Getattr], Action::Attributes(attributes))),
    ];
    random.shuffle(&mut faults);
    let first = faults.remove(0).1;
    let others = faults
        .into_iter()
        .filter(|(one_in, _)| random.u8(..*one_in) == 0);
    [first]
        .into_iter()
        .chain(others.map(|(_, fault)| fault))
        .collect()
}

/// Returns the count of stray `EINTR`s.
#[track_caller]
fn await_every_thread(subject: &Subject, round: u64) -> i64 {
    let before = subject.ask(&Request::Progress).rounds;
    let mut strays = 0;
    eventually(&format!("every thread to go on, in round {round}"), || {
        let reply = subject.ask(&Request::Progress);
        strays = reply.result;
        reply
            .rounds
            .iter()
            .zip(&before)
            .all(|(now, before)| *now > before + 1)
    });
    strays
}

fn kill_all(workers: &[Pid]) {
    for worker in workers {
        _ = kill(*worker, Signal::SIGKILL);
    }
}

#[test]
fn the_program_never_crashes_hangs_or_reads_wrong_data_and_nothing_is_left() {
    let rounds = env::var("SOAK_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    let mut container = Container::new();
    container
        .subject
        .ask(&Request::Soak(container.volume.clone()));
    let mut strays = 0;
    let mut hits = 0;
    for round in 0..rounds {
        let mut random = Rng::with_seed(round);
        let faults = container.faults(&some_faults(&container, &mut random));
        let moment = Duration::from_micros(random.u64(..30_000));
        let inject = container.daemon.request(300, faults);
        let recover = container.daemon.request(300, Vec::new());
        let daemon = &container.daemon;
        let with_kill = |request| {
            thread::scope(|scope| {
                scope.spawn(|| daemon.apply(request));
                thread::sleep(moment / 2);
                kill_all(&daemon.workers());
            })
        };
        let ending = round % 5;
        if ending == 0 {
            with_kill(inject);
        } else {
            let reports = daemon.apply(inject);
            assert!(
                reports
                    .iter()
                    .all(|report| report.counts.unwrap().injections == 1),
                "{reports:?}"
            );
            thread::sleep(moment);
        }
        match ending {
            1 => with_kill(recover),
            2 => {
                daemon.signal(Signal::SIGSTOP);
                let workers = daemon.workers();
                container.daemon.end(Signal::SIGKILL);
                // A runtime kills the rest of the daemon's container a moment later.
                thread::sleep(moment / 8);
                kill_all(&workers);
                container.daemon = Daemon::start(&[]);
            }
            _ => hits += container.recover().iter().sum::<u64>(),
        }
        let before = std::mem::replace(&mut strays, await_every_thread(&container.subject, round));
        // On arm64 a wait that begins just as the tracer interrupts it cannot be repeated.
        if ending > 2 && cfg!(target_arch = "x86_64") {
            assert_eq!(
                strays, before,
                "only a kill may cause EINTR, in round {round}"
            );
        }
        if ending == 2 {
            container.subject.assert_untouched();
        }
    }
    assert!(hits > 0);
}
