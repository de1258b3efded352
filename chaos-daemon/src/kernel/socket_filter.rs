//! Classic BPF programs that choose which packets a socket receives.

use socket2::SockFilter;

use super::nft::IpFamily;

const LOAD_WORD: u16 = 0x20;
const LOAD_HALF_AFTER_X: u16 = 0x48;
const LOAD_BYTE_AFTER_X: u16 = 0x50;
const SET_X: u16 = 0x01;
const SET_X_TO_IPV4_HEADER_LENGTH: u16 = 0xb1;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;
/// Loading from this offset gives the packet's mark.
const MARK: u32 = 0xffff_f000 + 20;

const DESTINATION_PORT: u32 = 2;
const FLAGS: u32 = 13;
const URGENT_POINTER: u32 = 18;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;

const ACCEPT: SockFilter = statement(RETURN, u32::MAX);
const DROP: SockFilter = statement(RETURN, 0);
pub const NOTHING: [SockFilter; 1] = [DROP];

const fn statement(code: u16, value: u32) -> SockFilter {
    SockFilter::new(code, 0, 0, value)
}

pub fn marked(mark: u32) -> [SockFilter; 4] {
    [
        statement(LOAD_WORD, MARK),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, mark),
        ACCEPT,
        DROP,
    ]
}

/// For a TCP socket: drops each SYN that does not have `tag` as its urgent pointer.
pub fn all_but_untagged_syns(tag: u16) -> [SockFilter; 7] {
    [
        statement(SET_X, 0),
        statement(LOAD_BYTE_AFTER_X, FLAGS),
        SockFilter::new(JUMP_IF_ANY_BIT, 0, 2, SYN.into()),
        statement(LOAD_HALF_AFTER_X, URGENT_POINTER),
        SockFilter::new(JUMP_IF_EQUAL, 0, 1, tag.into()),
        ACCEPT,
        DROP,
    ]
}

/// For a raw TCP socket: accepts the SYNs and resets to `port` that do not have `tag`.
pub fn untagged_syns_and_resets(family: IpFamily, port: u16, tag: u16) -> [SockFilter; 9] {
    [
        // Only in IPv4 does a raw socket see the IP header.
        match family {
            IpFamily::V4 => statement(SET_X_TO_IPV4_HEADER_LENGTH, 0),
            IpFamily::V6 => statement(SET_X, 0),
        },
        statement(LOAD_HALF_AFTER_X, DESTINATION_PORT),
        SockFilter::new(JUMP_IF_EQUAL, 0, 5, port.into()),
        statement(LOAD_BYTE_AFTER_X, FLAGS),
        SockFilter::new(JUMP_IF_ANY_BIT, 0, 3, (SYN | RST).into()),
        statement(LOAD_HALF_AFTER_X, URGENT_POINTER),
        SockFilter::new(JUMP_IF_EQUAL, 1, 0, tag.into()),
        ACCEPT,
        DROP,
    ]
}
