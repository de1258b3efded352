//! Reads the CPU and memory use of a pod's container from its cgroup, on v1 or v2.

use std::time::{Duration, Instant};
use std::{fs, thread};

use super::pod::Pod;

/// Reads a number from the first of `choices` that exists, and returns that choice's index with it.
/// A choice is a controller, a file, and the prefix of a line. On cgroup v2 the controller is
/// empty.
fn read(pod: &Pod, choices: [(&str, &str, &str); 2]) -> (usize, f64) {
    let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", pod.main_process())).unwrap();
    let read = |(index, (controller, file, prefix)): (usize, (&str, &str, &str))| {
        let mut lines = cgroups
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) =
            lines.find(|(controllers, _)| controllers.split(',').any(|name| name == controller))?;
        let text = fs::read_to_string(format!("/sys/fs/cgroup/{controller}{path}/{file}")).ok()?;
        Some((
            index,
            text.lines()
                .find_map(|line| line.strip_prefix(prefix))?
                .trim()
                .parse()
                .ok()?,
        ))
    };
    choices.into_iter().enumerate().find_map(read).unwrap()
}

impl Pod {
    /// Measures CPU use over three seconds, as a percentage of one processor.
    pub fn cpu_percent(&self) -> f64 {
        let seconds = || {
            let (version, used) = read(
                self,
                [
                    ("cpuacct", "cpuacct.usage", ""),
                    ("", "cpu.stat", "usage_usec "),
                ],
            );
            used / [1e9, 1e6][version]
        };
        let before = seconds();
        let start = Instant::now();
        thread::sleep(Duration::from_secs(3));
        (seconds() - before) / start.elapsed().as_secs_f64() * 100.0
    }

    pub fn megabytes(&self) -> f64 {
        read(
            self,
            [
                ("memory", "memory.stat", "rss "),
                ("", "memory.stat", "anon "),
            ],
        )
        .1 / 1e6
    }

    pub fn has_had_an_oom_kill(&self) -> bool {
        read(
            self,
            [
                ("memory", "memory.oom_control", "oom_kill "),
                ("", "memory.events", "oom_kill "),
            ],
        )
        .1 > 0.0
    }
}
