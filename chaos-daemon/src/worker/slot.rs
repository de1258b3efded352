//! A slot is a proxy's position among the proxies of one pod. The name of its table and the marks
//! on its packets follow from the slot.

use std::ffi::{CStr, CString};

use faultline_ledger::Error;

const PREFIX: &str = "faultline-proxy-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u8);

impl Slot {
    pub(super) const FIRST: Self = Self(1);
    pub(super) const LAST: Self = Self(64);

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
