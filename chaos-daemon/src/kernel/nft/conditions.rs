//! Tests on a packet that several tables share. Each is the start of a rule.

use super::expr::Expr;
use crate::kernel::links::LOOPBACK;
use crate::kernel::raw::TCP;

/// The TCP flags of a first segment: SYN alone, or SYN with ECN's two flags.
pub const OPENING_FLAGS: [u8; 2] = [0x02, 0xc2];

pub fn stays_in_pod() -> Vec<Expr> {
    vec![
        Expr::LoadOutputLink,
        Expr::Is(LOOPBACK.to_ne_bytes().into()),
    ]
}

pub fn marked(first: [u8; 4], last: [u8; 4]) -> Vec<Expr> {
    vec![Expr::LoadMark, Expr::IsWithin(first.into(), last.into())]
}

pub fn is_tcp() -> Vec<Expr> {
    vec![Expr::LoadProtocol, Expr::Is(vec![TCP])]
}

pub fn is_not_tcp() -> Vec<Expr> {
    vec![Expr::LoadProtocol, Expr::IsNot(vec![TCP])]
}

pub fn has_tcp_flags(flags: u8) -> Vec<Expr> {
    vec![Expr::LoadTransport(13, 1), Expr::Is(vec![flags])]
}

/// Tests a field of 1 or 2 bytes in the transport header, which a later fragment lacks.
///
/// nftables has a fast path for loads of 1, 2 and 4 bytes, and on Linux 6.1 it reads such a
/// fragment's data as a header. So this loads 3 bytes, and lets the last ones be anything.
pub fn has_transport_field<const N: usize>(
    offset: u32,
    first: [u8; N],
    last: [u8; N],
) -> Vec<Expr> {
    let padded = |bound: [u8; N], filler| bound.into_iter().chain([filler; 2]).take(3).collect();
    vec![
        Expr::LoadTransport(offset, 3),
        Expr::IsWithin(padded(first, 0), padded(last, u8::MAX)),
    ]
}

pub fn is_not_link(load: Expr, link: i32) -> Vec<Expr> {
    vec![load, Expr::IsNot(link.to_ne_bytes().into())]
}
