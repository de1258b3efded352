//! Runs the real daemon, and calls it as a controller would.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use faultline_proto::daemon_client::DaemonClient;
use faultline_proto::sync_reply::Verdict;
use faultline_proto::{
    AddressSet, CONTROLLER_NAME, DAEMON_NAME, Fault, FaultReport, SyncReply, SyncRequest,
};
use ipnet::IpNet;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose as Purpose, IsCa, KeyPair,
};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

const SECOND: u64 = 1_000_000_000;

/// The credentials with which the daemon is called.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    Controller,
    PlainText,
    NoCertificate,
    OtherAuthority,
    OtherDaemon,
    /// A certificate that the same CA has signed for client use, under another name.
    OtherName,
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "test CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority, name: &str, purpose: Purpose) -> (String, String) {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    let key = KeyPair::generate().unwrap();
    params.extended_key_usages = vec![purpose];
    (
        params.signed_by(&key, authority).unwrap().pem(),
        key.serialize_pem(),
    )
}

fn install(authority: &Authority, folder: &Path) {
    let (certificate, key) = issue(authority, DAEMON_NAME, Purpose::ServerAuth);
    for (name, text) in [
        ("ca.crt", authority.pem()),
        ("tls.crt", certificate),
        ("tls.key", key),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
}

pub struct Daemon {
    process: Child,
    folder: PathBuf,
    authority: Authority,
    sequence: AtomicU64,
    /// The address sets, which are sent with every request.
    sets: HashMap<u64, AddressSet>,
}

impl Daemon {
    pub fn start(flags: &[&str]) -> Self {
        let authority = authority();
        let folder = env::temp_dir().join(format!("faultline-{:x}", fastrand::u64(..)));
        fs::create_dir(&folder).unwrap();
        install(&authority, &folder);
        let mut command = Command::new(env!("CARGO_BIN_EXE_chaos-daemon"));
        command
            .args(["--node=test", "--log-level=error", "--tls-dir"])
            .arg(&folder)
            .args(flags);
        if !flags
            .iter()
            .any(|flag| flag.starts_with("--network-backend"))
        {
            command.arg(format!(
                "--network-backend={}",
                env::var("BACKEND").unwrap()
            ));
        }
        command.args(
            env::var("WITHOUT")
                .ok()
                .filter(|features| !features.is_empty())
                .map(|features| format!("--without={features}")),
        );

        let daemon = Self {
            process: command.spawn().unwrap(),
            folder,
            authority,
            sequence: 0.into(),
            sets: HashMap::new(),
        };
        daemon.wait_until_ready();
        daemon
    }

    fn wait_until_ready(&self) {
        let start = Instant::now();
        while let Err(error) = self.call(Client::Controller, self.empty_request()) {
            assert!(
                start.elapsed() < Duration::from_secs(30),
                "the daemon does not answer: {error}"
            );
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Replaces the CA, and returns once the daemon uses and trusts the new one.
    pub fn change_authority(&mut self) {
        self.authority = authority();
        install(&self.authority, &self.folder);
        self.wait_until_ready();
    }

    pub fn add_set(&mut self, networks: impl IntoIterator<Item = IpNet>) -> u64 {
        let id = self.sets.len() as u64;
        self.sets.insert(
            id,
            AddressSet {
                networks: networks.into_iter().map(Into::into).collect(),
            },
        );
        id
    }

    fn empty_request(&self) -> SyncRequest {
        SyncRequest {
            node: "test".into(),
            address_sets: self.sets.clone(),
            ..SyncRequest::default()
        }
    }

    pub fn call(&self, client: Client, request: SyncRequest) -> Result<SyncReply, String> {
        let trusting = ClientTlsConfig::new()
            .domain_name(DAEMON_NAME)
            .ca_certificate(Certificate::from_pem(self.authority.pem()));
        let with = |(certificate, key)| {
            Some(
                trusting
                    .clone()
                    .identity(Identity::from_pem(certificate, key)),
            )
        };
        let tls = match client {
            Client::Controller => {
                with(issue(&self.authority, CONTROLLER_NAME, Purpose::ClientAuth))
            }
            Client::OtherAuthority => {
                with(issue(&authority(), CONTROLLER_NAME, Purpose::ClientAuth))
            }
            Client::OtherDaemon => with(issue(&self.authority, DAEMON_NAME, Purpose::ServerAuth)),
            Client::OtherName => with(issue(&self.authority, DAEMON_NAME, Purpose::ClientAuth)),
            Client::NoCertificate => Some(trusting.clone()),
            Client::PlainText => None,
        };
        let endpoint = match tls {
            Some(tls) => Endpoint::from_static("https://127.0.0.1:31767")
                .tls_config(tls)
                .unwrap(),
            None => Endpoint::from_static("http://127.0.0.1:31767"),
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let channel = endpoint
                    .connect()
                    .await
                    .map_err(|error| format!("{error:?}"))?;
                DaemonClient::new(channel)
                    .sync(request)
                    .await
                    .map(tonic::Response::into_inner)
                    .map_err(|status| status.to_string())
            })
    }

    /// A request that will be applied, with a lease of this many seconds.
    pub fn request(&self, lease: u64, faults: Vec<Fault>) -> SyncRequest {
        let SyncReply {
            incarnation, clock, ..
        } = self.call(Client::Controller, self.empty_request()).unwrap();
        let sequence = self.sequence.fetch_add(1, Ordering::Relaxed);
        SyncRequest {
            incarnation,
            epoch: 1,
            sequence,
            lease_end: clock + lease * SECOND,
            faults,
            ..self.empty_request()
        }
    }

    pub fn apply(&self, request: SyncRequest) -> Vec<FaultReport> {
        let reply = self.call(Client::Controller, request).unwrap();
        assert_eq!(reply.verdict(), Verdict::Applied);
        reply.faults
    }

    pub fn sync(&self, faults: Vec<Fault>) -> Vec<FaultReport> {
        self.apply(self.request(300, faults))
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().cast_signed()), signal).unwrap();
    }

    /// Returns the daemon's child processes.
    pub fn workers(&self) -> Vec<Pid> {
        let parent = format!("\nPPid:\t{}\n", self.process.id());
        let worker = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            status.contains(&parent).then(|| Pid::from_raw(pid))
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(worker)
            .collect()
    }

    pub fn end(&mut self, signal: Signal) {
        self.signal(signal);
        self.process.wait().unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        _ = fs::remove_dir_all(&self.folder);
    }
}
