//! Lists, creates and deletes network interfaces.

use std::ffi::{CStr, CString};
use std::io;
use std::net::IpAddr;

use netlink_bindings::rt_addr;
use netlink_bindings::rt_link::{self, Ifinfomsg};
use netlink_bindings::traits::Pusher;
use nix::libc;
use nix::net::if_::InterfaceFlags;

use super::netlink::{Socket, find_attribute, put_attribute};

/// The loopback link has this index in every namespace.
pub const LOOPBACK: i32 = 1;
const INFO_KIND: u16 = 1;
const INFO_DATA: u16 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is an independent fact about the link"
)]
pub struct Link {
    pub index: i32,
    pub name: CString,
    pub up: bool,
    pub loopback: bool,
    pub ethernet: bool,
    /// Whether this is an ipvlan link in L3S mode, whose packets skip the pod's first hooks.
    pub is_ipvlan_l3s: bool,
    pub mtu: u32,
    pub queue_length: u32,
    /// The link's addresses of global scope.
    pub addresses: Vec<IpAddr>,
    pub dropped: u64,
}

pub fn list(route: &mut Socket) -> io::Result<Vec<Link>> {
    let request = rt_addr::Request::new().op_getaddr_dump(&rt_addr::Ifaddrmsg::new());
    let addresses = route.query(&request, |(header, attributes)| {
        let address = attributes
            .get_local()
            .or_else(|_| attributes.get_address())
            .ok()?;
        (header.ifa_scope == libc::RT_SCOPE_UNIVERSE)
            .then_some((header.ifa_index.cast_signed(), address))
    })?;
    route.query(
        &rt_link::Request::new().op_getlink_dump(&Ifinfomsg::new()),
        |(header, attributes)| {
            let flags = InterfaceFlags::from_bits_truncate(header.ifi_flags.cast_signed());
            Some(Link {
                index: header.ifi_index,
                name: attributes.get_ifname().ok()?.to_owned(),
                up: flags.contains(InterfaceFlags::IFF_UP),
                loopback: flags.contains(InterfaceFlags::IFF_LOOPBACK),
                ethernet: header.ifi_type == libc::ARPHRD_ETHER,
                is_ipvlan_l3s: is_ipvlan_l3s(attributes.get_buf()),
                mtu: attributes.get_mtu().ok()?,
                queue_length: attributes.get_txqlen().unwrap_or_default(),
                addresses: addresses
                    .iter()
                    .filter(|(index, _)| *index == header.ifi_index)
                    .map(|(_, ip)| *ip)
                    .collect(),
                dropped: attributes.get_stats64().map_or(0, |stats| stats.tx_dropped),
            })
        },
    )
}

fn is_ipvlan_l3s(attributes: &[u8]) -> bool {
    const MODE: u16 = 1;
    const L3S: u16 = 2;
    find_attribute(attributes, &[libc::IFLA_LINKINFO, INFO_KIND]) == Some(b"ipvlan\0")
        && find_attribute(attributes, &[libc::IFLA_LINKINFO, INFO_DATA, MODE])
            == Some(&L3S.to_ne_bytes())
}

pub fn index_of(route: &mut Socket, name: &CStr) -> io::Result<i32> {
    let mut request = rt_link::Request::new().op_getlink_do(&Ifinfomsg::new());
    request.encode().push_ifname(name);
    let found = route.query(&request, |(header, _)| Some(header.ifi_index))?;
    found
        .first()
        .copied()
        .ok_or_else(|| io::ErrorKind::NotFound.into())
}

pub fn create_veth(route: &mut Socket, name: &CStr, peer: &CStr) -> io::Result<()> {
    const VETH_PEER: u16 = 1;
    let mut peer_link = Ifinfomsg::new().as_slice().to_vec();
    put_attribute(&mut peer_link, libc::IFLA_IFNAME, peer.to_bytes_with_nul());
    let mut data = Vec::new();
    put_attribute(&mut data, VETH_PEER, &peer_link);

    let mut request = rt_link::Request::new()
        .set_create()
        .set_excl()
        .op_newlink_do(&Ifinfomsg::new());
    put_attribute(
        request
            .encode()
            .push_ifname(name)
            .nested_linkinfo()
            .push_kind(c"veth")
            .as_vec_mut(),
        INFO_DATA,
        &data,
    );
    route.call(&request)
}

/// Brings a link up with ARP and multicast off, so that it sends nothing of its own.
pub fn bring_up_silent(
    route: &mut Socket,
    index: i32,
    mac: &[u8],
    mtu: u32,
    queue_length: u32,
) -> io::Result<()> {
    let on = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_NOARP;
    let header = Ifinfomsg {
        ifi_index: index,
        ifi_flags: on.bits().cast_unsigned(),
        ifi_change: (on | InterfaceFlags::IFF_MULTICAST).bits().cast_unsigned(),
        ..Ifinfomsg::new()
    };
    let mut request = rt_link::Request::new().op_setlink_do(&header);
    request
        .encode()
        .push_address(mac)
        .push_mtu(mtu)
        .push_txqlen(queue_length);
    route.call(&request)
}

pub fn set_queue_length(route: &mut Socket, index: i32, length: u32) -> io::Result<()> {
    let mut request = rt_link::Request::new().op_setlink_do(&Ifinfomsg {
        ifi_index: index,
        ..Ifinfomsg::new()
    });
    request.encode().push_txqlen(length);
    route.call(&request)
}

pub fn delete(route: &mut Socket, index: i32) -> io::Result<()> {
    route.call(&rt_link::Request::new().op_dellink_do(&Ifinfomsg {
        ifi_index: index,
        ..Ifinfomsg::new()
    }))
}
