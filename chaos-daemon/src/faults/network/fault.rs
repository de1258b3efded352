//! One network fault on one pod: makes the kernel match the fault's plan, and undoes that.

use std::collections::BTreeMap;

use faultline_ledger::{ActiveFault, BootTime, DesiredFault, Error};
use faultline_proto::definition::Effect;
use faultline_proto::{Counts, Impairment, NetworkFault};

use super::backend::{self, Backend};
use super::features::Feature;
use super::interfaces::{self, InterfaceDirection};
use super::ruleset::{Action, Plan};
use super::settings::Settings;
use super::shaper::{self, Shaper};
use super::stage::{InterfaceDirectionId, Stage};
use super::{cleanup, mark_filter, peers};
use crate::clock;
use crate::faults::error::KernelContext;
use crate::faults::pod_network::{self, PodNetwork};
use crate::kernel::links::{self, Link};
use crate::kernel::nft::{self, Table, Transaction};
use crate::kernel::processes::{Process, Processes};
use crate::kernel::tc::filters::Direction;

pub struct Fault {
    settings: Settings,
    sandbox: Process,
    pod: PodNetwork,
    stage: Stage,
    impairment: Impairment,
    /// A shaper is kept until the fault ends even if no rule feeds it, since it may still hold
    /// packets.
    shapers: BTreeMap<(InterfaceDirectionId, Backend), Shaper>,
    /// Where the tc filters send each link's marked packets, on kernels with no egress hook.
    mark_filters: BTreeMap<i32, Option<i32>>,
    tables: Vec<Table>,
    until: BootTime,
    /// The packets that were counted by tables that have since been replaced.
    matched_earlier: u64,
    counts: Counts,
    caveat: String,
}

pub fn inject(
    settings: &Settings,
    tenant: &str,
    processes: &Processes,
    desired: &DesiredFault,
) -> Result<Fault, Error> {
    settings.features.require(Feature::Nftables)?;
    let sandbox = processes
        .sandbox(desired.pod_uid)
        .ok_or(Error::PodNotRunning)?;
    let mut pod = PodNetwork::of(sandbox)?;
    let tables = nft::tables(&mut pod.netfilter).context("list the pod's nftables tables")?;
    let mut fault = Fault {
        settings: Settings {
            relay_budget: settings
                .relay_budget
                .for_fault(tenant, settings.bytes_per_fault),
            ..settings.clone()
        },
        sandbox: sandbox.clone(),
        pod,
        stage: Stage::after(tables.iter().map(|(_, name)| name.as_c_str()))?,
        impairment: Impairment::default(),
        shapers: BTreeMap::new(),
        mark_filters: BTreeMap::new(),
        tables: Vec::new(),
        until: BootTime::default(),
        matched_earlier: 0,
        counts: Counts::default(),
        caveat: String::new(),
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
        let tables = self.prepare(wanted, desired, &links)?;
        let intact = self
            .update_counts(&links)
            .context("read the fault's counters")?;

        let mut transaction = Transaction::default();
        let rewrite = tables != self.tables;
        if rewrite {
            self.tables
                .iter()
                .for_each(|table| transaction.delete(table.family, &table.name));
            for table in &tables {
                transaction.create(table);
            }
        } else if !intact {
            return Err(Error::Unsupported(
                "something in the pod removed the fault's rules".into(),
            ));
        }
        if rewrite || desired.until != self.until {
            let remaining = desired.until.since(clock::now());
            for table in &tables {
                transaction.set_live_timeout(table, remaining);
            }
        }
        transaction
            .commit(&mut self.pod.netfilter)
            .context("write the nftables rules")?;
        if rewrite {
            self.matched_earlier = self.counts.matched_packets;
        }
        self.tables = tables;
        self.until = desired.until;
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.counts
    }

    fn caveat(&self) -> String {
        self.caveat.clone()
    }

    fn recover(mut self: Box<Self>) -> Counts {
        // The rules that bring packets back must outlast the shapers, so this only empties the live
        // set, which stops the matching. Whatever fails here, dropping `self` removes the rest.
        let mut transaction = Transaction::default();
        self.tables
            .iter()
            .for_each(|table| transaction.set_live_timeout(table, std::time::Duration::ZERO));
        let _ = transaction.commit(&mut self.pod.netfilter);
        let links = links::list(&mut self.pod.route).unwrap_or_default();
        let _ = self.update_counts(&links);
        self.shapers.values_mut().for_each(Shaper::flush);
        self.counts
    }
}

impl Fault {
    /// Sets up the shapers and filters, and returns the tables to write. No packet is affected
    /// until those tables are written.
    fn prepare(
        &mut self,
        wanted: &NetworkFault,
        desired: &DesiredFault,
        links: &[Link],
    ) -> Result<Vec<Table>, Error> {
        let impairment = wanted.impairment.ok_or(Error::Malformed("impairment"))?;
        let interfaces = interfaces::select(wanted, links)?;
        let peers = peers::resolve(wanted, desired.sets, || pod_network::node_addresses(links))?;
        let features = self.settings.features;

        if impairment != self.impairment {
            for shaper in self.shapers.values_mut() {
                shaper.configure(&mut self.pod.route, &impairment)?;
            }
            self.impairment = impairment;
        }
        self.caveat.clear();
        let mut actions = Vec::new();
        for interface in &interfaces {
            let action = match backend::plain_loss(&impairment) {
                Some(_) if wanted.reject => {
                    features.require(Feature::Reject)?;
                    Action::Reject
                }
                Some(probability) => Action::Drop(probability),
                None => Action::Shape(self.shaper_for(interface, links)?),
            };
            if interface.direction == Direction::Egress && !features.has(Feature::EgressHook) {
                self.set_mark_filter(interface.link.index, action)?;
            }
            actions.push((interface, action));
        }
        let exits = self
            .shapers
            .iter()
            .map(|((interface, _), shaper)| (*interface, shaper.exit_name().to_owned()))
            .collect();
        Ok(Plan {
            stage: self.stage,
            features,
            actions,
            peers: &peers,
            exits,
            links,
        }
        .tables())
    }

    /// Finds or creates the interface's shaper, and returns the index of its entry link.
    fn shaper_for(&mut self, interface: &InterfaceDirection, links: &[Link]) -> Result<i32, Error> {
        let Settings {
            features,
            preference,
            ..
        } = self.settings;
        let (backend, caveat) = backend::choose(preference, features, &self.impairment)?;
        self.caveat = caveat;
        let key = (interface.id(), backend);
        if let Some(shaper) = self.shapers.get(&key) {
            return shaper.entry(links);
        }
        shaper::check_support(interface, features, self.stage, links)?;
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

    fn set_mark_filter(&mut self, link: i32, action: Action) -> Result<(), Error> {
        let to = match action {
            Action::Drop(_) | Action::Reject => None,
            Action::Shape(entry) => Some(entry),
        };
        if self.mark_filters.insert(link, to) == Some(to) {
            return Ok(());
        }
        self.settings.features.require(Feature::BpfFilter)?;
        mark_filter::set(&mut self.pod.route, link, self.stage, to).context("add a tc filter")
    }

    /// Updates the counts, and returns whether every rule is still there.
    fn update_counts(&mut self, links: &[Link]) -> std::io::Result<bool> {
        let mut matched = self.matched_earlier;
        let mut intact = true;
        for table in &self.tables {
            let stats = nft::table_stats(&mut self.pod.netfilter, table)?;
            matched += stats.packets;
            let written: usize = table.chains.iter().map(|chain| chain.rules.len()).sum();
            intact &= stats.rules == written;
        }
        let overflowed = self
            .shapers
            .values()
            .map(|shaper| shaper.overflowed(links))
            .sum();
        self.counts.matched_packets = self.counts.matched_packets.max(matched);
        self.counts.overflowed_packets = self.counts.overflowed_packets.max(overflowed);
        Ok(intact)
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        if let Err(error) = cleanup::remove(&mut self.pod, |stage| stage == self.stage) {
            tracing::warn!(%error, "part of a recovered fault stays until its deadline");
        }
    }
}
