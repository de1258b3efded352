//! Checks against a real Prometheus.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::Run;
use crate::harness::prometheus::{Prometheus, scrape};
use crate::harness::shop::{Shop, cut};
use crate::harness::{Namespace, Pod, check, eventually, merged, named, sandbox_state, web};
use crate::network::delay;

const ERROR_RATIO: &str =
    "sum(rate(shop_requests_total{code='500'}[5s])) / sum(rate(shop_requests_total[5s]))";

pub fn query_check(url: &str, query: &str, more: Value) -> Value {
    let prometheus = json!({"url": url, "query": query, "operator": "<", "threshold": "0.05"});
    json!({"name": "errors", "type": "Prometheus", "intervalSeconds": 1, "timeoutSeconds": 5, "prometheus": merged(prometheus, more)})
}

/// Waits until Prometheus answers the query with this text, and returns its URL.
pub fn when_it_answers(monitor: &Pod, query: &str, text: &str) -> String {
    let url = format!("http://{}:9090", monitor.ips[0]);
    eventually("an answer", || {
        let reply = web::curl(
            monitor,
            &format!("{url}/api/v1/query"),
            &["--data-urlencode", &format!("query={query}")],
        )?;
        check(reply.body, |body| body.contains(text))
    });
    url
}

#[test]
fn an_error_ratio_is_nan_while_idle_and_a_failure_quotes_its_value() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let [monitor] = namespace.pods([("monitor", 2)]);
    let _server = Prometheus::start(
        &monitor,
        &scrape(&format!("{}:{}", shop.web.ips[0], web::PORT)),
        &json!({}),
    );
    let url = when_it_answers(&monitor, ERROR_RATIO, "NaN");
    let checks = |more| json!({"checks": [query_check(&url, ERROR_RATIO, more)]});
    Run::start(
        &namespace,
        "NetworkChaos",
        "idle",
        cut(checks(json!({}))),
        "",
    )
    .ends(
        "Failed",
        "gave NaN; if that is healthy, as on an idle service, set prometheus.noData to Pass",
    );

    let lenient = checks(json!({"noData": "Pass"}));
    Run::start(
        &namespace,
        "NetworkChaos",
        "allowed",
        cut(lenient.clone()),
        "sleep 2",
    )
    .ends("Passed", "");
    let load = format!(
        "for _ in $(seq 60); do curl -s --noproxy '*' {}; done",
        web::url(&shop.web, 0, "/api")
    );
    let results = Run::start(&namespace, "NetworkChaos", "loaded", cut(lenient), &load).ends(
        "Aborted",
        "[5s])) gave 1, which does not meet the threshold of",
    );
    let series = results.status["checks"][0]["series"].as_array().unwrap();
    assert_eq!(
        (&series[0]["value"], &series.last().unwrap()["value"]),
        (&Value::Null, &json!("1"))
    );
}

#[test]
fn an_answer_with_partial_data_is_a_failure() {
    let namespace = Namespace::new();
    let [_web, monitor] = namespace.pods([("web", 1), ("monitor", 2)]);
    // Nothing listens on this port of the pod's own loopback, so every answer lacks that store.
    let config = json!({"remote_read": [{"url": "http://127.0.0.1:9/read", "read_recent": true}]});
    let _server = Prometheus::start(&monitor, &config, &json!({}));
    let query = "sum(errors_total) or vector(0)";
    let url = when_it_answers(&monitor, query, "warnings");
    let spec = delay(
        10,
        merged(
            named(&["web"]),
            json!({"duration": "30s", "checks": [query_check(&url, query, json!({}))]}),
        ),
    );
    Run::start(&namespace, "NetworkChaos", "partial", spec, "")
        .ends("Failed", "came with warnings, so its data may be partial");
}

/// Returns a new CA's certificate, and the TLS configuration of a server at this address.
fn certificates(address: &str) -> (String, Value) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "test CA");
    let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new([address.to_owned()])
        .unwrap()
        .signed_by(&key, &issuer)
        .unwrap();
    let save = |ending, pem| {
        let path = sandbox_state().join(format!("{address}.{ending}"));
        std::fs::write(&path, pem).unwrap();
        path
    };
    let files = json!({"cert_file": save("crt", certificate.pem()), "key_file": save("key", key.serialize_pem())});
    (issuer.pem(), files)
}

#[test]
fn https_takes_its_ca_and_its_password_from_a_secret() {
    let namespace = Namespace::new();
    let [monitor] = namespace.pods([("monitor", 2)]);
    let (ca, tls) = certificates(&monitor.ips[0].to_string());
    // The hash and the header below are both of the password "sesame".
    let users =
        json!({"faultline": "$2b$04$dvNmUDzybS3puEu8w7hoQ.AP/5syxfMWvdyIDesubUvaMS.cKfdc."});
    let _server = Prometheus::start(
        &monitor,
        &json!({}),
        &json!({"tls_server_config": tls, "basic_auth_users": users}),
    );
    let data = json!({"ca.crt": ca, "other.crt": certificates("other").0, "login": "Basic ZmF1bHRsaW5lOnNlc2FtZQ==\n"});
    namespace
        .object("Secret", "access")
        .create(json!({"stringData": data}));

    let url = format!("https://{}:9090", monitor.ips[0]);
    let whole = json!({"name": "access", "caKey": "ca.crt", "headers": {"Authorization": "login"}});
    let query = |secret| query_check(&url, "vector(0)", json!({"secret": secret}));
    let with = |change| query(merged(whole.clone(), change));
    let http = json!({"url": format!("{url}/-/ready"), "secret": whole, "criteria": {"statusCode": "200"}});
    for (name, spec, message) in [
        // This one goes first, and waits until Prometheus is ready.
        (
            "http",
            json!({"http": http, "intervalSeconds": 1, "failureThreshold": 60}),
            "the last probe succeeded",
        ),
        ("whole", with(json!({})), "the last probe succeeded"),
        (
            "public",
            query(Value::Null),
            "the certificate is from no trusted CA; name its CA in secret.caKey",
        ),
        (
            "other",
            with(json!({"caKey": "other.crt"})),
            "the certificate is from no trusted CA",
        ),
        (
            "anonymous",
            with(json!({"headers": null})),
            "Prometheus answered 401",
        ),
        (
            "absent",
            with(json!({"name": "absent"})),
            "the Secret absent does not exist",
        ),
    ] {
        let status = namespace
            .create("StatusCheck", name, spec)
            .wait("to end", |status| status["completionTime"].is_string());
        assert!(
            status["message"].as_str().unwrap().contains(message),
            "{name}: {status}"
        );
    }
}
