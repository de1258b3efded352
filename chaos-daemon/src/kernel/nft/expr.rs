//! The expressions of an nftables rule. They share one register, and compare bytes left to right.

use std::ffi::{CStr, CString};

use netlink_bindings::nftables::{
    CmpOps, MetaKeys, PayloadBase, PushExprAttrs, PushExprListAttrs, RangeOps, Registers,
    VerdictCode,
};
use netlink_bindings::traits::Pusher;

use super::ip_family::IpFamily;
use crate::kernel::netlink::put_attribute;

const REGISTER: u32 = Registers::Reg1 as u32;
const CONNTRACK_ZONE: [u8; 4] = 17_u32.to_be_bytes();
const DESTINATION_NAT: [u8; 4] = 1_u32.to_be_bytes();

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    Load(Vec<u8>),
    LoadEtherType,
    LoadProtocol,
    LoadMark,
    LoadInputLink,
    LoadOutputLink,
    /// Loads four random bytes.
    LoadRandom,
    LoadSourceMac,
    /// Loads the bytes at this offset and length in the IP header.
    LoadNetwork(u32, u32),
    /// Loads the bytes at this offset and length after the IP header.
    LoadTransport(u32, u32),

    Is(Vec<u8>),
    IsNot(Vec<u8>),
    IsBelow(Vec<u8>),
    IsWithin(Vec<u8>, Vec<u8>),
    IsIn(CString),
    IsNotIn(CString),

    StoreMark,
    StoreSourceMac,
    /// Tracks the packet's flow in the conntrack zone in the register, in its original direction.
    StoreOriginalZone,
    /// Redirects the flow to the local port in the register.
    Redirect,
    /// Translates the destination to the port in the register, for packets of this family.
    TranslatePort(IpFamily),
    Count,
    /// Sends the packet out of the link whose index is in the register.
    Forward,
    Accept,
    Drop,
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
            Self::Load(value) => drop(
                out.nested_data_immediate()
                    .push_dreg(REGISTER)
                    .nested_data()
                    .push_value(value),
            ),
            Self::LoadEtherType => meta(out, MetaKeys::Protocol),
            Self::LoadProtocol => meta(out, MetaKeys::L4Proto),
            Self::LoadMark => meta(out, MetaKeys::Mark),
            Self::LoadInputLink => meta(out, MetaKeys::Iif),
            Self::LoadOutputLink => meta(out, MetaKeys::Oif),
            Self::LoadRandom => meta(out, MetaKeys::Prandom),
            Self::LoadSourceMac => payload(out, PayloadBase::LinkLayerHeader, 6, 6, false),
            Self::LoadNetwork(offset, length) => {
                payload(out, PayloadBase::NetworkHeader, *offset, *length, false)
            }
            Self::LoadTransport(offset, length) => {
                payload(out, PayloadBase::TransportHeader, *offset, *length, false)
            }
            Self::Is(value) => compare(out, CmpOps::Eq, value),
            Self::IsNot(value) => compare(out, CmpOps::Neq, value),
            Self::IsBelow(value) => compare(out, CmpOps::Lt, value),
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
            Self::Count => drop(out.nested_data_counter()),
            // The bindings lack the next four expressions, so the kernel's attribute numbers are
            // spelled out.
            Self::Forward => raw(out, c"fwd", &[(1, &register)]),
            Self::StoreOriginalZone => raw(
                out,
                c"ct",
                &[(2, &CONNTRACK_ZONE), (3, &[0]), (4, &register)],
            ),
            Self::Redirect => raw(out, c"redir", &[(1, &register)]),
            Self::TranslatePort(family) => {
                let family: u32 = if *family == IpFamily::V4 { 2 } else { 10 };
                raw(
                    out,
                    c"nat",
                    &[
                        (1, &DESTINATION_NAT),
                        (2, &family.to_be_bytes()),
                        (5, &register),
                    ],
                );
            }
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

fn compare(out: Out, op: CmpOps, value: &[u8]) {
    out.nested_data_cmp()
        .push_sreg(REGISTER)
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
