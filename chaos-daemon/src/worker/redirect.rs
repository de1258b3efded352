//! The nftables table that sends one port's new flows to a proxy, while its live set has elements.
//!
//! The proxies on one pod form a chain, in the order of their slots. Each marks its own
//! connections, and only later slots redirect those. Other NAT in the pod, such as a service
//! mesh's, comes before the first proxy and never sees the connections that proxies make.

use std::ffi::{CStr, CString};

use faultline_ledger::Error;

use crate::kernel::nft::{Chain, Expr, Family, Hook, IpFamily, LIVE_SET, Table};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const PREFIX: &str = "faultline-proxy-";
/// A chain's priority is one of these plus its slot. Connection tracking is at -200, and other
/// programs' NAT at -100.
const BEFORE_TRACKING: i32 = -290;
const BEFORE_OTHER_NAT: i32 = -190;
const AFTER_OTHER_NAT: i32 = -90;
/// The TCP flags of a first segment: SYN alone, or SYN with ECN's two flags. Redirecting a later
/// segment would reset its connection.
const OPENING_FLAGS: [u8; 2] = [0x02, 0xc2];

/// A proxy's position among the proxies of one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u8);

impl Slot {
    const FIRST: Self = Self(1);
    const LAST: Self = Self(64);

    /// Returns the slot after all that are taken, so that faults apply in the order of their
    /// injection. If the last slot is taken, returns the first gap.
    pub fn next_free(taken: &[Self]) -> Result<Self, Error> {
        let highest = taken.iter().max().map_or(0, |slot| slot.0);
        let free = (highest.saturating_add(1)..=Self::LAST.0)
            .chain(Self::FIRST.0..=Self::LAST.0)
            .map(Self)
            .find(|slot| !taken.contains(slot));
        free.ok_or_else(|| {
            Error::Unsupported(format!(
                "the pod already has {} DNS and HTTP faults",
                Self::LAST.0
            ))
        })
    }

    pub fn table(self) -> CString {
        CString::new(format!("{PREFIX}{}", self.0)).unwrap_or_default()
    }

    pub fn of_table(table: &CStr) -> Option<Self> {
        table
            .to_str()
            .ok()?
            .strip_prefix(PREFIX)?
            .parse()
            .ok()
            .map(Self)
    }

    /// The mark on this proxy's own connections. It is just outside the range that network faults
    /// use, so that those faults still apply to the connections.
    pub fn mark(self) -> [u8; 4] {
        [0xf1, 0x31, 0, self.0]
    }
}

/// One socket on which the proxy listens.
#[derive(Clone, Copy)]
pub struct Listener {
    pub family: IpFamily,
    pub protocol: u8,
    pub port: u16,
}

pub struct Redirect {
    pub slot: Slot,
    pub port: u16,
    pub listeners: Vec<Listener>,
    /// Whether connections to the pod are redirected, as well as those from it.
    pub inbound: bool,
    pub owned: bool,
}

impl Redirect {
    /// Builds the table. With `zoned`, UDP flows are tracked in a conntrack zone of their own.
    /// Flows that already exist are then redirected too, and redirected flows go direct as soon as
    /// the live set expires, even if nothing deletes their entries.
    pub fn table(&self, zoned: bool) -> Table {
        let marked = |from: Slot| {
            vec![
                Expr::LoadMark,
                Expr::IsWithin(from.mark().into(), Slot::LAST.mark().into()),
            ]
        };
        let skip = |test: Vec<Expr>| [test, vec![Expr::Accept]].concat();
        let guards = [
            skip(vec![Expr::LoadEtherType, Expr::IsNotIn(LIVE_SET.into())]),
            skip(marked(self.slot)),
        ];
        let slot = i32::from(self.slot.0);
        let chain = |name: &CStr, hook, priority, rules| Chain {
            name: name.into(),
            hook: Some((hook, priority)),
            rules,
        };

        let redirects: Vec<Vec<Expr>> = self
            .listeners
            .iter()
            .flat_map(|listener| self.redirects(*listener))
            .collect();
        let from_earlier = redirects
            .iter()
            .map(|rule| [&marked(Slot::FIRST), &rule[..]].concat());
        // Translating a port to itself fixes the flow's NAT, so that a service mesh does not
        // redirect the proxy's own connection back to it.
        let pin_nat = |listener: &Listener| {
            let ours = [Expr::LoadMark, Expr::Is(self.slot.mark().into())];
            [
                &ours,
                &self.traffic(*listener)[..],
                &[
                    Expr::Load(self.port.to_be_bytes().into()),
                    Expr::TranslatePort(listener.family),
                ],
            ]
            .concat()
        };
        let mut chains = vec![
            chain(
                c"chained",
                Hook::NatOutput,
                BEFORE_OTHER_NAT + slot,
                guards.iter().cloned().chain(from_earlier).collect(),
            ),
            chain(
                c"onward",
                Hook::NatOutput,
                BEFORE_OTHER_NAT + 1 + i32::from(Slot::LAST.0),
                self.listeners.iter().map(pin_nat).collect(),
            ),
            chain(
                c"out",
                Hook::NatOutput,
                AFTER_OTHER_NAT + slot,
                [&guards, &redirects[..]].concat(),
            ),
        ];
        if self.inbound {
            chains.push(chain(
                c"in",
                Hook::NatPrerouting,
                AFTER_OTHER_NAT + slot,
                [&guards, &redirects[..]].concat(),
            ));
        }
        // The zone is numbered after the listener's port, so that a new worker meets none of the
        // flows that a killed worker left.
        let tracking = |listener: &Listener| {
            [
                Expr::Load(listener.port.to_ne_bytes().into()),
                Expr::StoreOriginalZone,
            ]
        };
        let rules: Vec<_> = self
            .listeners
            .iter()
            .filter(|listener| zoned && listener.protocol == UDP)
            .map(|listener| [&self.traffic(*listener)[..], &tracking(listener)].concat())
            .collect();
        if !rules.is_empty() {
            chains.push(chain(
                c"zone",
                Hook::Output,
                BEFORE_TRACKING + slot,
                [&guards, &rules[..]].concat(),
            ));
        }
        Table {
            family: Family::Inet,
            name: self.slot.table(),
            owned: self.owned,
            sets: Vec::new(),
            chains,
        }
    }

    fn traffic(&self, listener: Listener) -> Vec<Expr> {
        vec![
            Expr::LoadEtherType,
            Expr::Is(listener.family.ether_type()),
            Expr::LoadProtocol,
            Expr::Is(vec![listener.protocol]),
            Expr::LoadTransport(2, 2),
            Expr::Is(self.port.to_be_bytes().into()),
        ]
    }

    fn redirects(&self, listener: Listener) -> Vec<Vec<Expr>> {
        let rule = |test: &[Expr]| {
            [
                &self.traffic(listener),
                test,
                &[
                    Expr::Load(listener.port.to_be_bytes().into()),
                    Expr::Redirect,
                ],
            ]
            .concat()
        };
        if listener.protocol == TCP {
            OPENING_FLAGS
                .map(|flags| rule(&[Expr::LoadTransport(13, 1), Expr::Is(vec![flags])]))
                .into()
        } else {
            vec![rule(&[])]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_proxy_goes_last_or_else_in_a_gap() {
        let all: Vec<Slot> = (1..=64).map(Slot).collect();
        for (taken, expected) in [
            (&[][..], Some(1)),
            (&all[2..5], Some(6)),
            (&all[1..], Some(1)),
            (&all, None),
        ] {
            assert_eq!(Slot::next_free(taken).ok(), expected.map(Slot));
        }
        assert_eq!(Slot::of_table(&Slot(7).table()), Some(Slot(7)));
    }
}
