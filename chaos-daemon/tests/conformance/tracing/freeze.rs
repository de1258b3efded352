//! Freezes.

use std::time::Duration;

use faultline_probe::subject::Request;
use nix::sys::signal::{Signal, kill};

use crate::rig::Pod;
use crate::rig::subject::{Container, Subject, eventually};

const A_WHILE: Duration = Duration::from_millis(500);

fn signal(subject: &Subject, signal: Signal) {
    kill(subject.pid(), signal).unwrap();
}

#[test]
fn every_thread_stops_and_goes_on_and_another_container_does_not() {
    let container = Container::new();
    let subject = &container.subject;
    let other_pod = Pod::start_here();
    let bystander = Subject::start(&other_pod, "");
    subject.ask(&Request::Soak(container.volume.clone()));
    let switches = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", subject.process.id())).unwrap();
        let status = |thread: std::fs::DirEntry| {
            subject.read(&format!("task/{}/status", thread.file_name().display()))
        };
        let counts = |status: String| {
            status
                .lines()
                .filter(|line| line.contains("ctxt"))
                .map(String::from)
                .collect::<Vec<_>>()
        };
        threads
            .flatten()
            .map(status)
            .map(counts)
            .collect::<Vec<_>>()
    };

    container.inject(&[container.freeze()]);
    let before = switches();
    subject.send(&Request::Progress);
    signal(subject, Signal::SIGCONT);
    assert!(subject.is_silent_for(A_WHILE));
    assert!(before.len() > 9 && switches() == before, "a thread ran");
    bystander.ask(&Request::ReadClock);

    container.recover();
    let rounds = subject.receive().rounds;
    eventually("every thread to go on", || {
        let later = subject.ask(&Request::Progress).rounds;
        later
            .iter()
            .zip(&rounds)
            .all(|(later, earlier)| later > earlier)
    });
    subject.assert_untouched();
}

#[test]
fn a_newcomer_is_frozen_too_and_signals_keep_their_meaning() {
    let mut container = Container::new();
    let stopped = Subject::start(&container.pod, "");
    signal(&stopped, Signal::SIGSTOP);
    container.inject(&[container.freeze()]);
    let mut newcomer = Subject::start(&container.pod, "");
    eventually("the newcomer to freeze", || {
        newcomer.read("status").contains("tracing stop")
    });
    signal(&newcomer, Signal::SIGKILL);
    eventually("SIGKILL to work", || {
        newcomer.process.try_wait().unwrap().is_some()
    });

    signal(&container.subject, Signal::SIGTERM);
    assert!(
        container.subject.is_silent_for(A_WHILE),
        "SIGTERM waits for the thaw"
    );
    container.recover();
    eventually("SIGTERM to work", || {
        container.subject.process.try_wait().unwrap().is_some()
    });

    stopped.send(&Request::ReadClock);
    assert!(stopped.is_silent_for(A_WHILE), "SIGSTOP outlasts the thaw");
    signal(&stopped, Signal::SIGCONT);
    stopped.receive();
}
