//! The kubeconfigs and proxy variables with which kubectl connects.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use serde_json::{Value, json};

use crate::harness::cli::{CliOutput, PROGRAM};
use crate::harness::{Namespace, check, eventually, merged, run, sandbox_state};

/// A copy of the sandbox's kubeconfig, which a test may change.
struct Setup {
    namespace: Namespace,
    config: Value,
}

impl Setup {
    fn new() -> Self {
        let namespace = Namespace::new();
        let config = run(
            "kubectl",
            &["config", "view", "--raw", "--flatten", "-ojson"],
            "",
        );
        Self {
            namespace,
            config: config.unwrap().parse().unwrap(),
        }
    }

    fn path(&self, name: &str) -> String {
        format!(
            "{}/{}-{name}",
            sandbox_state().display(),
            self.namespace.name
        )
    }

    fn cluster(&mut self) -> &mut Value {
        &mut self.config["clusters"][0]["cluster"]
    }

    fn set_user(&mut self, user: Value) {
        self.config["users"][0]["user"] = user;
    }

    /// Runs `faultline status`, with a missing file first in `KUBECONFIG`.
    fn status(&self, flags: &[&str], variables: &[(&str, &str)]) -> CliOutput {
        fs::write(self.path("config"), self.config.to_string()).unwrap();
        let child = Command::new(PROGRAM)
            .args(["status", "--namespace", &self.namespace.name])
            .args(flags)
            .env_clear()
            .env(
                "KUBECONFIG",
                [self.path("missing"), self.path("config")].join(":"),
            )
            .envs(variables.iter().copied())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        CliOutput::wait_for(child.unwrap())
    }

    /// Starts a proxy that leads only to the API server. Returns its address and its connections.
    fn proxy(&mut self, greet: fn(&mut TcpStream) -> io::Result<()>) -> (String, Arc<AtomicUsize>) {
        let server = self.cluster()["server"]
            .as_str()
            .unwrap()
            .replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let connections = Arc::<AtomicUsize>::default();
        let counter = connections.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                counter.fetch_add(1, Ordering::Relaxed);
                greet(&mut client).unwrap();
                let server = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let [mut from, mut to] = [from, to].map(|end| end.try_clone().unwrap());
                    thread::spawn(move || io::copy(&mut from, &mut to));
                }
            }
        });
        (address, connections)
    }
}

fn http_connect(client: &mut TcpStream) -> io::Result<()> {
    let lines = BufReader::new(&*client).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).for_each(drop);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")
}

/// Each message of the handshake arrives whole, on loopback.
fn socks5(client: &mut TcpStream) -> io::Result<()> {
    for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        assert!(client.read(&mut [0; 512])? > 0);
        client.write_all(answer)?;
    }
    Ok(())
}

#[test]
fn proxies_are_chosen_as_kubectl_chooses_them() {
    let mut setup = Setup::new();
    let (http, http_uses) = setup.proxy(http_connect);
    let (socks, socks_uses) = setup.proxy(socks5);
    let (forwarder, _) = setup.proxy(|_| Ok(()));
    let take = || [&http_uses, &socks_uses].map(|uses| uses.swap(0, Ordering::Relaxed) > 0);
    let socks = format!("socks5://{socks}");
    // Only a proxy can reach a server of this name.
    setup.cluster()["server"] = "https://api.invalid".into();
    setup
        .status(&[], &[("HTTPS_PROXY", &http)])
        .says(2, &["certificate not valid for name"]);
    setup.cluster()["tls-server-name"] = "kubernetes.default.svc".into();
    take();

    setup
        .status(
            &[],
            &[("HTTPS_PROXY", &http), ("NO_PROXY", "corp.invalid,")],
        )
        .says(0, &[]);
    assert_eq!(take(), [true, false]);
    setup.status(&[], &[("https_proxy", &socks)]).says(0, &[]);
    assert_eq!(take(), [false, true]);
    setup.cluster()["proxy-url"] = socks.into();
    setup
        .status(&[], &[("HTTPS_PROXY", &http), ("NO_PROXY", "*")])
        .says(0, &[]);
    assert_eq!(take(), [false, true]);

    setup.cluster()["server"] = forwarder.clone().into();
    setup.status(&[], &[]).says(2, &["has no scheme"]);

    let local = json!({"server": format!("https://{forwarder}"), "proxy-url": null});
    *setup.cluster() = merged(setup.cluster().take(), local);
    setup.status(&[], &[("HTTPS_PROXY", &http)]).says(0, &[]);
    assert_eq!(take(), [false, false]);
}

#[test]
fn an_exec_plugin_runs_once_and_a_user_can_be_impersonated() {
    let mut setup = Setup::new();
    let as_viewer = ["--as=someone", "--as-group=viewers"];
    setup
        .status(&as_viewer, &[])
        .says(2, &["User \"someone\" cannot"]);
    setup.status(&as_viewer[1..], &[]).says(2, &["add --as"]);
    let kubectl = |line: &str| {
        setup
            .namespace
            .kubectl(&line.split(' ').collect::<Vec<_>>(), "")
            .unwrap()
    };
    kubectl(&format!(
        "create rolebinding viewers --clusterrole=faultline-viewer --group=viewers --serviceaccount={}:default",
        setup.namespace.name
    ));
    let token = kubectl("create token default");
    eventually("the binding", || {
        check(setup.status(&as_viewer, &[]), |output| output.code == 0)
    });

    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": token.trim(), "expirationTimestamp": "2999-01-01T00:00:00Z"});
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let script = format!("echo run >>{}; echo '{credential}'", setup.path("runs"));
    setup.set_user(json!({"exec": {
        "apiVersion": version,
        "command": "/bin/sh",
        "args": ["-c", script],
        "interactiveMode": "Never",
    }}));
    setup.status(&[], &[]).says(0, &[]);
    assert_eq!(fs::read_to_string(setup.path("runs")).unwrap(), "run\n");
}

#[test]
fn credentials_that_cannot_be_used_are_named() {
    let mut setup = Setup::new();
    let [certificate, key] = ["v1.crt", "v1.key"].map(|name| setup.path(name));
    let script = format!(
        "openssl req -new -newkey rsa:2048 -nodes -subj /CN=admin -keyout {key} -out {key}.csr; \
         openssl x509 -req -in {key}.csr -signkey {key} -out {certificate}"
    );
    run("sh", &["-ec", &script], "").unwrap();
    setup.set_user(json!({"client-certificate": certificate, "client-key": key}));
    setup.status(&[], &[]).says(2, &["X.509 version 1"]);

    // The claims are {"exp":1}, so the token must be renewed before it is used.
    let expired = json!({"id-token": "e30.eyJleHAiOjF9.e30"});
    setup.set_user(json!({"auth-provider": {"name": "oidc", "config": expired}}));
    setup.status(&[], &[]).says(2, &["cannot be renewed"]);
}
