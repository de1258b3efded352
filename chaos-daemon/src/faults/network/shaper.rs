//! A shaper is a link that impairs the packets sent to it and gives them back. It is a TAP with the
//! relay behind it, or a veth pair with netem on one end. The pod's own root qdisc is never
//! touched.

use std::ffi::{CStr, CString};
use std::fs::OpenOptions;
use std::io::{self, Write};

use faultline_ledger::Error;
use faultline_proto::Impairment;

use super::backend::Backend;
use super::capability::{Capability, Kernel};
use super::interfaces::InterfaceDirection;
use super::netem;
use super::relay::lateness::Finding;
use super::relay::{Relay, Resender};
use super::settings::Settings;
use super::stage::{LinkRole, Stage};
use crate::faults::error::KernelContext;
use crate::faults::pod_network::PodNetwork;
use crate::kernel::links::{self, Link};
use crate::kernel::netlink::Socket;
use crate::kernel::tc::filters::{self, Direction};

/// How many packets may wait for the relay to read them.
const QUEUE_LENGTH: u32 = 8192;
/// A TAP accepts no larger MTU, though a pod's link may have one.
const MAX_TAP_MTU: u32 = 65_521;

/// Checks that the interface's packets can be taken to a shaper and back.
pub fn check_support(interface: &InterfaceDirection, kernel: Kernel) -> Result<(), Error> {
    if !interface.link.ethernet {
        let name = interface.link.name.to_string_lossy();
        return Err(Error::Unsupported(format!(
            "{name} is not an Ethernet interface, so only partition and plain loss work on it"
        )));
    }
    match interface.direction {
        Direction::Ingress => kernel.require(Capability::IncomingShaping),
        Direction::Egress => Ok(()),
    }
}

pub struct Shaper {
    pub entry_index: i32,
    exit_name: CString,
    mtu: u32,
    /// This is `None` when the kernel does the shaping.
    relay: Option<Relay>,
}

impl Shaper {
    /// If this fails, the caller's `cleanup::remove_stage` deletes the links that were created.
    ///
    /// A shaper for the loopback link must be a relay. It sends its packets again from their start.
    pub fn create(
        backend: Backend,
        pod: &mut PodNetwork,
        stage: Stage,
        interface: &InterfaceDirection,
        impairment: &Impairment,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let (entry, exit) = link_roles(backend);
        let entry_name = stage.link(interface.id(), entry);
        let exit_name = stage.link(interface.id(), exit);
        let resends = interface.link.loopback;
        let resender = resends
            .then(|| Resender::open(&pod.netns, stage.mark()))
            .transpose();
        let resender = resender.context("open a raw socket")?;
        let relay = match backend {
            Backend::Relay => Some(
                Relay::start(
                    &pod.netns,
                    &entry_name,
                    resender,
                    settings.relay_budget.clone(),
                    settings.relay_real_time.clone(),
                )
                .context("start the relay")?,
            ),
            Backend::Netem => links::create_veth(&mut pod.route, &entry_name, &exit_name)
                .map(|()| None)
                .context("add a veth pair")?,
        };

        // The kernel derives a packet's type from the exit link's MAC address. The rules give this
        // one to the incoming packets that are for the pod, whose own link may have none.
        let mac = stage.source_mac();
        let mtu = if entry == LinkRole::Tap {
            interface.link.mtu.min(MAX_TAP_MTU)
        } else {
            interface.link.mtu
        };
        let mut bring_up =
            |name| bring_up(pod, name, &mac, mtu).context("bring up the shaper's link");
        let entry_index = bring_up(&entry_name)?;
        let exit_index = if entry == exit {
            entry_index
        } else {
            bring_up(&exit_name)?
        };
        if interface.direction == Direction::Ingress && !resends {
            filters::redirect_all(&mut pod.route, exit_index, interface.link.index)
                .context("add a tc filter")?;
        }

        let mut shaper = Self {
            entry_index,
            exit_name,
            mtu: interface.link.mtu,
            relay,
        };
        shaper.configure(&mut pod.route, impairment)?;
        Ok(shaper)
    }

    /// Changes the impairment. Packets that are already queued keep their departure times.
    pub fn configure(&mut self, route: &mut Socket, impairment: &Impairment) -> Result<(), Error> {
        match &self.relay {
            Some(relay) => relay.configure(impairment).context("tune the relay"),
            None => netem::configure(route, self.entry_index, self.mtu, impairment)
                .context("set the qdisc"),
        }
    }

    /// Returns the index of the entry link, or an error if the shaper no longer works.
    pub fn entry(&self, links: &[Link]) -> Result<i32, Error> {
        let is_up = links
            .iter()
            .any(|link| link.index == self.entry_index && link.up);
        if is_up && self.relay.as_ref().is_none_or(Relay::is_running) {
            Ok(self.entry_index)
        } else {
            Err(Error::Unsupported(
                "something in the pod removed the fault's link".into(),
            ))
        }
    }

    pub fn exit_name(&self) -> &CStr {
        &self.exit_name
    }

    pub fn overflowed(&self, links: &[Link]) -> u64 {
        let unread = links
            .iter()
            .find(|link| link.index == self.entry_index)
            .map_or(0, |link| link.dropped);
        unread + self.relay.as_ref().map_or(0, Relay::overflowed)
    }

    /// Only the relay knows when its packets leave.
    pub fn lateness(&self) -> Option<Finding> {
        self.relay.as_ref()?.lateness()
    }

    /// Sends the relay's queued packets at once. netem has no way to do so.
    pub fn flush(&mut self) {
        if let Some(relay) = &mut self.relay {
            relay.stop();
        }
    }

    /// A TAP goes when its relay is dropped, and a veth takes its peer along.
    pub fn delete(self, route: &mut Socket) -> io::Result<()> {
        match self.relay {
            Some(_) => Ok(()),
            None => links::delete(route, self.entry_index),
        }
    }
}

/// The roles of a shaper's entry link and exit link.
fn link_roles(backend: Backend) -> (LinkRole, LinkRole) {
    match backend {
        Backend::Relay => (LinkRole::Tap, LinkRole::Tap),
        Backend::Netem => (LinkRole::VethEntry, LinkRole::VethExit),
    }
}

fn bring_up(pod: &mut PodNetwork, name: &CStr, mac: &[u8], mtu: u32) -> io::Result<i32> {
    // With IPv6 enabled, the link would get an address and a route, and send router solicitations.
    let setting = format!(
        "/proc/sys/net/ipv6/conf/{}/disable_ipv6",
        name.to_string_lossy()
    );
    match pod
        .netns
        .open(|| OpenOptions::new().write(true).open(&setting))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => file?.write_all(b"1")?,
    }
    let index = links::index_of(&mut pod.route, name)?;
    links::bring_up_silent(&mut pod.route, index, mac, mtu, QUEUE_LENGTH).map(|()| index)
}
