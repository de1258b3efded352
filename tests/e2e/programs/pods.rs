//! Runs this machine's own programs in pods, since the sandbox has no images of them.
//!
//! Each container has Faultline's image, which is built from scratch. It is non-root and read-only,
//! with no capabilities, under the runtime's seccomp profile.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::web::{Reply, curl};
use crate::harness::{Pod, eventually, metrics, run};

fn folder_of(program: &str) -> PathBuf {
    let found = run("sh", &["-c", "command -v \"$0\"", program], "").unwrap();
    fs::canonicalize(found.trim())
        .unwrap()
        .parent()
        .unwrap()
        .into()
}

/// The folders that a dynamically linked program needs, with Debian's configuration of Java.
fn system_folders() -> Vec<PathBuf> {
    let in_etc = fs::read_dir("/etc")
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let java = in_etc.filter(|path| path.to_string_lossy().starts_with("/etc/java"));
    let libraries = ["/usr", "/lib", "/lib64"].map(PathBuf::from);
    libraries
        .into_iter()
        .filter(|path| path.exists())
        .chain(java)
        .collect()
}

/// Returns a pod's spec with a container for each command, named by its place in the list. `/data`
/// is a volume of this many MiB in memory, and `/scratch` is an ordinary emptyDir.
pub fn spec(commands: &[&[&str]], data_mebibytes: u32) -> Value {
    let image = Pod::daemon(1).object.get().unwrap()["spec"]["containers"][0]["image"].take();
    let mut volumes = vec![
        json!({"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": format!("{data_mebibytes}Mi")}}),
        json!({"name": "scratch", "emptyDir": {}}),
    ];
    let container = |(index, command): (usize, &&[&str])| {
        let bin = folder_of(command[0]);
        let mut folders = if command[0] == "etcd" {
            Vec::new()
        } else {
            system_folders()
        };
        let is_mounted = folders.iter().any(|folder| bin.starts_with(folder));
        folders.extend(bin.parent().filter(|_| !is_mounted).map(Path::to_owned));
        let mut mounts = vec![
            json!({"name": "data", "mountPath": "/data"}),
            json!({"name": "scratch", "mountPath": "/scratch"}),
        ];
        for folder in folders {
            let name = format!("host-{}", volumes.len());
            volumes.push(json!({"name": name, "hostPath": {"path": folder}}));
            mounts.push(json!({"name": name, "mountPath": folder, "readOnly": true}));
        }
        json!({
            "name": format!("c{index}"),
            "image": image,
            "command": [bin.join(command[0])],
            "args": command[1..],
            "volumeMounts": mounts,
            "resources": {"requests": {"memory": "1Mi"}, "limits": {"memory": "512Mi"}},
            "securityContext": {
                "runAsNonRoot": true,
                "readOnlyRootFilesystem": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    };
    let containers: Vec<Value> = commands.iter().enumerate().map(container).collect();
    json!({"containers": containers, "volumes": volumes})
}

pub const ETCD: &[&str] = &["etcd", "--data-dir=/data/etcd"];
/// etcd allocates two log files of 64 MB.
pub const ETCD_MEBIBYTES: u32 = 256;
pub const REDIS: &[&str] = &[
    "redis-server",
    "--dir",
    "/data",
    "--appendonly",
    "yes",
    "--save",
    "",
];
pub const REDIS_PORT: u16 = 6379;

/// Sends a request to the pod's etcd, until that answers it.
pub fn etcd(pod: &Pod, path: &str, body: Option<Value>) -> Reply {
    let body = body.map(|body| body.to_string());
    let flags = body
        .as_ref()
        .map_or_else(Vec::new, |body| vec!["--data", body]);
    eventually(path, || {
        let reply = curl(pod, &format!("http://127.0.0.1:2379{path}"), &flags)?;
        if reply.code == 200 {
            Ok(reply)
        } else {
            Err(reply.body)
        }
    })
}

pub fn etcd_metrics<const N: usize>(pod: &Pod, names: [&str; N]) -> [f64; N] {
    let all = etcd(pod, "/metrics", None).body;
    names.map(|name| metrics::sum(&all, &[name]))
}

/// Stores a key whose name and value are these four characters of base64.
pub fn put(pod: &Pod, key: &str) {
    etcd(pod, "/v3/kv/put", Some(json!({"key": key, "value": key})));
}

/// Sends these lines to a port of the pod, and returns all of its answer.
pub fn converse(pod: &Pod, port: u16, lines: &str) -> String {
    let mut stream = eventually("a server", || {
        pod.in_netns(|| TcpStream::connect(("127.0.0.1", port)))
            .map_err(|error| error.to_string())
    });
    stream
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    stream.write_all(lines.as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

pub fn redis(pod: &Pod, port: u16, command: &str) -> String {
    let answer = converse(pod, port, &format!("{command}\r\nQUIT\r\n"));
    answer
        .strip_suffix("+OK\r\n")
        .unwrap_or(&answer)
        .trim()
        .into()
}

/// Returns the seconds since 1970, as Redis has them.
pub fn redis_time(pod: &Pod, port: u16) -> i64 {
    redis(pod, port, "TIME")
        .lines()
        .nth(2)
        .unwrap()
        .parse()
        .unwrap()
}
