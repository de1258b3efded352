//! Filters on a link's `clsact` qdisc, which is separate from its root qdisc.

use std::io;

use netlink_bindings::tc::{PushArrayActAttrs, Request, TcGact, TcU32Sel, Tcmsg};
use netlink_bindings::traits::Pusher;
use nix::libc;

use crate::kernel::netlink::Socket;

const CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
/// The filters run early, since another filter may end the classification.
const PRIORITY: u32 = 3;
const STOLEN: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    fn parent(self) -> u32 {
        match self {
            Self::Ingress => 0xffff_fff2,
            Self::Egress => 0xffff_fff3,
        }
    }
}

fn clsact(link: i32) -> Tcmsg {
    Tcmsg {
        ifindex: link,
        handle: CLSACT_HANDLE,
        parent: CLSACT,
        ..Tcmsg::new()
    }
}

fn filter(link: i32, direction: Direction, handle: u32) -> Tcmsg {
    const ALL_PROTOCOLS: u16 = 3;
    let info = PRIORITY << 16 | u32::from(ALL_PROTOCOLS.to_be());
    Tcmsg {
        ifindex: link,
        handle,
        parent: direction.parent(),
        info,
        ..Tcmsg::new()
    }
}

/// Adds a `clsact` qdisc if the link has none, and returns whether it did.
pub fn ensure_clsact(route: &mut Socket, link: i32) -> io::Result<bool> {
    let kinds = route.query(
        &Request::new().op_getqdisc_dump(&Tcmsg::new()),
        |(header, qdisc)| {
            (header.ifindex == link && header.parent == CLSACT)
                .then(|| qdisc.get_kind().ok() == Some(c"clsact"))
        },
    )?;
    match kinds.first() {
        Some(true) => Ok(false),
        // An egress filter given to an ingress qdisc would be accepted, and never see egress.
        Some(false) => Err(io::Error::other(
            "the interface has an ingress qdisc where clsact must go",
        )),
        None => {
            let mut request = Request::new()
                .set_create()
                .set_excl()
                .op_newqdisc_do(&clsact(link));
            request.encode().push_kind(c"clsact");
            route.call(&request).map(|()| true)
        }
    }
}

pub fn delete_clsact(route: &mut Socket, link: i32) -> io::Result<()> {
    route.call(&Request::new().op_delqdisc_do(&clsact(link)))
}

/// Redirects every packet that arrives on `link` to the ingress or egress of the link `to`.
pub fn redirect_all(
    route: &mut Socket,
    link: i32,
    to: i32,
    direction: Direction,
) -> io::Result<()> {
    const TERMINAL: u8 = 1;
    ensure_clsact(route, link)?;
    let mut request = Request::new()
        .set_create()
        .set_excl()
        .op_newtfilter_do(&filter(link, Direction::Ingress, 0));
    let any = TcU32Sel {
        flags: TERMINAL,
        nkeys: 1,
        ..TcU32Sel::new()
    };
    redirect(
        request
            .encode()
            .nested_options_u32()
            .push_sel(any)
            .array_act(),
        to,
        direction,
    );
    route.call(&request)
}

/// Takes the packets that leave `link` with `mark`, and sends them out of `to`. With no `to`, they
/// are discarded and the sender is told that they were sent. A filter with the same handle is
/// replaced.
pub fn divert_marked(
    route: &mut Socket,
    link: i32,
    handle: u32,
    mark: u32,
    to: Option<i32>,
) -> io::Result<()> {
    const DIRECT_ACTION: u32 = 1;
    let hit = if to.is_some() {
        u32::MAX
    } else {
        STOLEN.into()
    };
    let miss = if to.is_some() { 0 } else { u32::MAX };
    let load = |field: i32| {
        instruction(
            libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
            0,
            (libc::SKF_AD_OFF + field).cast_unsigned(),
        )
    };
    let skip_unless = |value, skipped| instruction(libc::BPF_JMP | libc::BPF_JEQ, skipped, value);
    let program = [
        load(libc::SKF_AD_MARK),
        skip_unless(mark, 3),
        // A packet that is back from a shaper keeps its mark. Its type, which is then "other host",
        // keeps it from being diverted again.
        load(libc::SKF_AD_PKTTYPE),
        skip_unless(libc::PACKET_HOST.into(), 1),
        instruction(libc::BPF_RET, 0, hit),
        instruction(libc::BPF_RET, 0, miss),
    ];

    let mut request = Request::new()
        .set_create()
        .set_replace()
        .op_newtfilter_do(&filter(link, Direction::Egress, handle));
    let options = request
        .encode()
        .nested_options_bpf()
        .push_ops_len(6)
        .push_ops(program.as_flattened());
    match to {
        Some(to) => redirect(options.array_act(), to, Direction::Egress),
        None => drop(options.push_flags(DIRECT_ACTION)),
    }
    route.call(&request)
}

/// Encodes one instruction of classic BPF.
fn instruction(code: u32, skipped_if_false: u8, operand: u32) -> [u8; 8] {
    let [code_0, code_1] = u16::try_from(code).unwrap_or_default().to_ne_bytes();
    let [k0, k1, k2, k3] = operand.to_ne_bytes();
    [code_0, code_1, 0, skipped_if_false, k0, k1, k2, k3]
}

fn redirect(actions: PushArrayActAttrs<impl Pusher>, to: i32, direction: Direction) {
    let direction: i32 = match direction {
        Direction::Egress => 1,
        Direction::Ingress => 3,
    };
    let common = TcGact {
        action: STOLEN.into(),
        ..TcGact::new()
    };
    let parameters = [
        common.as_slice(),
        &direction.to_ne_bytes(),
        &to.to_ne_bytes(),
    ]
    .concat();
    // The kernel counts actions from 1, and the bindings from 0.
    let actions = actions.entry_nested().end_nested();
    actions
        .entry_nested()
        .nested_options_mirred()
        .push_parms(&parameters);
}

/// Lists the filters in one direction. An item is the filter's handle if `divert_marked` could have
/// made that filter, and `None` otherwise.
pub fn handles(
    route: &mut Socket,
    link: i32,
    direction: Direction,
) -> io::Result<Vec<Option<u32>>> {
    let ours = filter(link, direction, 0);
    route.query(
        &Request::new().op_gettfilter_dump(&Tcmsg { info: 0, ..ours }),
        |(header, attributes)| {
            let like_ours = header.info == ours.info && attributes.get_kind().ok() == Some(c"bpf");
            // An entry with handle 0 stands for a whole priority, and is not a filter.
            (header.handle != 0).then_some(like_ours.then_some(header.handle))
        },
    )
}

pub fn delete_marked(route: &mut Socket, link: i32, handle: u32) -> io::Result<()> {
    let mut request = Request::new().op_deltfilter_do(&filter(link, Direction::Egress, handle));
    request.encode().push_kind(c"bpf");
    route.call(&request)
}
