//! Fake nodes, for tests that need more than the two real ones. The docs call them stand-ins. Their
//! pods are only API objects. Their daemons serve the real gRPC API over mutual TLS and keep the
//! real ledger, but inject nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use faultline_ledger::{ActiveFault, Batch, BootTime, DesiredFault, Error, Injector, Ledger};
use faultline_proto::daemon_server::{Daemon, DaemonServer};
use faultline_proto::{Counts, SyncReply, SyncRequest};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::etcd::SeededPods;
use super::manifest::merged;
use super::namespace::Namespace;
use super::object::Object;
use super::release::Frozen;
use super::sandbox::{RUNTIME, run};
use super::wait::{check, eventually};

/// An injector that only counts its active faults.
#[derive(Clone, Default)]
struct FakeInjector(Arc<AtomicUsize>);

impl Injector for FakeInjector {
    fn round(&self) -> impl Batch {
        self.clone()
    }
}

impl Batch for FakeInjector {
    fn inject(&self, _: &DesiredFault) -> Result<Option<Box<dyn ActiveFault>>, Error> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Some(Box::new(self.clone())))
    }
}

impl ActiveFault for FakeInjector {
    fn converge(&mut self, _: &DesiredFault) -> Result<(), Error> {
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts::default()
    }

    fn recover(self: Box<Self>) -> Counts {
        self.0.fetch_sub(1, Ordering::Relaxed);
        Counts::default()
    }
}

struct FakeDaemons {
    injector: FakeInjector,
    ledgers: Mutex<HashMap<String, Ledger<FakeInjector>>>,
    booted: Instant,
    largest_request: AtomicUsize,
    /// Open connections outlive the server's task. This flag stops them from answering in place of
    /// a later test's daemons.
    is_stopped: AtomicBool,
}

#[tonic::async_trait]
impl Daemon for FakeDaemons {
    async fn sync(
        &self,
        request: tonic::Request<SyncRequest>,
    ) -> Result<tonic::Response<SyncReply>, tonic::Status> {
        if self.is_stopped.load(Ordering::Relaxed) {
            return Err(tonic::Status::unavailable("stopped"));
        }
        let request = request.into_inner();
        self.largest_request
            .fetch_max(request.encoded_len(), Ordering::Relaxed);
        let mut ledgers = self.ledgers.lock();
        let ledger = ledgers
            .entry(request.node.clone())
            .or_insert_with(|| Ledger::new(self.injector.clone(), fastrand::u64(1..)));
        Ok(ledger
            .sync(request, || {
                BootTime(self.booted.elapsed().as_nanos().try_into().unwrap())
            })
            .into())
    }
}

pub struct FakeNodes {
    daemons: Arc<FakeDaemons>,
    server: JoinHandle<()>,
    pub nodes: usize,
    _pods: SeededPods,
    /// The controller manager and the scheduler stay stopped, or pods whose nodes do not exist
    /// would be deleted. This field is last so that they resume after the pods have gone.
    _controllers: [Frozen; 2],
}

fn address(network: u8, number: usize) -> String {
    format!("10.{network}.{}.{}", number / 250, number % 250 + 1)
}

fn running_pod(node: usize, name: &str, labels: &Value, ip: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "nodeName": format!("stand-in-{node}"),
            "containers": [{"name": "app", "image": "none"}],
        },
        "status": {"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]},
    })
}

impl FakeNodes {
    pub fn start(_exclusive: &Namespace, nodes: usize) -> Self {
        let controllers = ["kube-controller-manager", "kube-scheduler"].map(Frozen::program);
        run(
            "ip",
            &["route", "replace", "local", "10.78.0.0/16", "dev", "lo"],
            "",
        )
        .unwrap();
        let secret = Object::new("faultline", "Secret", "faultline-daemon-tls")
            .get()
            .unwrap();
        let file = |name: &str| {
            serde_json::from_value::<ByteString>(secret["data"][name].clone())
                .unwrap()
                .0
        };
        let tls =
            ServerTlsConfig::new().identity(Identity::from_pem(file("tls.crt"), file("tls.key")));
        let server = Server::builder()
            .tls_config(tls.client_ca_root(Certificate::from_pem(file("ca.crt"))))
            .unwrap();
        let daemons = Arc::new(FakeDaemons {
            injector: FakeInjector::default(),
            ledgers: Mutex::default(),
            booted: Instant::now(),
            largest_request: AtomicUsize::new(0),
            is_stopped: AtomicBool::new(false),
        });
        let serving = server.serve(
            ([0, 0, 0, 0], faultline_proto::DAEMON_PORT).into(),
            DaemonServer::from_arc(daemons.clone()),
        );
        let server = RUNTIME.spawn(async { serving.await.unwrap() });

        let labels =
            json!({"app.kubernetes.io/name": "faultline", "app.kubernetes.io/component": "daemon"});
        let pods = (0..nodes).map(|node| {
            running_pod(
                node,
                &format!("stand-in-{node}"),
                &labels,
                &address(78, node),
            )
        });
        let pods = SeededPods::new("faultline", pods);
        eventually("the controller to greet them", || {
            check(daemons.ledgers.lock().len(), |synced| *synced == nodes)
        });
        Self {
            daemons,
            server,
            nodes,
            _pods: pods,
            _controllers: controllers,
        }
    }

    /// Stores `count` pods, spread over the nodes. Pod N is named GROUP-N, has the label
    /// group=GROUP, and has `body(N)` applied as a merge patch.
    pub fn pods(
        &self,
        namespace: &Namespace,
        group: &str,
        count: usize,
        body: impl Fn(usize) -> Value,
    ) -> SeededPods {
        static NETWORK: AtomicUsize = AtomicUsize::new(100);
        let network = NETWORK.fetch_add(1, Ordering::Relaxed).try_into().unwrap();
        let pod = |number| {
            let pod = running_pod(
                number % self.nodes,
                &format!("{group}-{number}"),
                &json!({"group": group}),
                &address(network, number),
            );
            merged(pod, body(number))
        };
        let pods = SeededPods::new(&namespace.name, (0..count).map(pod));
        // Once the controller reports that the last pod has no container of this name, it has seen
        // every pod.
        let last = json!({"pods": {&namespace.name: [format!("{group}-{}", count - 1)]}});
        let probe = namespace.create(
            "PodChaos",
            group,
            json!({
                "action": "container-kill",
                "containerNames": ["none"],
                "mode": "one",
                "selector": last,
            }),
        );
        probe.wait("to see the pod", |status| {
            status["message"]
                .as_str()
                .is_some_and(|message| message.contains("has a container"))
        });
        probe.remove();
        pods
    }

    pub fn faults(&self) -> usize {
        self.daemons.injector.0.load(Ordering::Relaxed)
    }

    pub fn largest_request(&self) -> usize {
        self.daemons.largest_request.load(Ordering::Relaxed)
    }
}

impl Drop for FakeNodes {
    fn drop(&mut self) {
        self.daemons.is_stopped.store(true, Ordering::Relaxed);
        self.server.abort();
    }
}
