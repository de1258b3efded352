//! The flags of `faultline controller` and `faultline pre-delete`.

use std::path::PathBuf;
use std::time::Duration;

use chrono_tz::Tz;
use faultline_api::cron_schedule;
use faultline_api::values::parse_duration;
use faultline_plan::safety::Safety;

#[derive(clap::Args)]
pub struct Options {
    /// The namespace that Faultline is installed in
    #[arg(long, env = "POD_NAMESPACE")]
    pub namespace: String,
    /// This replica's name, for leader election
    #[arg(long, env = "POD_NAME")]
    pub identity: String,
    /// A folder with ca.crt, tls.crt and tls.key, in place of certificates of our own making
    #[arg(long, value_name = "FOLDER")]
    pub tls_dir: Option<PathBuf>,
    /// How long a node keeps a fault without hearing from the controller, from 10s to 1h
    #[arg(long, default_value = "60s", value_parser = parse_lease)]
    pub lease: Duration,
    /// The time zone of Schedules that name none
    #[arg(long, default_value = "UTC", value_parser = cron_schedule::zone)]
    pub time_zone: Tz,
    #[command(flatten)]
    pub safety: Safety,
    /// Stand by while Chaos Mesh's controller runs in this namespace or in ours. It can be repeated
    #[arg(long = "chaos-mesh-namespace", value_name = "NAMESPACE")]
    pub chaos_mesh_namespaces: Vec<String>,
    /// Show a kill that has struck as Chaos Mesh does: desiredPhase Run, and AllRecovered False
    #[arg(long)]
    pub chaos_mesh_status: bool,
    /// Record no Events on the pods and workloads that faults hit
    #[arg(long)]
    pub no_victim_events: bool,
    #[command(flatten)]
    pub logging: faultline_telemetry::Logging,
}

fn parse_lease(text: &str) -> Result<Duration, &'static str> {
    let lease = parse_duration(text)?;
    (Duration::from_secs(10)..=Duration::from_hours(1))
        .contains(&lease)
        .then_some(lease)
        .ok_or("must be from 10s to 1h")
}
