//! Decides which end applies the fault to each packet between the source pods and the target pods.
//!
//! Both ends apply a partition, because dropping a packet twice is harmless. The sender applies any
//! other fault, except at the ports of a Service that also has unselected backends. The sender
//! cannot know which backend such a packet will reach, so the receiver applies the fault.

use std::collections::BTreeSet;
use std::net::IpAddr;

use faultline_api::network_chaos::{Action, Direction, NetworkChaos, Protocol};
use faultline_api::status::TrafficDirection;

use super::externals::{self, Externals};
use super::impairment;
use super::rules::{Peer, Port, Range, Rules, Traffic};
use super::services::{self, ServicePort};
use super::warnings;
use crate::cluster::pod::Pod;
use crate::cluster::service::Route;
use crate::faults::backends;
use crate::faults::fault::PlanInput;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Source,
    Target,
}

/// The source pods or the target pods, as the pods at the other end see them.
struct PeerGroup<'a> {
    device: &'a str,
    /// All traffic with this group that the fault covers.
    traffic: Vec<Traffic>,
    /// Traffic to this group that the sender skips, because this group applies the fault on
    /// ingress.
    deferred_to_group: Vec<Traffic>,
    /// Traffic from this group to which the receiver must apply the fault on ingress.
    deferred_by_group: Vec<Traffic>,
    /// Traffic from this group to which the group has already applied the fault on egress.
    applied_by_group: Vec<Traffic>,
}

pub struct Flows<'a> {
    spec: &'a NetworkChaos,
    sources: PeerGroup<'a>,
    targets: PeerGroup<'a>,
    externals: Externals,
    /// Traffic with the external targets, or with any address if the spec names no other end.
    outside: Vec<Traffic>,
    /// The backends of the Services at which the receiver applies the fault.
    receivers: BTreeSet<IpAddr>,
    pub warnings: Vec<String>,
}

impl<'a> Flows<'a> {
    pub fn new(
        spec: &'a NetworkChaos,
        sources: &[&Pod],
        targets: &[&Pod],
        input: &PlanInput,
    ) -> Self {
        let mut externals = Externals::resolve(&spec.external_targets, input);
        let source_services = services::service_ports(sources, input.cluster);
        let target_services = services::service_ports(targets, input.cluster);
        let routes = source_services
            .iter()
            .chain(&target_services)
            .map(|service_port| &service_port.route)
            .chain(&externals.routes);
        let mut ports: Vec<Range> = spec.ports.iter().copied().flat_map(Range::all_of).collect();
        let named = routes.filter(|route| ports.iter().any(|range| range.contains(route.port)));
        let behind: BTreeSet<Port> = named.flat_map(Route::backend_ports).collect();
        ports.extend(behind.into_iter().map(Range::from));

        let mut receiving: Vec<&ServicePort> = Vec::new();
        if spec.target.is_some() {
            receiving.extend(
                target_services
                    .iter()
                    .filter(|_| spec.direction != Direction::From),
            );
            receiving.extend(
                source_services
                    .iter()
                    .filter(|_| spec.direction != Direction::To),
            );
        }
        // Only the sender can apply a rate limit, because several receivers cannot share one.
        let limits_senders =
            spec.action == Action::Bandwidth || (spec.rate.is_some() && spec.uses("rate"));
        let receivers_can_act = !limits_senders && spec.action != Action::Partition;
        let receiver_ports = if receivers_can_act {
            services::ambiguous_ports(&receiving)
        } else {
            BTreeSet::new()
        };

        let receivers = receiving
            .iter()
            .filter(|service_port| !service_port.is_exclusive && !limits_senders)
            .flat_map(|service_port| service_port.route.backends.iter().map(|(ip, _)| *ip));
        let mut warnings = std::mem::take(&mut externals.warnings);
        warnings.extend(warnings::of_services(&receiving, limits_senders));
        if spec.target.is_some() {
            warnings.extend(warnings::of_groups(&[sources, targets].concat()));
            let may_reply = (spec.direction != Direction::From && !source_services.is_empty())
                || (spec.direction != Direction::To && !target_services.is_empty());
            // The client's end of a partition drops the replies, whatever their address was.
            if may_reply && spec.action != Action::Partition {
                warnings.push(warnings::MAY_BE_MASQUERADED.into());
            }
        }

        let anything = (spec.target.is_none() && spec.external_targets.is_empty())
            .then(|| Traffic::with(&Peer::Any));
        let direct = Traffic::grouped(externals.endpoints.iter().copied())
            .into_iter()
            .chain(anything);
        let outside = direct
            .flat_map(|traffic| traffic.limited_to(&ports))
            .chain(services::traffic(externals.routes.iter(), &ports))
            .chain(behind_services(spec, &externals, input));
        Self {
            spec,
            sources: PeerGroup::new(
                spec.device.name(),
                sources,
                &source_services,
                &receiver_ports,
                &ports,
            ),
            targets: PeerGroup::new(
                spec.target_device.name(),
                targets,
                &target_services,
                &receiver_ports,
                &ports,
            ),
            outside: outside.collect(),
            receivers: receivers.collect(),
            externals,
            warnings,
        }
    }

    pub fn has_both_ends(&self) -> bool {
        let exists = |traffic: &[Traffic]| traffic.iter().any(|traffic| !traffic.peer.is_empty());
        exists(&self.sources.traffic) && (exists(&self.targets.traffic) || exists(&self.outside))
    }

    /// Returns the pod's egress and ingress rules.
    pub fn rules(&self, pod: &Pod, roles: &BTreeSet<Role>) -> (Rules<'a>, Rules<'a>) {
        let to = self.spec.direction != Direction::From;
        let from = self.spec.direction != Direction::To;
        let is_source = roles.contains(&Role::Source);
        let is_target = roles.contains(&Role::Target);
        // Each pair is the pod's own group and the group that the pod sends to or receives from.
        let pairs = |as_source: bool, as_target: bool| {
            let source = (is_source && as_source).then_some((&self.sources, &self.targets));
            source
                .into_iter()
                .chain((is_target && as_target).then_some((&self.targets, &self.sources)))
        };
        let sends = pairs(to, from);
        let receives = pairs(from, to);

        let mut egress = Rules::default();
        let mut ingress = Rules::default();
        if self.spec.exempt_kubelet_probes {
            let probes: Vec<_> = pod
                .template
                .probe_ports
                .iter()
                .map(|port| Traffic::on_port(&Peer::Node, (Protocol::Tcp, *port)))
                .collect();
            for device in pairs(true, true)
                .map(|(own, _)| own.device)
                .collect::<BTreeSet<_>>()
            {
                egress.spare(device, &probes);
                ingress.spare(device, &probes);
            }
        }

        sends
            .clone()
            .for_each(|(own, other)| egress.spare(own.device, &other.deferred_to_group));
        sends.for_each(|(own, other)| egress.hit(own.device, &other.traffic));
        if self.spec.action == Action::Partition {
            receives.for_each(|(own, other)| ingress.hit(own.device, &other.traffic));
        } else {
            receives
                .clone()
                .for_each(|(own, other)| ingress.hit(own.device, &other.deferred_by_group));
            receives.for_each(|(own, other)| ingress.spare(own.device, &other.applied_by_group));
            let is_outside =
                self.spec.external_targets.is_empty() || self.externals.covers(&pod.ips);
            if is_source && to && is_outside {
                ingress.spare(self.sources.device, &self.sources.applied_by_group);
            }
        }
        if is_source && to {
            egress.hit(self.sources.device, &self.outside);
        }
        if is_source && from {
            ingress.hit(self.sources.device, &self.outside);
        }
        (egress, ingress)
    }

    /// Returns the directions in which the pod should have matches, if the two ends talk at all.
    pub fn expected(
        &self,
        pod: &Pod,
        roles: &BTreeSet<Role>,
        egress: &Rules,
    ) -> Vec<TrafficDirection> {
        let direction = self.spec.direction;
        let is_source = roles.contains(&Role::Source);
        // Only the end that speaks first has matches, since nothing is answered.
        let loses_all = impairment::of(self.spec)
            .loss
            .is_some_and(|loss| loss.probability >= 1.0);
        if self.spec.rejects() || (loses_all && direction == Direction::Both) {
            return Vec::from_iter(
                self.spec
                    .target
                    .is_none()
                    .then_some(TrafficDirection::Either),
            );
        }
        // A sender has none if all its calls go through a Service whose receivers apply the fault.
        let sends = egress.hits_anything() && self.receivers.is_empty();
        let receives = pod.ips.iter().any(|ip| self.receivers.contains(ip))
            || (is_source && direction != Direction::To && !self.outside.is_empty());
        let outgoing = sends.then_some(TrafficDirection::Outgoing);
        let incoming = receives.then_some(TrafficDirection::Incoming);
        outgoing.into_iter().chain(incoming).collect()
    }
}

fn behind_services(spec: &NetworkChaos, externals: &Externals, input: &PlanInput) -> Vec<Traffic> {
    let found = backends::find(
        input.cluster,
        externals::coverage(spec, &externals.addresses),
    );
    let mut traffic = Traffic::grouped(found);
    for traffic in &mut traffic {
        traffic.is_behind_service = true;
    }
    traffic
}

impl<'a> PeerGroup<'a> {
    fn new(
        device: &'a str,
        pods: &[&Pod],
        service_ports: &[ServicePort],
        receiver_ports: &BTreeSet<Port>,
        ports: &[Range],
    ) -> Self {
        let peer = Peer::of(pods.iter().flat_map(|pod| &pod.ips).copied());
        let exclusive = || {
            service_ports
                .iter()
                .filter(|service_port| service_port.is_exclusive)
                .map(|service_port| &service_port.route)
        };
        let sender_routes = exclusive().filter(|route| {
            !route
                .backend_ports()
                .any(|port| receiver_ports.contains(&port))
        });
        Self {
            device,
            traffic: [
                Traffic::with(&peer).limited_to(ports),
                services::traffic(sender_routes, ports),
            ]
            .concat(),
            deferred_to_group: receiver_ports
                .iter()
                .map(|port| Traffic::to_port(&peer, *port))
                .collect(),
            deferred_by_group: receiver_ports
                .iter()
                .flat_map(|port| Traffic::on_port(&peer, *port).limited_to(ports))
                .collect(),
            applied_by_group: [
                vec![Traffic::with(&peer)],
                services::traffic(exclusive(), &[]),
            ]
            .concat(),
        }
    }
}
