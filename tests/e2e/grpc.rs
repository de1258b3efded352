//! HTTPChaos on HTTP/2 and on TLS, measured by a real gRPC client and server.

use std::time::{Duration, Instant};

use faultline_proto::daemon_client::DaemonClient;
use faultline_proto::daemon_server::{Daemon, DaemonServer};
use faultline_proto::{SyncReply, SyncRequest};
use serde_json::json;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tonic::{Code, Request, Response, Status};

use crate::harness::web::{PORT, ServerGuard, url};
use crate::harness::{Namespace, Pod, RUNTIME, check, eventually, merged, named};
use crate::http::inject_http;

/// A gRPC service that returns the request's number, or an error if the `fail` header is set. It
/// borrows the daemon's contract only because any service would do.
struct Echo;

#[tonic::async_trait]
impl Daemon for Echo {
    async fn sync(&self, request: Request<SyncRequest>) -> Result<Response<SyncReply>, Status> {
        if request.metadata().contains_key("fail") {
            return Err(Status::aborted("as asked"));
        }
        Ok(SyncReply {
            clock: request.into_inner().sequence,
            ..SyncReply::default()
        }
        .into())
    }
}

fn serve(pod: &Pod, mut server: Server) -> ServerGuard {
    let incoming = TcpIncoming::from(pod.listen(PORT));
    server = server.tcp_nodelay(true);
    ServerGuard(RUNTIME.spawn(async {
        server
            .serve_with_incoming(DaemonServer::new(Echo), incoming)
            .await
            .unwrap()
    }))
}

/// Makes eight concurrent calls on one connection, and asserts that all have the same result.
fn call(client: &Pod, endpoint: &Endpoint) -> (Result<u64, Code>, Duration) {
    let calls = async {
        let channel = endpoint.connect().await.unwrap();
        let start = Instant::now();
        let call = async |_| {
            DaemonClient::new(channel.clone())
                .sync(SyncRequest {
                    sequence: 7,
                    ..SyncRequest::default()
                })
                .await
        };
        let results = futures::future::join_all((0..8).map(call)).await;
        let results: Vec<_> = results
            .into_iter()
            .map(|result| {
                result
                    .map(|reply| reply.into_inner().clock)
                    .map_err(|status| status.code())
            })
            .collect();
        assert!(
            results.iter().all(|result| *result == results[0]),
            "{results:?}"
        );
        (results[0], start.elapsed())
    };
    client.in_netns(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(calls)
    })
}

#[test]
fn grpc_calls_are_delayed_side_by_side_edited_and_aborted_with_their_trailers_intact() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let _server_guard = serve(&server, Server::builder());
    let endpoint = Endpoint::from_shared(url(&server, 0, "")).unwrap();
    // The body in the last case is a gRPC message whose number is 9.
    for (target, spec, expected, least) in [
        (
            "Request",
            json!({"path": "/other.Service/*", "abort": true}),
            Ok(7),
            0,
        ),
        (
            "Request",
            json!({"path": "/faultline.v1.Daemon/Sync", "delay": "500ms"}),
            Ok(7),
            500,
        ),
        (
            "Request",
            json!({"patch": {"headers": [["fail", "yes"]]}}),
            Err(Code::Aborted),
            0,
        ),
        (
            "Request",
            json!({"respond": {"grpcStatus": 14, "grpcMessage": "100% déjà vu"}}),
            Err(Code::Unavailable),
            0,
        ),
        ("Response", json!({"abort": true}), Err(Code::Internal), 0),
        (
            "Response",
            json!({"replace": {"body": "AAAAAAIYCQ=="}}),
            Ok(9),
            0,
        ),
    ] {
        let chaos = inject_http(&namespace, "grpc", "server", target, spec.clone());
        let (result, time) = call(&client, &endpoint);
        assert!(
            result == expected && (least..least + 500).contains(&time.as_millis()),
            "{spec} gave {result:?} after {time:?}"
        );
        chaos.remove();
    }
}

#[test]
fn tls_passes_untouched_with_a_warning_unless_the_fault_has_its_key() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let keys = rcgen::generate_simple_self_signed(["server.test".to_owned()]).unwrap();
    let certificate = keys.cert.pem();
    let key = keys.signing_key.serialize_pem();
    let _server_guard = serve(
        &server,
        Server::builder()
            .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(&certificate, &key)))
            .unwrap(),
    );
    let trusting = ClientTlsConfig::new()
        .domain_name("server.test")
        .ca_certificate(Certificate::from_pem(&certificate));
    let endpoint = Endpoint::from_shared(url(&server, 0, "").replace("http", "https"))
        .unwrap()
        .tls_config(trusting)
        .unwrap();
    let fail = json!({"target": "Request", "port": PORT, "patch": {"headers": [["fail", "yes"]]}});

    let opaque = namespace.inject_kind("HTTPChaos", "opaque", &["server"], fail.clone());
    assert_eq!(call(&client, &endpoint).0, Ok(7));
    opaque.wait("to warn", |status| {
        status["warnings"]
            .to_string()
            .contains("spec.tls lets the proxy decrypt them")
    });
    opaque.remove();

    let tls = json!({
        "tls": {
            "secretName": "keys",
            "secretNamespace": namespace.name,
            "certName": "crt",
            "keyName": "key",
        },
    });
    let keyed = merged(fail, tls);
    let chaos = namespace.create(
        "HTTPChaos",
        "same",
        merged(named(&["server"]), keyed.clone()),
    );
    eventually("the cause", || {
        check(chaos.status()["message"].to_string(), |message| {
            message.contains("cannot read the Secret keys")
        })
    });
    namespace
        .object("Secret", "keys")
        .create(json!({"stringData": {"crt": certificate, "key": key}}));
    chaos.wait_for_phase("Running");
    assert_eq!(call(&client, &endpoint).0, Err(Code::Aborted));
    chaos.remove();
    namespace.inject_kind(
        "HTTPChaos",
        "authority",
        &["client"],
        merged(keyed, json!({"tls": {"caName": "crt"}})),
    );
    assert_eq!(call(&client, &endpoint).0, Err(Code::Aborted));
}
