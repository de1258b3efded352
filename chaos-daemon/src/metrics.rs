//! The daemon's Prometheus metrics.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use clap::ValueEnum;
use faultline_ledger::Totals;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::faults::network::capability::{Capability, Kernel};
use crate::faults::network::features::Feature;
use crate::faults::network::{LATE_PACKETS, SENT_PACKETS};

pub static SYNC_SECONDS: LazyLock<Histogram> =
    LazyLock::new(faultline_telemetry::seconds_histogram);

pub fn registry(totals: &Totals, kernel: Kernel) -> Registry {
    let mut registry = Registry::default();
    for (name, help, value) in [
        (
            "faultline_daemon_faults",
            "Faults in force on this node",
            totals.held,
        ),
        (
            "faultline_daemon_failing_faults",
            "Faults that are asked for and cannot be injected",
            totals.failing,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        (
            "faultline_daemon_lease_expiries",
            "Faults that ended because no controller renewed them",
            totals.lease_expiries,
        ),
        (
            "faultline_daemon_matched_packets",
            "Packets that faults on this node have applied to",
            totals.matched_packets,
        ),
        (
            "faultline_daemon_relay_packets",
            "Packets that the relay has sent on",
            SENT_PACKETS.load(Relaxed),
        ),
        (
            "faultline_daemon_relay_late_packets",
            "Packets that the relay sent late by more than 1 ms and a tenth of their delay",
            LATE_PACKETS.load(Relaxed),
        ),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    register_kernel(&mut registry, kernel);
    // This metric has the same name and labels as in Chaos Mesh.
    let labels = [
        ("grpc_type", "unary"),
        ("grpc_service", "faultline.v1.Daemon"),
        ("grpc_method", "Sync"),
    ];
    let calls = registry.sub_registry_with_labels(
        labels
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    calls.register(
        "chaos_daemon_grpc_server_handling_seconds",
        "Time to answer the controller",
        SYNC_SECONDS.clone(),
    );
    registry
}

fn register_kernel(registry: &mut Registry, kernel: Kernel) {
    let features = Family::<[(&str, String); 2], Gauge>::default();
    for feature in Feature::value_variants() {
        features
            .get_or_create(&[
                ("feature", format!("{feature:?}")),
                ("needs", feature.describe().into()),
            ])
            .set(kernel.features.has(*feature).into());
    }
    registry.register(
        "faultline_daemon_kernel_feature",
        "Whether it worked when the daemon tried it at its start",
        features,
    );
    let capabilities = Family::<[(&str, String); 3], Gauge>::default();
    for capability in Capability::value_variants() {
        let problem = kernel.require(*capability).err();
        let is_there = problem.is_none();
        capabilities
            .get_or_create(&[
                ("capability", format!("{capability:?}")),
                ("essential", capability.is_essential().to_string()),
                (
                    "problem",
                    problem
                        .map(|problem| problem.to_string())
                        .unwrap_or_default(),
                ),
            ])
            .set(is_there.into());
    }
    registry.register(
        "faultline_daemon_capability",
        "Whether the kernel has all that this needs",
        capabilities,
    );
}
