//! A real Prometheus server, which listens on port 9090 in a pod's network namespace.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::pod::Pod;
use super::sandbox::sandbox_state;
use super::wait::eventually;

pub struct Prometheus(Child);

/// Returns the configuration that scrapes one address every second.
pub fn scrape(target: &str) -> Value {
    let job = json!({"job_name": "test", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]});
    json!({"scrape_configs": [job]})
}

impl Prometheus {
    /// `web` is the configuration of its TLS and its users. This returns once it listens.
    pub fn start(pod: &Pod, config: &Value, web: &Value) -> Self {
        let folder = sandbox_state().join(&pod.uid);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.join("web.yml"), web.to_string()).unwrap();
        let mut command = Command::new("nsenter");
        command.args([
            "--net",
            "--target",
            &pod.processes()[0].to_string(),
            "prometheus",
        ]);
        command.args([
            "--config.file=prometheus.yml",
            "--web.config.file=web.yml",
            "--storage.tsdb.path=data",
        ]);
        let server = Self(
            command
                .current_dir(folder)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("Prometheus to listen", || {
            pod.in_netns(|| std::net::TcpStream::connect("127.0.0.1:9090"))
                .map_err(|error| error.to_string())
        });
        server
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
