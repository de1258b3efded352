//! Filters on a link's `clsact` qdisc, which is separate from its root qdisc.

use std::io;

use faultline_bpf::Program;
use netlink_bindings::tc::{PushArrayActAttrs, Request, TcGact, TcU32Sel, Tcmsg};
use netlink_bindings::traits::Pusher;

use crate::kernel::netlink::Socket;

const CLSACT: u32 = 0xffff_fff1;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const STOLEN: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

/// Where a filter is. Filters with a lower priority run first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilterId {
    pub priority: u16,
    pub handle: u32,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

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

fn filter(link: i32, direction: Direction, FilterId { priority, handle }: FilterId) -> Tcmsg {
    const ALL_PROTOCOLS: u16 = 3;
    let info = u32::from(priority) << 16 | u32::from(ALL_PROTOCOLS.to_be());
    Tcmsg {
        ifindex: link,
        handle,
        parent: direction.parent(),
        info,
        ..Tcmsg::new()
    }
}

/// Adds a `clsact` qdisc if the link has no place for such filters, and returns whether it did.
pub fn ensure_clsact(route: &mut Socket, link: i32, direction: Direction) -> io::Result<bool> {
    let kinds = route.query(
        &Request::new().op_getqdisc_dump(&Tcmsg::new()),
        |(header, qdisc)| {
            (header.ifindex == link && header.parent == CLSACT)
                .then(|| qdisc.get_kind().ok() == Some(c"clsact"))
        },
    )?;
    match kinds.first() {
        Some(&is_clsact) if is_clsact || direction == Direction::Ingress => Ok(false),
        // An egress filter given to an ingress qdisc would be accepted, and never see egress.
        Some(_) => Err(io::Error::other(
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

/// Makes every packet that arrives on `link` arrive on the link `to` instead.
pub fn redirect_all(route: &mut Socket, link: i32, to: i32) -> io::Result<()> {
    const TERMINAL: u8 = 1;
    ensure_clsact(route, link, Direction::Ingress)?;
    let first = FilterId {
        priority: 1,
        handle: 0,
    };
    let mut request = Request::new()
        .set_create()
        .set_excl()
        .op_newtfilter_do(&filter(link, Direction::Ingress, first));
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
    );
    route.call(&request)
}

fn redirect(actions: PushArrayActAttrs<impl Pusher>, to: i32) {
    const TO_INGRESS: i32 = 3;
    let common = TcGact {
        action: STOLEN.into(),
        ..TcGact::new()
    };
    let parameters = [
        common.as_slice(),
        &TO_INGRESS.to_ne_bytes(),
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

/// Adds a filter that runs the program, or replaces the one that has this ID.
pub fn set_program(
    route: &mut Socket,
    link: i32,
    direction: Direction,
    id: FilterId,
    program: &Program,
) -> io::Result<()> {
    const DIRECT_ACTION: u32 = 1;
    let mut request = Request::new()
        .set_create()
        .set_replace()
        .op_newtfilter_do(&filter(link, direction, id));
    request
        .encode()
        .nested_options_bpf()
        .push_fd(program.descriptor())
        .push_name(c"faultline")
        .push_flags(DIRECT_ACTION);
    route.call(&request)
}

/// Lists the filters in one direction, each with whether it runs a BPF program.
pub fn list(
    route: &mut Socket,
    link: i32,
    direction: Direction,
) -> io::Result<Vec<(FilterId, bool)>> {
    let all = Tcmsg {
        ifindex: link,
        parent: direction.parent(),
        ..Tcmsg::new()
    };
    route.query(
        &Request::new().op_gettfilter_dump(&all),
        |(header, attributes)| {
            let id = FilterId {
                priority: (header.info >> 16).try_into().ok()?,
                handle: header.handle,
            };
            let is_program = attributes.get_kind().ok() == Some(c"bpf");
            // An entry with handle 0 stands for a whole priority, and is not a filter.
            (id.handle != 0).then_some((id, is_program))
        },
    )
}

pub fn delete_program(
    route: &mut Socket,
    link: i32,
    direction: Direction,
    id: FilterId,
) -> io::Result<()> {
    let mut request = Request::new().op_deltfilter_do(&filter(link, direction, id));
    request.encode().push_kind(c"bpf");
    route.call(&request)
}
