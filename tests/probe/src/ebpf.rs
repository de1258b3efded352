//! Stand-ins for the eBPF data planes of Cilium and Calico, for IPv4. Each is in force while the
//! descriptor that it returns is open.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use faultline_bpf::Register::{R0, R1, R2, R3, R4, R6, Stack};
use faultline_bpf::{Assembler, Attachment, Helper, Operation, Program, ProgramKind, Test, Width};

/// The address as it lies in memory.
fn word(ip: IpAddr) -> io::Result<u32> {
    match ip {
        IpAddr::V4(ip) => Ok(u32::from_ne_bytes(ip.octets())),
        IpAddr::V6(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// Turns each `connect` to a Service in this cgroup to its first backend or its last, at random.
pub fn balance_at_socket<S>(
    cgroup: &Path,
    services: &HashMap<SocketAddr, Vec<SocketAddr>, S>,
) -> io::Result<OwnedFd> {
    let fields = |address: &SocketAddr| {
        io::Result::Ok([
            ((R6, 4), word(address.ip())?),
            ((R6, 24), address.port().to_be().into()),
        ])
    };
    let mut code = Assembler::default();
    code.set(R6, R1);
    for (service, backends) in services {
        let [other_service, last] = [(); 2].map(|()| code.label());
        for (field, value) in fields(service)? {
            code.load(R0, Width::U32, field);
            code.set_wide(R1, value.into());
            code.jump_if(R0, Test::NotEqual, R1, other_service);
        }
        code.call(Helper::Random);
        code.compute(R0, Operation::And, 1);
        code.jump_if(R0, Test::Equal, 0, last);
        for (backend, next) in [(backends.first(), last), (backends.last(), other_service)] {
            for (field, value) in fields(backend.ok_or(io::ErrorKind::InvalidInput)?)? {
                code.set_wide(R1, value.into());
                code.store(field, Width::U32, R1);
            }
            code.exit_with(1);
            code.place(next);
        }
    }
    code.exit_with(1);
    let cgroup = File::open(cgroup)?;
    Program::load(ProgramKind::Connect, code)?.attach(
        cgroup.as_raw_fd().cast_unsigned(),
        Attachment::CgroupConnect4,
    )
}

/// Hands the packets for `pod` from the node's uplink straight to the pod's end of its veth pair,
/// with the uplink's MAC address still on them. Call it in the node's network namespace.
pub fn redirect_to_peer(uplink: u32, pod: IpAddr, veth: i32) -> io::Result<OwnedFd> {
    const DESTINATION_OFFSET: i32 = 14 + 16;
    let mut code = Assembler::default();
    let pass = code.label();
    code.set(R2, DESTINATION_OFFSET);
    code.point_to_stack(R3, -4);
    code.set(R4, 4);
    code.call(Helper::LoadBytes);
    code.load(R0, Width::U32, (Stack, -4));
    code.set_wide(R1, word(pod)?.into());
    code.jump_if(R0, Test::NotEqual, R1, pass);
    code.set(R1, veth);
    code.set(R2, 0);
    code.call(Helper::RedirectPeer);
    code.exit_with(R0);
    code.place(pass);
    code.exit_with(-1);
    Program::load(ProgramKind::Classifier, code)?.attach(uplink, Attachment::LinkIngress)
}
