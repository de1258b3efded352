//! A stage is a fault's position among the network faults of one pod. The names of the fault's
//! kernel objects and the tags on its packets follow from the stage.
//!
//! Everything that the daemon puts in a pod is recognisable by name, so the kernel is the only
//! record.

use std::ffi::{CStr, CString};

use faultline_ledger::Error;

use crate::kernel::tc::filters::Direction;

const TABLE_PREFIX: &str = "faultline-";
const LINK_PREFIX: &str = "flt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stage(pub u16);

/// One direction of one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterfaceDirectionId {
    pub direction: Direction,
    pub link: i32,
}

/// The part that a link plays in its shaper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRole {
    /// A TAP is both the entry and the exit.
    Tap,
    VethEntry,
    VethExit,
}

impl LinkRole {
    const LETTERS: [(Self, char); 3] = [
        (Self::Tap, 't'),
        (Self::VethEntry, 'n'),
        (Self::VethExit, 'x'),
    ];
}

/// Converts the name of a kernel object. Such names are hex digits and fixed words, with no NUL.
pub fn c_name(text: String) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Stage {
    pub const FIRST: Self = Self(1);
    pub const LAST: Self = Self(u16::MAX);

    /// Returns the stage after the highest one that has a table among `tables`.
    pub fn after<'a>(tables: impl Iterator<Item = &'a CStr>) -> Result<Self, Error> {
        let highest = tables
            .filter_map(Self::of_table)
            .max()
            .map_or(0, |stage| stage.0);
        let overflow = || {
            Error::Unsupported(
                "65,535 network faults have overlapped on this pod; let them all end".into(),
            )
        };
        highest.checked_add(1).map(Self).ok_or_else(overflow)
    }

    pub fn table(self) -> CString {
        c_name(format!("{TABLE_PREFIX}{}", self.0))
    }

    pub fn of_table(table: &CStr) -> Option<Self> {
        let stage = Self(
            table
                .to_str()
                .ok()?
                .strip_prefix(TABLE_PREFIX)?
                .parse()
                .ok()?,
        );
        (*stage.table() == *table).then_some(stage)
    }

    pub fn link(self, interface: InterfaceDirectionId, role: LinkRole) -> CString {
        let direction = if interface.direction == Direction::Egress {
            'o'
        } else {
            'i'
        };
        let letter = LinkRole::LETTERS
            .iter()
            .find(|(known, _)| *known == role)
            .map_or('?', |(_, letter)| *letter);
        c_name(format!(
            "{LINK_PREFIX}{:04x}{direction}{:x}{letter}",
            self.0, interface.link
        ))
    }

    pub fn of_link(link: &CStr) -> Option<(Self, InterfaceDirectionId, LinkRole)> {
        let (stage, rest) = link
            .to_str()
            .ok()?
            .strip_prefix(LINK_PREFIX)?
            .split_at_checked(4)?;
        let (direction, rest) = rest.split_at_checked(1)?;
        let (role, index) = LinkRole::LETTERS
            .iter()
            .find_map(|(role, letter)| Some((*role, rest.strip_suffix(*letter)?)))?;
        let stage = Self(u16::from_str_radix(stage, 16).ok()?);
        let direction = if direction == "o" {
            Direction::Egress
        } else {
            Direction::Ingress
        };
        let interface = InterfaceDirectionId {
            direction,
            link: i32::from_str_radix(index, 16).ok()?,
        };
        (*stage.link(interface, role) == *link).then_some((stage, interface, role))
    }

    /// The mark that tags an outgoing packet as seen by this stage. nftables compares bytes from
    /// the left, so the stage comes last. The fixed part avoids kube-proxy's mark bits.
    pub fn mark(self) -> [u8; 4] {
        let [high, low] = self.0.to_be_bytes();
        [0xf1, 0x30, high, low]
    }

    /// The mark on a segment that this stage has taken from the application, and that must go no
    /// further than the pod's interface.
    pub fn taken_mark(self) -> [u8; 4] {
        let [high, low] = self.0.to_be_bytes();
        [0xf1, 0x32, high, low]
    }

    /// The source address that tags an incoming packet as seen by this stage. A mark would not
    /// survive a TAP, and nftables could not set one on the way back, since tc runs before it.
    pub fn source_mac(self) -> [u8; 6] {
        let [high, low] = self.0.to_be_bytes();
        [0x02, 0xfa, 0x17, 0x11, high, low]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_fault_goes_after_those_in_force() {
        let tables = [
            c"filter",
            c"faultline-7",
            c"faultline-2",
            c"faultline-x",
            c"faultline-+9",
        ];
        assert_eq!(Stage::after(tables.into_iter()).unwrap(), Stage(8));
        assert_eq!(Stage::after([].into_iter()).unwrap(), Stage::FIRST);
        assert!(Stage::after([c"faultline-65535"].into_iter()).is_err());
    }

    #[test]
    fn link_names_read_back_and_fit_the_kernels_limit() {
        for (role, _) in LinkRole::LETTERS {
            for direction in [Direction::Egress, Direction::Ingress] {
                let interface = InterfaceDirectionId {
                    direction,
                    link: 0xff_ffff,
                };
                let name = Stage::LAST.link(interface, role);
                assert_eq!(Stage::of_link(&name), Some((Stage::LAST, interface, role)));
                assert!(name.count_bytes() <= 15);
            }
        }
    }

    #[test]
    fn other_links_are_not_ours() {
        for name in [
            c"eth0",
            c"flt",
            c"flt0",
            c"flt0001o2",
            c"flt0001z2t",
            c"flt000Ao2t",
            c"fltéééé",
        ] {
            assert_eq!(Stage::of_link(name), None, "{name:?}");
        }
    }
}
