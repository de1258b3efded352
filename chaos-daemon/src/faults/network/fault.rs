//! One network fault on one pod: makes the kernel match the fault's plan, and undoes that.

use std::collections::{BTreeMap, BTreeSet};

use faultline_ledger::{ActiveFault, DesiredFault, Error};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, Impairment, NetworkFault};

use super::backend::{self, Backend};
use super::capability::Capability;
use super::hooks::{self, Action};
use super::interfaces::{self, InterfaceDirection};
use super::rules::Rules;
use super::ruleset::{Plan, Ruleset};
use super::settings::Settings;
use super::shaper::{self, Shaper};
use super::stage::{InterfaceDirectionId, Stage};
use super::{ambient, cleanup, peers, rejection};
use crate::faults::data_plane::{DataPlane, Mesh};
use crate::faults::error::KernelContext;
use crate::faults::pod_network::{self, IPVLAN_L3S, PodNetwork};
use crate::kernel::links::{self, LOOPBACK, Link};
use crate::kernel::nft;
use crate::kernel::processes::{Process, Processes};
use crate::kernel::raw::TCP;
use crate::kernel::tc::filters::Direction;

pub struct Fault {
    settings: Settings,
    sandbox: Process,
    pod: PodNetwork,
    data_plane: DataPlane,
    stage: Stage,
    impairment: Impairment,
    /// A shaper is kept until the fault ends even if no rule feeds it, since it may still hold
    /// packets.
    shapers: BTreeMap<(InterfaceDirectionId, Backend), Shaper>,
    rules: Rules,
    overflowed: u64,
    caveats: BTreeSet<String>,
}

pub fn inject(
    settings: &Settings,
    tenant: &str,
    processes: &Processes,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    settings.kernel.require(Capability::NetworkChaos)?;
    let sandbox = processes
        .sandbox(desired.pod_uid)
        .ok_or(Error::PodNotRunning)?;
    let mut pod = PodNetwork::of(sandbox)?;
    let tables = nft::tables(&mut pod.netfilter).context("list the pod's nftables tables")?;
    let stage = Stage::after(tables.iter().map(|(_, name)| name.as_c_str()))?;
    let mut fault = Fault {
        settings: settings.for_fault(tenant),
        sandbox: sandbox.clone(),
        pod,
        data_plane: DataPlane::default(),
        stage,
        impairment: Impairment::default(),
        shapers: BTreeMap::new(),
        rules: Rules::new(stage),
        overflowed: 0,
        caveats: BTreeSet::new(),
    };
    fault.converge(desired)?;
    Ok(fault)
}

impl ActiveFault for Fault {
    fn converge(&mut self, desired: &DesiredFault) -> Result<(), Error> {
        let Effect::Network(wanted) = desired.effect else {
            return Err(Error::Malformed("change of kind"));
        };
        self.pod.check_sandbox(&mut self.sandbox, desired.pod_uid)?;
        let links = links::list(&mut self.pod.route).context("list the pod's interfaces")?;
        let ruleset = self.prepare(wanted, desired, &links)?;
        self.count_overflow(&links);
        self.rules.converge(&mut self.pod, ruleset, desired.until)
    }

    fn counts(&self) -> Counts {
        let [incoming, outgoing] = Direction::BOTH.map(|direction| self.rules.matched(direction));
        Counts {
            matched_packets: incoming + outgoing,
            has_matched_incoming: incoming > 0,
            has_matched_outgoing: outgoing > 0,
            overflowed_packets: self.overflowed,
            ..Counts::default()
        }
    }

    fn caveat(&self) -> String {
        let findings = self.shapers.values().filter_map(Shaper::lateness);
        let lateness = findings.max_by_key(|finding| finding.milliseconds);
        let lateness = lateness.map(|finding| finding.to_string());
        let lines: Vec<&str> = self
            .caveats
            .iter()
            .map(String::as_str)
            .chain(self.rules.caveat())
            .chain(lateness.as_deref())
            .collect();
        lines.join("\n")
    }

    fn recover(mut self: Box<Self>) -> Counts {
        // Whatever fails here, dropping `self` removes the rest.
        let _ = self.rules.stop_matching(&mut self.pod);
        let links = links::list(&mut self.pod.route).unwrap_or_default();
        self.count_overflow(&links);
        self.shapers.values_mut().for_each(Shaper::flush);
        self.counts()
    }
}

impl Fault {
    /// Sets up the shapers, and returns the rules to write. No packet is affected until then.
    fn prepare(
        &mut self,
        wanted: &NetworkFault,
        desired: &DesiredFault,
        links: &[Link],
    ) -> Result<Ruleset, Error> {
        let impairment = wanted.impairment.ok_or(Error::Malformed("impairment"))?;
        if impairment != self.impairment {
            for shaper in self.shapers.values_mut() {
                shaper.configure(&mut self.pod.route, &impairment)?;
            }
            self.impairment = impairment;
        }
        self.caveats.clear();
        let (wanted, ambient_mark) = self.fit_to_data_plane(wanted);
        let interfaces = interfaces::select(&wanted, links)?;
        let mut peers =
            peers::resolve(&wanted, desired.sets, || pod_network::node_addresses(links))?;
        let loopback = links.iter().find(|link| link.index == LOOPBACK);
        if ambient_mark.is_some() {
            ambient::add_peers(&mut peers, links);
        }

        let mut plan = Plan::new(self.stage, self.settings.kernel.features, &peers);
        let mut has_application = [false; 2];
        for interface in &interfaces {
            let action = self.action(&wanted, |fault| fault.interface_shaper(interface, links))?;
            let mut point = hooks::on_interface(interface, action, self.stage);
            let direction = interface.direction;
            // A pod has one loopback link, so only one interface's rules can apply there.
            if let Some((mark, link)) = ambient_mark.zip(loopback)
                && !std::mem::replace(&mut has_application[direction as usize], true)
            {
                let on_loopback = InterfaceDirection {
                    direction,
                    link,
                    rules: Vec::new(),
                };
                let action = self.action(&wanted, |fault| {
                    fault.shaper(&on_loopback, Backend::Relay, links)
                })?;
                ambient::add(&mut plan, interface, action, self.stage, mark);
                // A partition also cuts the tunnel where it can, since twice is no worse than once.
                if action != Action::Drop(1.0) {
                    point = point.except(ambient::covered(direction));
                }
            }
            if action == Action::Reject {
                point = point.except([nft::conditions::is_tcp()]);
                for point in rejection::on_interface(interface.link, self.stage) {
                    plan.add(interface, action, point);
                }
            }
            plan.add(interface, action, point);
            if interface.link.is_ipvlan_l3s && (direction == Direction::Ingress || wanted.reject) {
                self.caveats.insert(IPVLAN_L3S.into());
            }
        }
        for ((interface, _), shaper) in &self.shapers {
            if interface.direction == Direction::Egress && interface.link != LOOPBACK {
                plan.add_chain(hooks::way_back(
                    shaper.exit_name(),
                    interface.link,
                    self.stage,
                ));
            }
        }
        Ok(plan.finish())
    }

    /// Returns the fault with only the rules that apply in this pod. Under Istio's ambient mode,
    /// if some rule needs a TCP port, it returns ztunnel's mark too.
    fn fit_to_data_plane(&mut self, wanted: &NetworkFault) -> (NetworkFault, Option<u32>) {
        let mut rules = wanted.egress.iter().chain(&wanted.ingress);
        let is_hidden = rules.any(ambient::is_hidden);
        let mesh = is_hidden.then(|| self.data_plane.mesh(&self.pod)).flatten();
        let mut fitted = wanted.clone();
        for rules in [&mut fitted.egress, &mut fitted.ingress] {
            rules.retain(|rule| match mesh {
                _ if !rule.is_behind_service => true,
                // A mesh takes only TCP.
                Some(mesh) if rule.protocol == u32::from(TCP) => {
                    matches!(mesh, Mesh::Sidecar { .. })
                }
                _ => self.data_plane.balances_at_socket(&self.sandbox),
            });
        }
        let Some(Mesh::Ambient { mark }) = mesh else {
            return (fitted, None);
        };
        let missing = self.settings.kernel.require(Capability::AmbientPorts).err();
        self.caveats
            .extend(missing.as_ref().map(ToString::to_string));
        (fitted, missing.is_none().then_some(mark))
    }

    /// `shaper` is called only if the fault needs one, and returns the index of its entry link.
    fn action(
        &mut self,
        wanted: &NetworkFault,
        shaper: impl FnOnce(&mut Self) -> Result<i32, Error>,
    ) -> Result<Action, Error> {
        match backend::plain_loss(&self.impairment) {
            Some(_) if wanted.reject => self
                .settings
                .kernel
                .require(Capability::Reject)
                .map(|()| Action::Reject),
            Some(probability) => Ok(Action::Drop(probability)),
            None => shaper(self).map(Action::Shape),
        }
    }

    fn interface_shaper(
        &mut self,
        interface: &InterfaceDirection,
        links: &[Link],
    ) -> Result<i32, Error> {
        let kernel = self.settings.kernel;
        let (backend, caveat) =
            backend::choose(kernel.preference, kernel.features, &self.impairment)?;
        self.caveats
            .extend(Some(caveat).filter(|caveat| !caveat.is_empty()));
        shaper::check_support(interface, kernel)?;
        self.shaper(interface, backend, links)
    }

    /// Finds or creates the interface's shaper, and returns the index of its entry link.
    fn shaper(
        &mut self,
        interface: &InterfaceDirection,
        backend: Backend,
        links: &[Link],
    ) -> Result<i32, Error> {
        let key = (interface.id(), backend);
        if let Some(shaper) = self.shapers.get(&key) {
            return shaper.entry(links);
        }
        let shaper = Shaper::create(
            backend,
            &mut self.pod,
            self.stage,
            interface,
            &self.impairment,
            &self.settings,
        )?;
        Ok(self.shapers.entry(key).or_insert(shaper).entry_index)
    }

    fn count_overflow(&mut self, links: &[Link]) {
        let overflowed = self.shapers.values().map(|shaper| shaper.overflowed(links));
        self.overflowed = self.overflowed.max(overflowed.sum());
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        let shapers = std::mem::take(&mut self.shapers).into_values();
        if let Err(error) = cleanup::remove_stage(&mut self.pod, self.stage, shapers) {
            tracing::warn!(%error, "part of a recovered fault stays until its deadline");
        }
    }
}
