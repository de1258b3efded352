//! The fuzz body for the relay. A pair of datagram sockets stands in for the TAP.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use faultline_proto::Impairment;
use prost::Message;

use super::relay_thread::{MAX_FRAME_BYTES, VIRTIO_HEADER_BYTES};
use super::{Budget, Model, RealTimeShare, RelayThread, Shared};
use crate::faults::network::netem::ETHERNET_HEADER_BYTES;
use crate::kernel::scheduler::Scheduler;

const BUDGET_BYTES: usize = 512;

/// The input is a length-delimited `Impairment`, and then frames, each after a byte of length.
pub fn relay_frame(mut input: &[u8]) -> anyhow::Result<()> {
    let Ok(impairment) = Impairment::decode_length_delimited(&mut input) else {
        return Ok(());
    };
    let mut model = Model::new(fastrand::Rng::with_seed(1));
    model.configure(&impairment);
    let (tap, pod) = UnixDatagram::pair()?;
    tap.set_nonblocking(true)?;
    pod.set_nonblocking(true)?;
    let shared = Arc::new(Shared::new(OwnedFd::from(tap).into(), None, model)?);
    let memory = Budget::new(BUDGET_BYTES);
    let no_real_time = RealTimeShare::new(0, Scheduler::default());
    let mut relay = RelayThread::new(shared, memory.clone(), no_real_time);

    let mut buffer = vec![0; MAX_FRAME_BYTES];
    while let Some((&length, rest)) = input.split_first() {
        let (frame, rest) = rest.split_at(rest.len().min(length.into()));
        input = rest;
        pod.send(frame)?;
        relay.receive(&mut buffer)?;
        relay.send_due(Duration::MAX)?;
        let mut copies = 0;
        while let Ok(length) = pod.recv(&mut buffer) {
            check_copy(frame, &buffer[..length], &impairment)?;
            copies += 1;
        }
        ensure!(copies <= 1 + usize::from(impairment.duplicate.is_some()));
    }
    ensure!(
        memory.try_reserve(BUDGET_BYTES) && !memory.try_reserve(1),
        "the relay did not release what it reserved"
    );
    Ok(())
}

/// Only corruption may change a frame, by one bit that is after the Ethernet header.
fn check_copy(frame: &[u8], copy: &[u8], impairment: &Impairment) -> anyhow::Result<()> {
    ensure!(copy.len() == frame.len());
    let headers = frame
        .len()
        .min(VIRTIO_HEADER_BYTES + ETHERNET_HEADER_BYTES as usize);
    ensure!(copy[..headers] == frame[..headers]);
    let flipped_bits: u32 = frame
        .iter()
        .zip(copy)
        .map(|(sent, received)| (sent ^ received).count_ones())
        .sum();
    ensure!(flipped_bits <= u32::from(impairment.corrupt.is_some()));
    Ok(())
}
