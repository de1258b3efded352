//! Old data must never look live.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use serde_json::{Value, json};

use super::inspect;
use crate::harness::{Browser, Dashboard, Namespace, eventually, run, sandbox_state, signal};
use crate::network::delay;

/// It is free in the sandbox's own network namespace.
const ADDRESS: &str = "127.0.0.1:16443";

/// The dashboard's way to the API server. Its processes form one group, so a signal reaches all.
struct Tunnel(Child);

impl Tunnel {
    fn open(server: &str) -> Self {
        let (host, port) = ADDRESS.split_once(':').unwrap();
        let ends = [
            format!("TCP-LISTEN:{port},bind={host},fork,reuseaddr,backlog=64"),
            format!("TCP:{server}"),
        ];
        let tunnel = Self(
            Command::new("socat")
                .args(ends)
                .process_group(0)
                .spawn()
                .unwrap(),
        );
        eventually("the tunnel", || {
            std::net::TcpStream::connect(ADDRESS).map_err(|error| error.to_string())
        });
        tunnel
    }

    fn signal(&self, name: &str) {
        run(
            "bash",
            &["-c", &format!("kill -{name} -- -{}", self.0.id())],
            "",
        )
        .unwrap();
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.signal("KILL");
        _ = self.0.wait();
    }
}

/// Writes a kubeconfig that goes through the tunnel. Returns its path and the real server.
fn tunnelled_kubeconfig() -> (String, String) {
    let config = run(
        "kubectl",
        &["config", "view", "--raw", "--flatten", "-ojson"],
        "",
    );
    let mut config: Value = config.unwrap().parse().unwrap();
    let cluster = &mut config["clusters"][0]["cluster"];
    let server = cluster["server"].as_str().unwrap().replace("https://", "");
    cluster["server"] = format!("https://{ADDRESS}").into();
    cluster["tls-server-name"] = "kubernetes.default.svc".into();
    let path = format!("{}/tunnelled-kubeconfig", sandbox_state().display());
    fs::write(&path, config.to_string()).unwrap();
    (path, server)
}

#[test]
fn a_lost_api_server_or_dashboard_is_shown_and_the_page_catches_up() {
    let namespace = Namespace::exclusive();
    namespace.pods([("web", 1)]);
    let first = namespace.inject("first", &["web"], delay(10, json!({"duration": "10m"})));
    let (kubeconfig, server) = tunnelled_kubeconfig();
    let tunnel = Tunnel::open(&server);
    let dashboard = Dashboard::start(&["-n", &namespace.name, "--kubeconfig", &kubeconfig]);
    let browser = Browser::start();
    browser.open(&dashboard.url);
    let is_live = || browser.sees(".live", "Live");
    let is_not_live = |banner, text| {
        browser.sees(banner, text);
        browser.sees("time[data-until]", "?");
        assert!(!browser.has(".live"));
    };
    is_live();

    // A network that goes silent closes no connection.
    tunnel.signal("STOP");
    is_not_live("#stale", "The connection to the cluster was lost");
    inspect(&browser, "stale");
    tunnel.signal("CONT");
    is_live();

    drop(tunnel);
    is_not_live("#stale", "The connection to the cluster was lost");
    browser.click("[data-post^=pause]");
    browser.sees("#toast", "cannot reach the API server");
    first.remove();
    namespace.inject("second", &["web"], delay(10, json!({"duration": "10m"})));
    let _tunnel = Tunnel::open(&server);
    is_live();
    browser.sees(".workload h3", "second");
    browser.sees("h1", "1 fault in force");

    signal(dashboard.process.id(), "STOP");
    is_not_live("#offline", "The dashboard does not answer");
    signal(dashboard.process.id(), "CONT");
    is_live();
    drop(dashboard);
    is_not_live("#offline", "The dashboard does not answer");
}
