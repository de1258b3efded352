//! A shaper is a link that gives back what is sent to it, impaired: a TAP with the relay behind
//! it, or a veth pair with netem on one end. The pod's own root qdisc is never touched.

use std::{
    ffi::{CStr, CString},
    fs::OpenOptions,
    io::{self, Write},
};

use faultline_proto::Impairment;

use super::{
    Settings,
    features::{Feature, Features},
    lanes::{Lane, LaneId},
    netem,
    pod::PodNetwork,
    relay::Relay,
    stage::{Port, Stage},
};
use crate::{
    faults::{Doing, Error},
    kernel::{
        links::{self, Link},
        netlink::Socket,
        tc::filters::{self, Side},
    },
};

/// Packets that may wait for the relay to read them.
const QUEUE_LENGTH: u32 = 8192;
/// A TAP takes no more, though a pod's link may.
const MAX_TAP_MTU: u32 = 65_521;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Preference {
    Auto,
    Netem,
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Backend {
    Netem,
    Relay,
}

/// The probability of loss, if that is all there is, since nftables then needs no shaper.
pub fn plain_loss(impairment: &Impairment) -> Option<f64> {
    let loss = impairment.loss?;
    let alone = *impairment
        == Impairment {
            loss: Some(loss),
            ..Impairment::default()
        };
    (loss.probability >= 1.0 || (alone && loss.correlation == 0.0)).then_some(loss.probability)
}

/// The back end to use, and how it will fall short.
pub fn choose(
    preference: Preference,
    features: Features,
    impairment: &Impairment,
) -> Result<(Backend, String), Error> {
    let qdisc = if impairment.bandwidth.is_some() {
        Feature::Tbf
    } else {
        Feature::Netem
    };
    let shortfall = netem::shortfall(impairment);
    let netem = || {
        features
            .require(qdisc)
            .map(|()| (Backend::Netem, shortfall.unwrap_or_default().to_owned()))
    };
    let relay = || {
        features
            .require(Feature::Tap)
            .map(|()| (Backend::Relay, String::new()))
    };
    match preference {
        Preference::Netem => netem(),
        Preference::Relay => relay(),
        // tbf alone does not count as netem, so that one node does not mix two behaviours.
        Preference::Auto
            if features.has(Feature::Netem) && features.has(qdisc) && shortfall.is_none() =>
        {
            netem()
        }
        Preference::Auto => relay().or_else(|_| netem()).map_err(|_| {
            Error::Unsupported(format!(
                "the kernel lacks both {} and {}",
                qdisc.describe(),
                Feature::Tap.describe()
            ))
        }),
    }
}

/// The exits of the shapers that earlier stages have on a lane.
pub fn earlier_exits(stage: Stage, lane: LaneId, links: &[Link]) -> impl Iterator<Item = &Link> {
    let is_exit = move |(of, on, port)| of < stage && on == lane && port != Port::VethEntry;
    links
        .iter()
        .filter(move |link| Stage::of_link(&link.name).is_some_and(is_exit))
}

/// Whether this kernel can take the lane's packets to a shaper and back.
pub fn check_lane(
    lane: &Lane,
    features: Features,
    stage: Stage,
    links: &[Link],
) -> Result<(), Error> {
    if !lane.link.ethernet {
        let name = lane.link.name.to_string_lossy();
        return Err(Error::Unsupported(format!(
            "{name} is not an Ethernet interface, so only partition and plain loss work on it"
        )));
    }
    if lane.side == Side::Ingress || !features.has(Feature::EgressHook) {
        features.require(Feature::Redirect)?;
    }
    let purpose = match lane.side {
        Side::Ingress => "shape incoming packets",
        Side::Egress if earlier_exits(stage, lane.id(), links).next().is_some() => {
            "add to another experiment's shaping"
        }
        Side::Egress => return Ok(()),
    };
    features
        .require(Feature::NetdevTables)
        .map_err(|lack| Error::Unsupported(format!("cannot {purpose}: {lack}")))
}

pub struct Shaper {
    pub entry_index: i32,
    exit_name: CString,
    mtu: u32,
    /// `None` where the kernel does the shaping.
    relay: Option<Relay>,
}

impl Shaper {
    /// If this fails, `leftovers` removes what it made.
    pub fn create(
        backend: Backend,
        pod: &mut PodNetwork,
        stage: Stage,
        lane: &Lane,
        impairment: &Impairment,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let (entry, exit) = Port::entry_and_exit(backend);
        let (entry_name, exit_name) = (stage.link(lane.id(), entry), stage.link(lane.id(), exit));
        let relay = match backend {
            Backend::Relay => Some(
                Relay::start(&pod.netns, &entry_name, settings.memory.clone())
                    .doing("start the relay")?,
            ),
            Backend::Netem => links::create_veth(&mut pod.route, &entry_name, &exit_name)
                .map(|()| None)
                .doing("add a veth pair")?,
        };

        // With the pod's address, the exit types an incoming packet as the pod's own link would.
        // With any other, it types an outgoing one as another host's, which `divert_marked` needs.
        let mac = if lane.side == Side::Ingress {
            lane.link.mac.clone()
        } else {
            stage.source_mac().into()
        };
        let mtu = if entry == Port::Tap {
            lane.link.mtu.min(MAX_TAP_MTU)
        } else {
            lane.link.mtu
        };
        let mut bring_up =
            |name| bring_up(pod, name, &mac, mtu).doing("bring up the shaper's link");
        let entry_index = bring_up(&entry_name)?;
        let exit_index = if entry == exit {
            entry_index
        } else {
            bring_up(&exit_name)?
        };
        if lane.side == Side::Ingress || !settings.features.has(Feature::NetdevTables) {
            filters::redirect_all(&mut pod.route, exit_index, lane.link.index, lane.side)
                .doing("add a tc filter")?;
        }

        let mut shaper = Self {
            entry_index,
            exit_name,
            mtu: lane.link.mtu,
            relay,
        };
        shaper.tune(&mut pod.route, impairment)?;
        Ok(shaper)
    }

    /// Packets already inside keep their departure times.
    pub fn tune(&mut self, route: &mut Socket, impairment: &Impairment) -> Result<(), Error> {
        match &self.relay {
            Some(relay) => relay.tune(impairment).doing("tune the relay"),
            None => {
                netem::tune(route, self.entry_index, self.mtu, impairment).doing("set the qdisc")
            }
        }
    }

    /// The index of the link that feeds it, if it still works.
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

    /// Gives back what the relay holds, at once. netem has no way to.
    pub fn flush(&mut self) {
        if let Some(relay) = &mut self.relay {
            relay.stop();
        }
    }
}

fn bring_up(pod: &mut PodNetwork, name: &CStr, mac: &[u8], mtu: u32) -> io::Result<i32> {
    // Otherwise the link would get an address and a route, and send router solicitations.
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

#[cfg(test)]
mod tests {
    use faultline_proto::{Bandwidth, Chance, Delay};

    use super::{Feature as F, *};

    #[test]
    fn picks_the_back_end_that_is_exact() {
        let delay = Impairment {
            delay: Some(Delay::default()),
            ..Impairment::default()
        };
        let bursts = Impairment {
            duplicate: Some(Chance {
                probability: 0.1,
                correlation: 0.5,
            }),
            ..Impairment::default()
        };
        let corrupt = Impairment {
            corrupt: Some(Chance {
                probability: 0.1,
                correlation: 0.0,
            }),
            ..Impairment::default()
        };
        let bandwidth = Impairment {
            bandwidth: Some(Bandwidth::default()),
            ..Impairment::default()
        };
        let all = &[F::Netem, F::Tbf, F::Tap][..];
        for (preference, features, impairment, backend, falls_short) in [
            (Preference::Auto, all, delay, Backend::Netem, false),
            (Preference::Auto, all, bandwidth, Backend::Netem, false),
            (Preference::Auto, all, bursts, Backend::Relay, false),
            (Preference::Auto, all, corrupt, Backend::Relay, false),
            (
                Preference::Auto,
                &[F::Tap, F::Tbf],
                bandwidth,
                Backend::Relay,
                false,
            ),
            (
                Preference::Auto,
                &[F::Tbf],
                bandwidth,
                Backend::Netem,
                false,
            ),
            (Preference::Auto, &[F::Netem], bursts, Backend::Netem, true),
            (Preference::Netem, all, bursts, Backend::Netem, true),
            (Preference::Relay, all, delay, Backend::Relay, false),
        ] {
            let (chosen, caveat) =
                choose(preference, features.iter().copied().collect(), &impairment).unwrap();
            assert_eq!(
                (chosen, !caveat.is_empty()),
                (backend, falls_short),
                "{preference:?} {features:?} {impairment:?}"
            );
        }
    }

    #[test]
    fn names_what_the_kernel_lacks() {
        let error = |preference| {
            choose(preference, Features::from_iter([]), &Impairment::default())
                .unwrap_err()
                .to_string()
        };
        assert!(
            error(Preference::Auto).contains("CONFIG_NET_SCH_NETEM")
                && error(Preference::Auto).contains("CONFIG_TUN")
        );
        assert!(error(Preference::Relay).contains("CONFIG_TUN"));
    }
}
