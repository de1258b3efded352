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

pub fn is_not_link(load: Expr, link: i32) -> Vec<Expr> {
    vec![load, Expr::IsNot(link.to_ne_bytes().into())]
}
