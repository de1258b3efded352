//! One fault's rules as they are in the kernel: writes them, moves their deadline and reads their
//! counters.

use std::io;
use std::time::Duration;

use faultline_ledger::{BootTime, Error};

use super::programs::Programs;
use super::ruleset::{self, Ruleset};
use super::stage::Stage;
use crate::clock;
use crate::faults::error::KernelContext;
use crate::faults::pod_network::PodNetwork;
use crate::kernel::links;
use crate::kernel::nft::{self, Transaction};
use crate::kernel::tc::filters::Direction;

/// Packets by `Direction`.
type Matched = [u64; 2];

pub struct Rules {
    stage: Stage,
    written: Ruleset,
    programs: Option<Programs>,
    until: BootTime,
    /// The count of the tables that have since been replaced.
    earlier: Matched,
    /// The count of the current tables and those before them.
    in_tables: Matched,
    in_programs: Matched,
}

impl Rules {
    pub fn new(stage: Stage) -> Self {
        Self {
            stage,
            written: Ruleset::default(),
            programs: None,
            until: BootTime::default(),
            earlier: Matched::default(),
            in_tables: Matched::default(),
            in_programs: Matched::default(),
        }
    }

    pub fn converge(
        &mut self,
        pod: &mut PodNetwork,
        wanted: Ruleset,
        until: BootTime,
    ) -> Result<(), Error> {
        let intact = self.count(pod).context("read the fault's counters")?;
        let rewrite = wanted != self.written;
        if !rewrite && !intact {
            return Err(Error::Unsupported(
                "something in the pod removed the fault's rules".into(),
            ));
        }
        let mut transaction = Transaction::default();
        if rewrite {
            // The programs come first, since a table may pass packets on to them.
            self.write_programs(pod, &wanted)
                .context("add the eBPF filters")?;
            for table in &self.written.tables {
                transaction.delete(table.family, &table.name);
            }
            wanted
                .tables
                .iter()
                .for_each(|table| transaction.create(table));
            self.written = wanted;
            self.earlier = self.in_tables;
        }
        if rewrite || until != self.until {
            self.commit(pod, transaction, until.since(clock::now()))
                .context("write the nftables rules")?;
            self.until = until;
        }
        Ok(())
    }

    /// Matches nothing more. The rules that bring packets back from a shaper go on working.
    pub fn stop_matching(&mut self, pod: &mut PodNetwork) -> io::Result<()> {
        self.commit(pod, Transaction::default(), Duration::ZERO)?;
        self.count(pod).map(drop)
    }

    pub fn matched(&self, direction: Direction) -> u64 {
        self.in_tables[direction as usize] + self.in_programs[direction as usize]
    }

    pub fn caveat(&self) -> Option<&'static str> {
        self.programs.as_ref()?.caveat()
    }

    fn write_programs(&mut self, pod: &mut PodNetwork, wanted: &Ruleset) -> io::Result<()> {
        let Some(table) = &wanted.programs else {
            self.programs = None;
            return Ok(());
        };
        let programs = match &mut self.programs {
            Some(programs) => programs,
            none => none.insert(Programs::new(self.stage)?),
        };
        // The list is new, so that it has the shapers that were just added.
        let links = links::list(&mut pod.route)?;
        programs.write(&mut pod.route, table, &links)
    }

    fn commit(
        &self,
        pod: &mut PodNetwork,
        mut transaction: Transaction,
        live: Duration,
    ) -> io::Result<()> {
        let end = clock::after(live);
        for table in &self.written.tables {
            transaction.set_live_timeout(table, live);
        }
        transaction.commit(&mut pod.netfilter)?;
        let mut programs = self.programs.iter();
        programs.try_for_each(|programs| programs.set_live_timeout(end.since(clock::now())))
    }

    /// Updates the counts, and returns whether every rule is still there.
    fn count(&mut self, pod: &mut PodNetwork) -> io::Result<bool> {
        let mut matched = self.earlier;
        let mut intact = true;
        for table in &self.written.tables {
            let stats = nft::table_stats(&mut pod.netfilter, table)?;
            for (chain, packets) in stats.counters {
                matched[ruleset::direction_of(&chain) as usize] += packets;
            }
            let written: usize = table.chains.iter().map(|chain| chain.rules.len()).sum();
            intact &= stats.rules == written;
        }
        for direction in Direction::BOTH {
            let at = direction as usize;
            self.in_tables[at] = self.in_tables[at].max(matched[at]);
            if let Some(programs) = &self.programs {
                self.in_programs[at] = self.in_programs[at].max(programs.matched(direction)?);
            }
        }
        match &mut self.programs {
            Some(programs) if intact => programs.check(&mut pod.route),
            _ => Ok(intact),
        }
    }
}
