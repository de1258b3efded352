//! Root qdiscs, for links that the daemon created. Setting a qdisc again changes it and keeps its
//! packets.

use std::io;

use netlink_bindings::tc::{
    OpNewqdiscDo, Request, TcNetemCorrupt, TcNetemGemodel, TcNetemQopt, TcNetemRate,
    TcNetemReorder, TcRatespec, TcTbfQopt, Tcmsg,
};

use crate::kernel::netlink::Socket;

/// Probabilities are fractions of `u32::MAX`, and times are nanoseconds.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Netem {
    pub latency: i64,
    pub jitter: i64,
    pub limit_packets: u32,
    /// The chances of entering and of leaving a state in which every packet is lost.
    pub loss: (u32, u32),
    pub duplicate: u32,
    pub corrupt: u32,
    pub reorder: u32,
    pub gap: u32,
    pub bytes_per_second: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub bytes_per_second: u64,
    pub burst_bytes: u32,
}

fn root(link: i32) -> OpNewqdiscDo<'static> {
    let header = Tcmsg {
        ifindex: link,
        handle: 1 << 16,
        parent: u32::MAX,
        ..Tcmsg::new()
    };
    Request::new()
        .set_create()
        .set_replace()
        .op_newqdisc_do(&header)
}

/// The kernel uses the larger of a rate's 32-bit field and its 64-bit attribute.
fn saturate_to_u32(rate: u64) -> u32 {
    rate.try_into().unwrap_or(u32::MAX)
}

pub fn set_netem(route: &mut Socket, link: i32, netem: &Netem) -> io::Result<()> {
    let basics = TcNetemQopt {
        limit: netem.limit_packets,
        gap: netem.gap,
        duplicate: netem.duplicate,
        ..TcNetemQopt::new()
    };
    let mut request = root(link);
    // A setting that is left out keeps its old value, so all are sent.
    request
        .encode()
        .nested_options_netem(&basics)
        .push_latency64(netem.latency)
        .push_jitter64(netem.jitter)
        .push_reorder(TcNetemReorder {
            probability: netem.reorder,
            correlation: 0,
        })
        .push_corrupt(TcNetemCorrupt {
            probability: netem.corrupt,
            correlation: 0,
        })
        .push_rate(TcNetemRate {
            rate: saturate_to_u32(netem.bytes_per_second),
            ..TcNetemRate::new()
        })
        .push_rate64(netem.bytes_per_second)
        .nested_loss()
        .push_ge(TcNetemGemodel {
            p: netem.loss.0,
            r: netem.loss.1,
            h: 0,
            k1: 0,
        });
    route.call(&request)
}

pub fn set_tbf(
    route: &mut Socket,
    link: i32,
    rate: Bucket,
    peak: Option<Bucket>,
    limit_bytes: u32,
) -> io::Result<()> {
    // Naming the link layer makes the rate tables of old kernels unnecessary.
    const ETHERNET: u8 = 1;
    let spec = |bucket: Bucket| TcRatespec {
        linklayer: ETHERNET,
        rate: saturate_to_u32(bucket.bytes_per_second),
        ..TcRatespec::new()
    };
    let parameters = TcTbfQopt {
        rate: spec(rate),
        peakrate: spec(peak.unwrap_or_default()),
        limit: limit_bytes,
        ..TcTbfQopt::new()
    };
    let mut request = root(link);
    let options = request.encode().nested_options_tbf().push_parms(parameters);
    let options = options
        .push_rate64(rate.bytes_per_second)
        .push_burst(rate.burst_bytes);
    match peak {
        Some(peak) => drop(
            options
                .push_prate64(peak.bytes_per_second)
                .push_pburst(peak.burst_bytes),
        ),
        None => drop(options),
    }
    route.call(&request)
}
