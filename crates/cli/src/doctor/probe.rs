//! `faultline doctor --probe`: measures each kind of traffic fault between two pods of its own.

use anyhow::{Context, anyhow};
use faultline_api::dns_chaos::DnsChaos;
use faultline_api::experiment::KindSpec;
use faultline_api::http_chaos::HttpChaos;
use faultline_api::network_chaos::NetworkChaos;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::echo::{NAME, PORT, Round, SERVICE_PORT};
use super::finding::{Finding, Level};
use super::probe_objects::{ECHO, Probe, SENDER};
use crate::shared::cluster::Cluster;
use crate::shared::installation::Installation;
use crate::shared::output;
use crate::shared::signals::Signals;

const DELAY_MS: f64 = 100.0;
const TOLERANCE_MS: f64 = 25.0;
/// Neither the echo nor a mesh gives this status.
const FAULT_STATUS: u16 = 418;
const FIX: &str =
    "see the lines above, the daemons' logs, and your network's row in docs/platforms.md";

/// Whether a round shows what it should, and what it shows.
type Judge = Box<dyn Fn(&Round) -> (bool, String)>;

/// One fault, and how its effect is told.
struct Trial {
    subject: &'static str,
    kind: &'static str,
    /// The pod that the fault selects.
    role: &'static str,
    spec: Value,
    judge: Judge,
}

pub async fn check(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Vec<Finding>> {
    let mut probe = Probe::new(cluster, installation).await?;
    let mut findings = Vec::new();
    let mut signals = Signals::catch()?;
    let result = tokio::select! {
        result = measure(&mut probe, &mut findings) => result,
        _ = signals.next() => Err(anyhow!("it was interrupted")),
    };
    output::transient("");
    let fix = "with --namespace, choose one where you may create pods and experiments, and that \
        can pull Faultline's image";
    findings.extend(
        result
            .err()
            .map(|error| Level::Problem.of("Probe", format!("{error:#}"), fix)),
    );
    probe.clean_up().await.map(|()| findings)
}

async fn measure(probe: &mut Probe<'_>, findings: &mut Vec<Finding>) -> anyhow::Result<()> {
    output::transient("starting two pods");
    let echo = probe.start(ECHO, &[]).await?;
    let address = echo
        .status
        .as_ref()
        .and_then(|status| status.pod_ip.as_deref());
    let mut arguments = vec!["--to", address.context("a pod has no address")?];
    let service = probe.expose(&echo).await;
    arguments.extend(service.iter().flat_map(|service| ["--service", service]));
    let sender = probe.start(SENDER, &arguments).await?;

    let answers = |round: &Round| round.service_status == Some(204);
    let before = probe
        .round_where(|round| round.median_ms.is_some() && (answers(round) || service.is_err()))
        .await?;
    before.median_ms.context(
        "the pods cannot reach each other with no fault: a NetworkPolicy may block UDP port 7007",
    )?;
    let route = format!("from {} to {}", node_of(&sender), node_of(&echo));
    let mut trials = pod_trials(&probe.group(ECHO), &route, before);
    match service {
        Ok(service) if answers(&before) => trials.extend(service_trials(&service, before)),
        service => findings.push(Level::Warning.of(
            "Service",
            service.map_or_else(
                |error| format!("Services and HTTP were not measured: {error:#}"),
                |_| "Services and HTTP were not measured: no request is answered with no fault".into(),
            ),
            "with --namespace, choose one where you may create a Service, and whose policies allow TCP port 7007",
        )),
    }
    if before.name_resolves {
        let detail = format!("DNS was not measured: {NAME} resolves with no fault");
        findings.push(Level::Warning.of("DNS", detail, "try a DNSChaos on a name of your own"));
    } else {
        trials.push(dns_trial());
    }

    for trial in trials {
        output::transient(&format!("measuring: {}", trial.subject));
        let mut spec = trial.spec;
        spec["mode"] = "all".into();
        spec["selector"] = probe.group(trial.role)["selector"].take();
        // One fault that the node refuses says nothing about the others.
        let (is_ok, detail) = match probe.inject(trial.kind, spec, &sender).await {
            Ok(()) => (trial.judge)(&probe.round_where(|round| (trial.judge)(round).0).await?),
            Err(error) => (false, format!("{error:#}")),
        };
        probe.recover().await?;
        findings.push(Level::Problem.unless(is_ok).of(trial.subject, detail, FIX));
    }

    let after = probe
        .round_where(|round| judge_recovery(&before, round).0)
        .await?;
    let (is_ok, detail) = judge_recovery(&before, &after);
    findings.push(Level::Problem.unless(is_ok).of("Recovery", detail, FIX));
    Ok(())
}

fn node_of(pod: &Pod) -> &str {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    node.unwrap_or_default()
}

fn delay(
    subject: &'static str,
    mut spec: Value,
    what: &str,
    before: Round,
    time: fn(&Round) -> Option<f64>,
) -> Trial {
    spec["action"] = "delay".into();
    spec["delay"] = json!({"latency": format!("{DELAY_MS}ms")});
    let before = time(&before).unwrap_or_default();
    let start = format!("{DELAY_MS} ms took {what} from {before:.1} ms to");
    let judge = move |round: &Round| match time(round) {
        Some(during) => (
            (during - before - DELAY_MS).abs() < TOLERANCE_MS,
            format!("{start} {during:.1} ms"),
        ),
        None => (false, format!("{start} no reply")),
    };
    Trial {
        subject,
        kind: NetworkChaos::KIND,
        role: SENDER,
        spec,
        judge: Box::new(judge),
    }
}

fn pod_trials(echo: &Value, route: &str, before: Round) -> Vec<Trial> {
    let what = format!("the round trip {route}");
    let udp = |round: &Round| round.median_ms;
    // With no target, the selected pod delays the packets as they arrive.
    let incoming = json!({"direction": "from", "ports": [{"port": PORT, "protocol": "UDP"}]});
    let is_cut = |round: &Round| match round.median_ms {
        None => (true, "no packet came back".into()),
        Some(_) => (false, "packets still came back".into()),
    };
    vec![
        delay("Delay", json!({"target": echo}), &what, before, udp),
        delay("Incoming delay", incoming, &what, before, udp),
        Trial {
            subject: "Partition",
            kind: NetworkChaos::KIND,
            role: SENDER,
            spec: json!({"action": "partition", "target": echo}),
            judge: Box::new(is_cut),
        },
    ]
}

fn service_trials(service: &str, before: Round) -> [Trial; 3] {
    let http = |subject, role, port: u16| Trial {
        subject,
        kind: HttpChaos::KIND,
        role,
        spec: json!({"target": "Request", "port": port, "respond": {"code": FAULT_STATUS}}),
        judge: Box::new(|round: &Round| match round.service_status {
            Some(FAULT_STATUS) => (true, "a request got the fault's answer".into()),
            Some(status) => (
                false,
                format!("a request got {status}, not the fault's answer"),
            ),
            None => (false, "a request got no answer".into()),
        }),
    };
    let to_service = json!({"externalTargets": [service]});
    [
        delay(
            "Service",
            to_service,
            "a request to a Service",
            before,
            |round| round.service_ms,
        ),
        http("HTTP on a server", ECHO, PORT),
        http("HTTP on a client", SENDER, SERVICE_PORT),
    ]
}

fn dns_trial() -> Trial {
    let judge = |round: &Round| {
        let verb = if round.name_resolves {
            "got"
        } else {
            "did not get"
        };
        (
            round.name_resolves,
            format!("a lookup {verb} the fault's answer"),
        )
    };
    Trial {
        subject: "DNS",
        kind: DnsChaos::KIND,
        role: SENDER,
        spec: json!({"action": "random", "patterns": [NAME]}),
        judge: Box::new(judge),
    }
}

fn judge_recovery(before: &Round, after: &Round) -> (bool, String) {
    match before.median_ms.zip(after.median_ms) {
        None => (false, "no packet comes back".into()),
        Some(_)
            if before.service_status.is_some() && after.service_status != before.service_status =>
        {
            (false, "a request is not answered as before".into())
        }
        Some(_) if after.name_resolves != before.name_resolves => {
            (false, "a lookup is not answered as before".into())
        }
        Some((before, after)) => (
            after - before < TOLERANCE_MS,
            format!("the round trip is {after:.1} ms again"),
        ),
    }
}
