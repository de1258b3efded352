//! Times datagrams from one pod to another, on a machine that may be busy.

use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;

use super::pod::Pod;

/// The pauses between datagrams are random up to this, so that they fall anywhere in a time slice.
const MAX_PAUSE_MICROSECONDS: u64 = 10_000;

/// Returns the milliseconds that each of `count` datagrams took. The kernel stamps each arrival, so
/// the time that a receiver would wait for a processor is left out.
pub fn transit_times(from: &Pod, to: &Pod, count: usize) -> Vec<f64> {
    let [sender, receiver] =
        [from, to].map(|pod| pod.in_netns(|| UdpSocket::bind((pod.ips[0], 0)).unwrap()));
    setsockopt(&receiver, sockopt::ReceiveTimestampns, &true).unwrap();
    setsockopt(&receiver, sockopt::RcvBufForce, &(16 << 20)).unwrap();
    let patience = Some(Duration::from_secs(10));
    receiver.set_read_timeout(patience).unwrap();
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    for _ in 0..count {
        thread::sleep(Duration::from_micros(fastrand::u64(
            ..MAX_PAUSE_MICROSECONDS,
        )));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        sender.send(&now.as_nanos().to_be_bytes()).unwrap();
    }
    (0..count).map(|_| receive(&receiver)).collect()
}

fn receive(socket: &UdpSocket) -> f64 {
    let mut sent = [0; 16];
    let mut parts = [IoSliceMut::new(&mut sent)];
    let mut control = nix::cmsg_space!(TimeSpec);
    let flags = MsgFlags::empty();
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags);
    let stamp = message
        .expect("a datagram was lost")
        .cmsgs()
        .unwrap()
        .next();
    let Some(ControlMessageOwned::ScmTimestampns(arrived)) = stamp else {
        panic!("a datagram has no timestamp");
    };
    let sent = Duration::from_nanos_u128(u128::from_be_bytes(sent));
    Duration::from(arrived).saturating_sub(sent).as_secs_f64() * 1e3
}
