//! The expressions of an nftables rule. They compare bytes left to right.
//!
//! They share one register. A second one holds a port, where an address and a port are both needed.

use std::ffi::{CStr, CString};

use netlink_bindings::nftables::{
    CmpOps, MetaKeys, PayloadBase, PushExprAttrs, PushExprListAttrs, RangeOps, Registers,
    VerdictCode,
};
use netlink_bindings::traits::Pusher;

use super::ip_family::IpFamily;
use crate::kernel::netlink::put_attribute;

const REGISTER: u32 = Registers::Reg1 as u32;
const PORT_REGISTER: u32 = Registers::Reg2 as u32;
/// The same storage can be addressed in words of 4 bytes, starting from this number.
const FIRST_WORD_REGISTER: u32 = 8;

const CONNTRACK_DIRECTION: u32 = 1;
const CONNTRACK_MARK: u32 = 3;
const CONNTRACK_DESTINATION_PORT: u32 = 12;
const CONNTRACK_DESTINATION_V4: u32 = 20;
const CONNTRACK_DESTINATION_V6: u32 = 22;
const UPDATE_TRANSPORT_CHECKSUM: u32 = 1;
const REJECT_WITH_RESET: u32 = 1;
const SOURCE_NAT: u32 = 0;
const DESTINATION_NAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Load(Vec<u8>),
    LoadEtherType,
    LoadProtocol,
    LoadMark,
    /// Loads the user that opened the packet's socket.
    LoadSocketUser,
    LoadInputLink,
    LoadOutputLink,
    /// Loads four random bytes.
    LoadRandom,
    LoadSourceMac,
    /// Loads one byte, which is 0 for a frame that the link takes as addressed to this host alone.
    LoadPacketType,
    /// Loads the bytes at this offset and length in the IP header.
    LoadNetwork(u32, u32),
    /// Loads the bytes at this offset and length after the IP header.
    LoadTransport(u32, u32),
    /// Loads 0 for a packet in its flow's original direction, and 1 for a reply.
    LoadDirection,
    /// Loads the address that the packet's flow was sent to, before any NAT.
    LoadOriginalDestination(IpFamily),
    /// These two load the port register.
    LoadPort(u16),
    LoadOriginalPort,

    Is(Vec<u8>),
    IsNot(Vec<u8>),
    IsBelow(Vec<u8>),
    IsWithin(Vec<u8>, Vec<u8>),
    IsIn(CString),
    IsNotIn(CString),
    PortIs(u16),

    StoreMark,
    StoreSourceMac,
    StoreDestinationMac,
    StoreFlowMark,
    /// Stores at this offset and length in the IP header, after skipping so many bytes of the
    /// register. No checksum is updated.
    StoreNetwork(u32, u32, u32),
    StoreDestinationPort,
    /// Redirects the flow to the local port in the register.
    Redirect,
    /// Translates the destination to the port in the register, for packets of this family.
    TranslatePort(IpFamily),
    /// These two translate to the address in the register and the port in the port register.
    TranslateDestination(IpFamily),
    TranslateSource(IpFamily),
    Count,
    /// Keeps the packet from connection tracking, and so from NAT.
    NoTrack,
    /// Sends the packet out of the link whose index is in the register.
    Forward,
    Accept,
    Drop,
    /// Drops a TCP segment, and answers it with a reset.
    Reset,
    Goto(CString),
}

impl Expr {
    pub(super) fn encode<P: Pusher>(&self, list: PushExprListAttrs<P>) -> PushExprListAttrs<P> {
        let mut encoded = Vec::new();
        self.encode_into(&mut encoded);
        let mut element = list.nested_elem();
        element.as_vec_mut().extend(encoded);
        element.end_nested()
    }

    fn encode_into(&self, buffer: &mut Vec<u8>) {
        let out = Out::new(buffer);
        let register = REGISTER.to_be_bytes();
        match self {
            Self::Load(value) => load(out, REGISTER, value),
            Self::LoadPort(port) => load(out, PORT_REGISTER, &port.to_be_bytes()),
            Self::LoadEtherType => meta(out, MetaKeys::Protocol),
            Self::LoadProtocol => meta(out, MetaKeys::L4Proto),
            Self::LoadMark => meta(out, MetaKeys::Mark),
            Self::LoadSocketUser => meta(out, MetaKeys::Skuid),
            Self::LoadInputLink => meta(out, MetaKeys::Iif),
            Self::LoadOutputLink => meta(out, MetaKeys::Oif),
            Self::LoadPacketType => meta(out, MetaKeys::Pkttype),
            Self::LoadRandom => meta(out, MetaKeys::Prandom),
            Self::LoadSourceMac => payload(out, PayloadBase::LinkLayerHeader, 6, 6, false),
            Self::LoadNetwork(offset, length) => {
                payload(out, PayloadBase::NetworkHeader, *offset, *length, false)
            }
            Self::LoadTransport(offset, length) => {
                payload(out, PayloadBase::TransportHeader, *offset, *length, false)
            }
            Self::Is(value) => compare(out, REGISTER, CmpOps::Eq, value),
            Self::IsNot(value) => compare(out, REGISTER, CmpOps::Neq, value),
            Self::IsBelow(value) => compare(out, REGISTER, CmpOps::Lt, value),
            Self::PortIs(port) => compare(out, PORT_REGISTER, CmpOps::Eq, &port.to_be_bytes()),
            Self::IsWithin(first, last) => {
                let range = out
                    .nested_data_range()
                    .push_sreg(REGISTER)
                    .push_op(RangeOps::Eq as u32);
                range
                    .nested_from_data()
                    .push_value(first)
                    .end_nested()
                    .nested_to_data()
                    .push_value(last);
            }
            Self::IsIn(set) => lookup(out, set, false),
            Self::IsNotIn(set) => lookup(out, set, true),
            Self::StoreMark => drop(
                out.nested_data_meta()
                    .push_key(MetaKeys::Mark as u32)
                    .push_sreg(REGISTER),
            ),
            Self::StoreSourceMac => payload(out, PayloadBase::LinkLayerHeader, 6, 6, true),
            Self::StoreDestinationMac => payload(out, PayloadBase::LinkLayerHeader, 0, 6, true),
            Self::Count => drop(out.nested_data_counter()),
            Self::StoreNetwork(offset, length, skipped) => drop(
                out.nested_data_payload()
                    .push_base(PayloadBase::NetworkHeader as u32)
                    .push_offset(*offset)
                    .push_len(*length)
                    .push_sreg(FIRST_WORD_REGISTER + skipped / 4),
            ),
            Self::StoreDestinationPort => drop(
                out.nested_data_payload()
                    .push_base(PayloadBase::TransportHeader as u32)
                    .push_offset(2)
                    .push_len(2)
                    .push_sreg(REGISTER)
                    .push_csum_flags(UPDATE_TRANSPORT_CHECKSUM),
            ),
            // The bindings lack the next expressions, so the kernel's attribute numbers are spelled
            // out.
            Self::Forward => raw(out, c"fwd", &[(1, &register)]),
            Self::LoadDirection => {
                raw(
                    out,
                    c"ct",
                    &[(1, &register), (2, &CONNTRACK_DIRECTION.to_be_bytes())],
                );
            }
            Self::LoadOriginalDestination(IpFamily::V4) => {
                original(out, REGISTER, CONNTRACK_DESTINATION_V4)
            }
            Self::LoadOriginalDestination(IpFamily::V6) => {
                original(out, REGISTER, CONNTRACK_DESTINATION_V6)
            }
            Self::LoadOriginalPort => original(out, PORT_REGISTER, CONNTRACK_DESTINATION_PORT),
            Self::StoreFlowMark => raw(
                out,
                c"ct",
                &[(2, &CONNTRACK_MARK.to_be_bytes()), (4, &register)],
            ),
            Self::NoTrack => raw(out, c"notrack", &[]),
            Self::Reset => raw(out, c"reject", &[(1, &REJECT_WITH_RESET.to_be_bytes())]),
            Self::Redirect => raw(out, c"redir", &[(1, &register)]),
            Self::TranslatePort(family) => translate(out, DESTINATION_NAT, *family, false),
            Self::TranslateDestination(family) => translate(out, DESTINATION_NAT, *family, true),
            Self::TranslateSource(family) => translate(out, SOURCE_NAT, *family, true),
            Self::Accept => verdict(out, VerdictCode::Accept, None),
            Self::Drop => verdict(out, VerdictCode::Drop, None),
            Self::Goto(chain) => verdict(out, VerdictCode::Goto, Some(chain)),
        }
    }
}

type Out<'a> = PushExprAttrs<&'a mut Vec<u8>>;

fn meta(out: Out, key: MetaKeys) {
    drop(
        out.nested_data_meta()
            .push_key(key as u32)
            .push_dreg(REGISTER),
    )
}

fn payload(out: Out, base: PayloadBase, offset: u32, length: u32, store: bool) {
    let field = out
        .nested_data_payload()
        .push_base(base as u32)
        .push_offset(offset)
        .push_len(length);
    drop(if store {
        field.push_sreg(REGISTER)
    } else {
        field.push_dreg(REGISTER)
    });
}

fn load(out: Out, register: u32, value: &[u8]) {
    out.nested_data_immediate()
        .push_dreg(register)
        .nested_data()
        .push_value(value);
}

/// Loads a field of the flow's original direction.
fn original(out: Out, register: u32, key: u32) {
    raw(
        out,
        c"ct",
        &[
            (1, &register.to_be_bytes()),
            (2, &key.to_be_bytes()),
            (3, &[0]),
        ],
    );
}

fn translate(out: Out, kind: u32, family: IpFamily, has_address: bool) {
    let family: u32 = if family == IpFamily::V4 { 2 } else { 10 };
    let port = if has_address { PORT_REGISTER } else { REGISTER };
    let [kind, family, port, address] = [kind, family, port, REGISTER].map(u32::to_be_bytes);
    let attributes: [(u16, &[u8]); 4] = [(1, &kind), (2, &family), (5, &port), (3, &address)];
    raw(out, c"nat", &attributes[..3 + usize::from(has_address)]);
}

fn compare(out: Out, register: u32, op: CmpOps, value: &[u8]) {
    out.nested_data_cmp()
        .push_sreg(register)
        .push_op(op as u32)
        .nested_data()
        .push_value(value);
}

fn lookup(out: Out, set: &CStr, invert: bool) {
    // The bindings' own method gives this attribute the wrong number.
    const SOURCE_REGISTER: u16 = 2;
    let mut lookup = out
        .nested_data_lookup()
        .push_set(set)
        .push_flags(invert.into());
    put_attribute(
        lookup.as_vec_mut(),
        SOURCE_REGISTER,
        &REGISTER.to_be_bytes(),
    );
}

fn verdict(out: Out, code: VerdictCode, chain: Option<&CString>) {
    let data = out
        .nested_data_immediate()
        .push_dreg(Registers::RegVerdict as u32)
        .nested_data();
    let verdict = data.nested_verdict().push_code(code as u32);
    if let Some(chain) = chain {
        verdict.push_chain(chain);
    }
}

fn raw(out: Out, name: &CStr, attributes: &[(u16, &[u8])]) {
    const DATA: u16 = 2;
    let mut data = Vec::new();
    for (kind, value) in attributes {
        put_attribute(&mut data, *kind, value);
    }
    put_attribute(out.push_name(name).as_vec_mut(), DATA, &data);
}
