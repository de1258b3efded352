//! Finds out what the cluster does to a pod's connections before they reach its interface.

use std::thread;

use super::pod_network::PodNetwork;
use crate::kernel::cgroups::Cgroups;
use crate::kernel::netlink::Socket;
use crate::kernel::processes::Process;
use crate::kernel::tcp_sockets::{self, TcpListener};

/// The ports at which Istio and Linkerd take a pod's outgoing and incoming connections.
const MESH_PORTS: [[u16; 2]; 2] = [[15_001, 15_006], [4140, 4143]];

/// A proxy that NAT gives the pod's TCP connections to, and what tells its own packets apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mesh {
    /// It connects to the backend's own address and port.
    Sidecar { uid: u32 },
    /// Istio's ztunnel connects to port 15008 of the backend, whatever the application asked for.
    Ambient { mark: u32 },
}

#[derive(Default)]
pub struct DataPlane {
    diagnostics: Option<Socket>,
    mesh: Option<Mesh>,
    balances_at_socket: Option<bool>,
}

impl DataPlane {
    /// A mesh may come after the fault, so this looks until it finds one. It then keeps the answer,
    /// since the mesh's rules stay while its proxy restarts.
    pub fn mesh(&mut self, pod: &PodNetwork) -> Option<Mesh> {
        if self.mesh.is_none() {
            if self.diagnostics.is_none() {
                self.diagnostics = pod.open_diagnostics().ok();
            }
            self.mesh = mesh_of(&tcp_sockets::listeners(self.diagnostics.as_mut()?).ok()?);
        }
        self.mesh
    }

    /// Whether `connect` to a Service may be turned to a backend, as Cilium and Calico can do.
    pub fn balances_at_socket(&mut self, sandbox: &Process) -> bool {
        let ask = || Cgroups::of(sandbox.pid).is_ok_and(|cgroups| cgroups.has_connect_programs());
        // The thread that asks is left in another cgroup namespace.
        *self.balances_at_socket.get_or_insert_with(|| {
            thread::scope(|scope| {
                let thread = thread::Builder::new().spawn_scoped(scope, ask);
                thread.is_ok_and(|thread| thread.join().unwrap_or(false))
            })
        })
    }
}

fn mesh_of(listeners: &[TcpListener]) -> Option<Mesh> {
    let at = |port| listeners.iter().find(|listener| listener.port == port);
    let [outgoing, _] = MESH_PORTS
        .into_iter()
        .find(|[_, incoming]| at(*incoming).is_some())?;
    match *at(outgoing)? {
        TcpListener {
            mark: mark @ 1.., ..
        } => Some(Mesh::Ambient { mark }),
        // Root's connections may be the application's, or those of the daemon's own proxies.
        TcpListener { uid: 0, .. } => None,
        TcpListener { uid, .. } => Some(Mesh::Sidecar { uid }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mesh_is_known_by_both_of_its_ports() {
        for (ports, uid, mark, expected) in [
            (
                &[80, 15_001, 15_006][..],
                1337,
                0,
                Some(Mesh::Sidecar { uid: 1337 }),
            ),
            (&[4143, 4140], 2102, 0, Some(Mesh::Sidecar { uid: 2102 })),
            (
                &[15_001, 15_006, 15_008],
                0,
                1337,
                Some(Mesh::Ambient { mark: 1337 }),
            ),
            (&[15_001, 15_006], 0, 0, None),
            (&[15_001, 4143], 1000, 0, None),
            (&[15_001], 1000, 0, None),
        ] {
            let listeners: Vec<_> = ports
                .iter()
                .map(|&port| TcpListener { port, uid, mark })
                .collect();
            assert_eq!(mesh_of(&listeners), expected, "{ports:?}");
        }
    }
}
