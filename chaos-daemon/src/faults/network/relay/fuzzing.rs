//! The fuzz body for the relay. A pair of datagram sockets stands in for the TAP.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use faultline_proto::Impairment;
use nix::sys::eventfd::EventFd;
use prost::Message;

use super::{Budget, MAX_FRAME_BYTES, Model, RelayThread, Shared, VIRTIO_HEADER_BYTES};
use crate::faults::network::netem::ETHERNET_HEADER_BYTES;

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
    let mut relay = RelayThread {
        shared: Arc::new(Shared {
            resender: None,
            tap: OwnedFd::from(tap).into(),
            model: model.into(),
            stopping: false.into(),
            wake: EventFd::new()?,
            overflowed: 0.into(),
        }),
        budget: Budget::new(BUDGET_BYTES),
        epoch: Instant::now(),
        queue: BTreeMap::new(),
        arrivals: 0,
    };

    let mut buffer = vec![0; MAX_FRAME_BYTES];
    while let Some((&length, rest)) = input.split_first() {
        let (frame, rest) = rest.split_at(rest.len().min(length.into()));
        input = rest;
        pod.send(frame)?;
        relay.receive(&mut buffer)?;
        relay.send_due(Duration::MAX);
        let mut copies = 0;
        while let Ok(length) = pod.recv(&mut buffer) {
            check_copy(frame, &buffer[..length], &impairment)?;
            copies += 1;
        }
        ensure!(copies <= 1 + usize::from(impairment.duplicate.is_some()));
    }
    ensure!(
        relay.budget.try_reserve(BUDGET_BYTES) && !relay.budget.try_reserve(1),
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
