//! The relay beside a pod that keeps every core busy. The benchmarks measure how exact it is. These
//! tests check how it is scheduled, and that it says when it is late.

use std::net::UdpSocket;
use std::time::{Duration, Instant};
use std::{fs, thread};

use faultline_probe::quantile;
use serde_json::{Value, json};

use crate::harness::{Namespace, Pod, busy_pod, check, eventually, transit_times};
use crate::network::delay;

const FIFO: &str = "1";

/// The folder in /proc of the only relay on node 1.
fn relay_thread() -> std::path::PathBuf {
    let folder = format!("/proc/{}/task", Pod::daemon(1).main_process());
    // The relays of earlier tests last until their namespaces have been deleted.
    let mut relays = eventually("this fault's relay to be the only one", || {
        let threads = fs::read_dir(&folder).unwrap().flatten();
        let relays: Vec<_> = threads
            .map(|thread| thread.path())
            .filter(|path| {
                fs::read_to_string(path.join("comm")).is_ok_and(|name| name == "relay\n")
            })
            .collect();
        check(relays, |relays| relays.len() == 1)
    });
    relays.remove(0)
}

fn is_real_time(thread: &std::path::Path) -> bool {
    let stat = fs::read_to_string(thread.join("stat")).unwrap();
    stat.split(' ').nth(40) == Some(FIFO)
}

fn lateness_warning(status: &Value) -> Option<&str> {
    let warnings = status["warnings"].as_array()?.iter();
    warnings
        .filter_map(Value::as_str)
        .find(|warning| warning.contains("packets late"))
}

#[test]
fn the_relay_is_real_time_until_a_flood_and_then_warns_that_it_is_late() {
    let namespace = Namespace::exclusive();
    let [from, to] = namespace.pods([("from", 1), ("to", 2)]);
    let busy = busy_pod(&namespace);
    // netem cannot correlate jitter, so this takes the relay on any kernel.
    let correlated = json!({"delay": {"jitter": "1us", "correlation": "50"}});
    let chaos = namespace.inject("slow", &["from"], delay(10, correlated));
    let relay = relay_thread();
    let median = quantile(transit_times(&from, &to, 1000), 0.5);
    assert!((10.0..15.0).contains(&median), "{median} ms");
    assert!(is_real_time(&relay));
    assert_eq!(lateness_warning(&chaos.status()), None);

    let [sender, sink] =
        [&from, &to].map(|pod| pod.in_netns(|| UdpSocket::bind((pod.ips[0], 0)).unwrap()));
    sender.connect(sink.local_addr().unwrap()).unwrap();
    let end = Instant::now() + Duration::from_secs(5);
    let real_time_share = thread::scope(|scope| {
        scope.spawn(|| {
            while Instant::now() < end {
                _ = sender.send(&[0; 64]);
            }
        });
        thread::sleep(Duration::from_secs(1));
        let sample = |_: &u32| {
            thread::sleep(Duration::from_millis(30));
            is_real_time(&relay)
        };
        (0..100).filter(sample).count()
    });
    assert!(
        real_time_share < 50,
        "real-time in {real_time_share}% of samples"
    );
    let status = chaos.wait("to warn", |status| lateness_warning(status).is_some());
    let warning = lateness_warning(&status).unwrap();
    assert!(warning.contains("daemon.relayRealTimePercent"), "{warning}");

    eventually("real-time priority to return", || {
        check(is_real_time(&relay), |is| *is)
    });
    chaos.remove();
    busy.object.remove();
}
