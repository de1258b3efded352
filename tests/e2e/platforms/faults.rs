//! The table of faults, and the routes that each must hit.

use faultline_probe::survey::WEB_PORTS;
use serde_json::{Value, json};

use super::scene::Path::{
    self, Bystander, Direct, FaultedName, OtherPort, SecondNetwork, Service, Shared, Udp,
};
use super::scene::{Scene, WHOLE_PORT};
use crate::harness::{merged, named};
use crate::network::delay;

pub const DELAY_MS: u32 = 200;
const TO_FIRST_PORT: &[Path] = &[Direct, Service, SecondNetwork];
const TO_SERVER: &[Path] = &[Direct, Service, OtherPort, Udp, SecondNetwork];
const TO_ANY_POD: &[Path] = &[
    Direct,
    Service,
    OtherPort,
    Udp,
    SecondNetwork,
    Bystander,
    Shared,
];

/// What becomes of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It is answered after this many delays.
    Delayed(u32),
    Silent,
    Failed,
    Unavailable,
    /// It is answered after a time that is no whole number of delays.
    Mistimed,
}

pub const NO_EFFECT: Effect = Effect::Delayed(0);

pub struct Fault {
    pub name: &'static str,
    pub kind: &'static str,
    /// Each spec is an experiment of its own.
    pub specs: Vec<Value>,
    pub hits: Vec<Path>,
    pub effect: Effect,
}

/// How a client's packets show a call to a Service.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialling {
    #[default]
    Service,
    /// The application's socket has the Service's address, and a sidecar's has the backend's.
    Sidecar,
    Backend,
}

fn fault(
    name: &'static str,
    kind: &'static str,
    pod: &str,
    spec: Value,
    hits: &[Path],
    effect: Effect,
) -> Fault {
    Fault {
        name,
        kind,
        specs: vec![merged(named(&[pod]), spec)],
        hits: hits.into(),
        effect,
    }
}

/// Where nothing shows the Service, a direct call to its backend cannot be told from it.
fn to_service(is_shown: bool) -> &'static [Path] {
    if is_shown {
        &[Service]
    } else {
        &[Service, Direct]
    }
}

pub fn all(scene: &Scene, dialling: Dialling) -> Vec<Fault> {
    let mut faults = delays(scene, dialling);
    faults.extend(partitions());
    faults.extend(proxied(scene, dialling));
    faults
}

fn delays(scene: &Scene, dialling: Dialling) -> Vec<Fault> {
    let slow = |name, pod, spec, hits, delays| {
        fault(
            name,
            "NetworkChaos",
            pod,
            delay(DELAY_MS, spec),
            hits,
            Effect::Delayed(delays),
        )
    };
    let in_packets = to_service(dialling == Dialling::Service);
    let to_server = json!({"target": named(&["server"])});
    let from_server = merged(to_server.clone(), json!({"direction": "from"}));
    let mut stacked = slow("stacked delays", "client", to_server.clone(), TO_SERVER, 2);
    stacked.specs.push(stacked.specs[0].clone());
    vec![
        slow("delay to", "client", to_server, TO_SERVER, 1),
        slow("delay from", "client", from_server, TO_SERVER, 1),
        slow(
            "delay both, no target",
            "client",
            json!({"direction": "both"}),
            TO_ANY_POD,
            2,
        ),
        stacked,
        slow(
            "a Service's port",
            "client",
            json!({"ports": [{"port": WHOLE_PORT}]}),
            in_packets,
            1,
        ),
        slow(
            "a server's port",
            "server",
            json!({"direction": "from", "ports": [{"port": WEB_PORTS[0]}]}),
            TO_FIRST_PORT,
            1,
        ),
        slow(
            "a Service by name",
            "client",
            json!({"externalTargets": ["whole"]}),
            to_service(false),
            1,
        ),
        slow(
            "a Service by address",
            "client",
            json!({"externalTargets": [scene.whole.ip()]}),
            in_packets,
            1,
        ),
        slow(
            "one of two backends",
            "client",
            json!({"target": named(&["other"])}),
            &[Bystander],
            1,
        ),
    ]
}

fn partitions() -> [Fault; 3] {
    let cut = |name, pod, spec, effect| {
        let spec = merged(json!({"action": "partition"}), spec);
        fault(name, "NetworkChaos", pod, spec, TO_SERVER, effect)
    };
    let server = named(&["server"]);
    let rejecting = json!({"target": server, "partitionBehavior": "reject"});
    let exempting = json!({"direction": "both", "exemptKubeletProbes": true});
    [
        cut(
            "partition",
            "client",
            json!({"target": server}),
            Effect::Silent,
        ),
        cut("reject", "client", rejecting, Effect::Failed),
        cut("probes exempt", "server", exempting, Effect::Silent),
    ]
}

fn proxied(scene: &Scene, dialling: Dialling) -> [Fault; 3] {
    let http = |name, pod, port: u16, hits| {
        let spec = json!({"target": "Request", "port": port, "respond": {"code": 503}});
        fault(name, "HTTPChaos", pod, spec, hits, Effect::Unavailable)
    };
    let at_socket = to_service(dialling != Dialling::Backend);
    let name = format!("whole.{}.svc.cluster.local", scene.namespace.name);
    let error = json!({"action": "error", "patterns": [name]});
    [
        http("HTTP on a server", "server", WEB_PORTS[0], TO_FIRST_PORT),
        http("HTTP on a client", "client", WHOLE_PORT, at_socket),
        fault(
            "DNS",
            "DNSChaos",
            "client",
            error,
            &[FaultedName],
            Effect::Failed,
        ),
    ]
}
