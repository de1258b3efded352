//! Compiles the chains of a netdev table into eBPF classifiers, for kernels whose nftables lacks
//! their hooks. So the same rules run on every kernel.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use faultline_bpf::Register::{R0, R1, R2, R3, R4, R5, Stack};
use faultline_bpf::{Assembler, Helper, Label, Map, MapKind, Program, ProgramKind, Test, Width};
use nix::time::{ClockId, clock_gettime};

use super::packet::{self, BUFFER, Offset, PACKET};
use crate::kernel::nft::{Chain, Expr, Hook, LIVE_SET, Table};

/// The verdicts that leave the packet to the next filter, and that drop it.
const CONTINUE: i32 = -1;
const DROP: i32 = 2;
/// A key in the map of all sets is a prefix length, the set's number and an address.
const KEY_BYTES: usize = 24;
const KEY: i16 = -48;
const DEADLINE: u16 = 0;

/// The deadline and the counters, which outlast the programs that use them.
pub struct State(Map<4, 8>);

impl State {
    pub fn new(counters: u16) -> io::Result<Self> {
        Map::create(MapKind::Array, usize::from(counters) + 1).map(Self)
    }

    /// Makes the live set count as filled for `time`.
    pub fn set_live_timeout(&self, time: Duration) -> io::Result<()> {
        let end = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?).saturating_add(time);
        let nanos = u64::try_from(end.as_nanos()).unwrap_or(u64::MAX);
        self.0
            .set(u32::from(DEADLINE).to_ne_bytes(), nanos.to_ne_bytes())
    }

    pub fn counter(&self, number: u16) -> io::Result<u64> {
        self.0
            .get((u32::from(number) + 1).to_ne_bytes())
            .map(u64::from_ne_bytes)
    }
}

/// Holds a program for as long as this value exists. The filter has only a stub that calls it, so
/// a killed daemon's filter does nothing.
pub struct Holder(Map<4, 4>);

impl Holder {
    /// Returns an empty holder, and its stub.
    pub fn new() -> io::Result<(Self, Program)> {
        let map = Map::create(MapKind::Programs, 1)?;
        let mut code = Assembler::default();
        code.set_map(R2, &map);
        code.set(R3, 0);
        code.call(Helper::TailCall);
        code.exit_with(CONTINUE);
        let stub = Program::load(ProgramKind::Classifier, code)?;
        Ok((Self(map), stub))
    }

    /// Replaces the program in one step.
    pub fn set(&self, program: &Program) -> io::Result<()> {
        self.0.set([0; 4], program.descriptor().to_ne_bytes())
    }
}

pub struct Compiler<'a> {
    table: &'a Table,
    state: &'a State,
    sets: Map<KEY_BYTES, 1>,
    /// Returns which of the state's counters a chain counts in.
    counter_of: fn(&CStr) -> u16,
}

impl<'a> Compiler<'a> {
    pub fn new(
        table: &'a Table,
        state: &'a State,
        counter_of: fn(&CStr) -> u16,
    ) -> io::Result<Self> {
        let entries = table.sets.iter().map(|set| set.networks.len()).sum();
        let sets = Map::create(MapKind::Prefixes, entries)?;
        for (number, set) in (0_i32..).zip(&table.sets) {
            for network in &set.networks {
                let mut key = [0; KEY_BYTES];
                key[..4].copy_from_slice(&(32 + u32::from(network.prefix_len())).to_ne_bytes());
                key[4..8].copy_from_slice(&number.to_ne_bytes());
                match network.addr() {
                    IpAddr::V4(ip) => key[8..12].copy_from_slice(&ip.octets()),
                    IpAddr::V6(ip) => key[8..].copy_from_slice(&ip.octets()),
                }
                sets.set(key, [0])?;
            }
        }
        Ok(Self {
            table,
            state,
            sets,
            counter_of,
        })
    }

    /// Loads the chains at one hook, on a link whose IP header is at the offset `network`.
    pub fn load(&self, hook: &Hook, network: i32) -> io::Result<Program> {
        let mut code = Assembler::default();
        code.set(PACKET, R1);
        for offset in [0, 8, 16] {
            code.store((Stack, KEY + offset), Width::U64, 0);
        }
        packet::find_transport(&mut code, network);

        let mut bases: Vec<(i32, &Chain)> = Vec::new();
        for chain in &self.table.chains {
            let here = chain.hook.as_ref().filter(|(at, _)| at == hook);
            bases.extend(here.map(|(_, priority)| (*priority, chain)));
        }
        bases.sort_by_key(|(priority, _)| *priority);
        for (_, base) in bases {
            let end = code.label();
            let mut writer = Writer {
                compiler: self,
                code: &mut code,
                network,
                end,
                gotos: BTreeMap::new(),
            };
            writer.chain(base)?;
            while let Some((name, label)) = writer.gotos.pop_first() {
                let chain = self.table.chains.iter().find(|chain| *chain.name == *name);
                writer.code.place(label);
                writer.chain(chain.ok_or_else(|| unsupported(&name))?)?;
            }
            code.place(end);
        }
        code.exit_with(CONTINUE);
        Program::load(ProgramKind::Classifier, code)
    }
}

fn unsupported(what: &impl std::fmt::Debug) -> io::Error {
    io::Error::other(format!("{what:?} has no form in eBPF"))
}

/// Returns up to 8 bytes as a number, which compares as nftables compares the bytes.
fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn narrow<T: TryFrom<u32>>(number: u32) -> io::Result<T> {
    number.try_into().map_err(|_| unsupported(&number))
}

/// Writes one base chain, and the chains that it goes to.
struct Writer<'a> {
    compiler: &'a Compiler<'a>,
    code: &'a mut Assembler,
    network: i32,
    /// Where a packet goes on once these chains have accepted it.
    end: Label,
    gotos: BTreeMap<&'a CStr, Label>,
}

impl<'a> Writer<'a> {
    fn chain(&mut self, chain: &'a Chain) -> io::Result<()> {
        for rule in &chain.rules {
            let miss = self.code.label();
            let mut rest = &rule[..];
            while !rest.is_empty() {
                rest = self.step(rest, &chain.name, miss)?;
            }
            self.code.place(miss);
        }
        self.code.jump(self.end);
        Ok(())
    }

    /// Writes the first test or statement, and returns what follows it.
    fn step(&mut self, rule: &'a [Expr], chain: &CStr, miss: Label) -> io::Result<&'a [Expr]> {
        match rule {
            [Expr::Count, rest @ ..] => {
                self.state_entry((self.compiler.counter_of)(chain) + 1, miss);
                self.code.set(R1, 1);
                self.code.add_atomically(R0, R1);
                Ok(rest)
            }
            [Expr::Accept] => {
                self.keep_reachable(miss);
                self.code.jump(self.end);
                Ok(&[])
            }
            [Expr::Goto(name)] => {
                self.keep_reachable(miss);
                let label = *self.gotos.entry(name).or_insert_with(|| self.code.label());
                self.code.jump(label);
                Ok(&[])
            }
            [Expr::Drop] => {
                self.keep_reachable(miss);
                self.code.exit_with(DROP);
                Ok(&[])
            }
            [Expr::Load(value), statement, rest @ ..] => {
                self.store(value, statement, miss).map(|()| rest)
            }
            [load, test, rest @ ..] => self.test(load, test, miss).map(|()| rest),
            _ => Err(unsupported(&rule)),
        }
    }

    /// The kernel refuses code that no jump leads to, as that after a rule with no test would be.
    /// This jump is never taken.
    fn keep_reachable(&mut self, label: Label) {
        self.code.set(R1, 0);
        self.code.jump_if(R1, Test::NotEqual, 0, label);
    }

    fn test(&mut self, load: &Expr, test: &Expr, miss: Label) -> io::Result<()> {
        match (load, test) {
            (Expr::LoadEtherType, Expr::IsNotIn(set)) if **set == *LIVE_SET => {
                self.miss_if_live(miss)
            }
            (Expr::LoadNetwork(offset, length), Expr::IsIn(set) | Expr::IsNotIn(set)) => {
                self.look_up(set, narrow(*offset)?, narrow(*length)?, miss)?;
                let fails = if matches!(test, Expr::IsIn(_)) {
                    Test::Equal
                } else {
                    Test::NotEqual
                };
                self.code.jump_if(R0, fails, 0, miss);
            }
            _ => {
                self.load(load, miss)?;
                let conditions: &[(Test, &[u8])] = match test {
                    Expr::Is(value) => &[(Test::Equal, value)],
                    Expr::IsNot(value) => &[(Test::NotEqual, value)],
                    Expr::IsBelow(value) => &[(Test::Below, value)],
                    Expr::IsWithin(first, last) => &[(Test::AtLeast, first), (Test::AtMost, last)],
                    _ => return Err(unsupported(test)),
                };
                // The verifier follows the branch that falls through, and can put off only 8,192
                // others. Falling through to the miss leaves it one for each rule.
                for (holds, value) in conditions {
                    let hit = self.code.label();
                    self.code.set_wide(R1, number(value));
                    self.code.jump_if(R0, *holds, R1, hit);
                    self.code.jump(miss);
                    self.code.place(hit);
                }
            }
        }
        Ok(())
    }

    /// Leaves the value in R0.
    fn load(&mut self, load: &Expr, miss: Label) -> io::Result<()> {
        let code = &mut *self.code;
        match *load {
            Expr::LoadEtherType => packet::read_ether_type(code),
            Expr::LoadProtocol => code.load(R0, Width::U8, packet::PROTOCOL),
            Expr::LoadPacketType => code.load(R0, Width::U32, packet::PACKET_TYPE),
            Expr::LoadMark => {
                code.load(R0, Width::U32, packet::MARK);
                code.swap_from_network(R0, 32);
            }
            Expr::LoadRandom => {
                code.call(Helper::Random);
                // This only clears the register's upper half.
                code.swap_from_network(R0, 32);
            }
            Expr::LoadSourceMac => packet::read(code, Offset::Frame(6), 6, miss),
            Expr::LoadTransport(offset, length @ ..=8) => {
                packet::read(
                    code,
                    Offset::Transport(narrow(offset)?),
                    narrow(length)?,
                    miss,
                );
            }
            _ => return Err(unsupported(load)),
        }
        Ok(())
    }

    fn store(&mut self, value: &[u8], statement: &Expr, miss: Label) -> io::Result<()> {
        let word = value.first_chunk().map(|word| i32::from_ne_bytes(*word));
        match (statement, word) {
            (Expr::Forward, Some(link)) => {
                self.keep_reachable(miss);
                self.code.set(R1, link);
                self.code.set(R2, 0);
                self.code.call(Helper::Redirect);
                self.code.exit_with(R0);
            }
            (Expr::StoreMark, Some(mark)) => {
                self.code.set(R1, mark);
                self.code.store(packet::MARK, Width::U32, R1);
            }
            (Expr::StoreDestinationMac, _) => self.store_mac(0, value),
            (Expr::StoreSourceMac, _) => self.store_mac(6, value),
            _ => return Err(unsupported(statement)),
        }
        Ok(())
    }

    fn store_mac(&mut self, offset: i32, mac: &[u8]) {
        let code = &mut *self.code;
        for (at, byte) in (BUFFER..).zip(mac) {
            code.store((Stack, at), Width::U8, i32::from(*byte));
        }
        code.set(R1, PACKET);
        code.set(R2, offset);
        code.point_to_stack(R3, BUFFER);
        code.set(R4, 6);
        code.set(R5, 0);
        code.call(Helper::StoreBytes);
    }

    /// Leaves 0 in R0 unless the set has the address at this offset in the IP header.
    fn look_up(&mut self, set: &CStr, offset: i32, length: i32, miss: Label) -> io::Result<()> {
        let mut sets = (0_i32..).zip(&self.compiler.table.sets);
        let (number, _) = sets
            .find(|(_, known)| *known.name == *set)
            .ok_or_else(|| unsupported(&set))?;
        let code = &mut *self.code;
        packet::copy(code, Offset::Frame(self.network + offset), length, KEY + 8);
        code.jump_if(R0, Test::NotEqual, 0, miss);
        code.store((Stack, KEY), Width::U32, 32 + 8 * length);
        code.store((Stack, KEY + 4), Width::U32, number);
        code.set_map(R1, &self.compiler.sets);
        code.point_to_stack(R2, KEY);
        code.call(Helper::MapLookup);
        Ok(())
    }

    /// Jumps for an IP packet that comes before the deadline.
    fn miss_if_live(&mut self, miss: Label) {
        let [is_ip, is_not_live] = [(); 2].map(|()| self.code.label());
        packet::read_ether_type(self.code);
        self.code.jump_if(R0, Test::Equal, 0x0800, is_ip);
        self.code.jump_if(R0, Test::NotEqual, 0x86dd, is_not_live);
        self.code.place(is_ip);
        self.state_entry(DEADLINE, is_not_live);
        self.code.load(R1, Width::U64, (R0, 0));
        self.code.store((Stack, BUFFER), Width::U64, R1);
        self.code.call(Helper::MonotonicTime);
        self.code.load(R1, Width::U64, (Stack, BUFFER));
        self.code.jump_if(R0, Test::Below, R1, miss);
        self.code.place(is_not_live);
    }

    /// Points R0 to one entry of the state.
    fn state_entry(&mut self, index: u16, missing: Label) {
        self.code
            .store((Stack, BUFFER), Width::U32, i32::from(index));
        self.code.set_map(R1, &self.compiler.state.0);
        self.code.point_to_stack(R2, BUFFER);
        self.code.call(Helper::MapLookup);
        self.code.jump_if(R0, Test::Equal, 0, missing);
    }
}
