//! Plans an HTTPChaos.

use std::net::IpAddr;

use faultline_api::http_chaos::{ExistingConnections, HttpChaos, Message, Respond, Tls};
use faultline_api::network_chaos::Protocol;
use faultline_proto::definition::Effect;
use faultline_proto::{Backends, HttpEdit, HttpFault, HttpMatch, HttpResponse, HttpTls, Pair};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::backends;
use super::fault::{
    AddressSets, Dependencies, Fault, Injection, Plan, PlanInput, SharedEffect, Target,
};
use super::network::{Peer, Port, Traffic};
use crate::cluster::state::ClusterState;

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a String, &'a String)>) -> Vec<Pair> {
    pairs
        .into_iter()
        .map(|(name, value)| Pair {
            name: name.clone(),
            value: value.clone(),
        })
        .collect()
}

impl Fault for HttpChaos {
    fn dependencies(&self, namespace: &str, cluster: &ClusterState) -> Dependencies {
        let own = self
            .tls
            .as_ref()
            .filter(|tls| tls.secret_namespace == namespace);
        Dependencies {
            secret: own.map(|tls| tls.secret_name.clone()),
            service_namespaces: backends::namespaces(cluster, has_port(self)),
            ..Dependencies::default()
        }
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        let mut sets = AddressSets::new();
        let service_backends = service_backends(self, input.cluster, &mut sets);
        let effect = self
            .tls
            .as_ref()
            .map(|tls| keys(tls, input))
            .transpose()
            .map(|tls| {
                Effect::Http(HttpFault {
                    port: self.port.into(),
                    when: Some(HttpMatch {
                        path: self.path.clone(),
                        method: self.method.clone(),
                        request_headers: pairs(&self.request_headers),
                        code: self.code.unwrap_or(0).into(),
                        response_headers: pairs(&self.response_headers),
                        probability: self.percent.map_or(1.0, |percent| percent.fraction),
                        except_kubelet_probes: self.exempt_kubelet_probes,
                    }),
                    on_response: self.target == Message::Response,
                    abort: self.abort,
                    delay: self.delay.unwrap_or_default().nanos,
                    edit: Some(edit(self)),
                    tls,
                    respond: self.respond.as_ref().map(response),
                    reset_existing: self.existing_connections == ExistingConnections::Reset,
                    service_backends,
                })
            })
            .map(SharedEffect::new);
        let injection = |target: &Target| {
            effect.as_ref().map_or_else(
                |why| Injection::Refuse(why.clone()),
                |effect| target.in_network(effect, &sets),
            )
        };
        Plan {
            injections: input.targets.iter().map(injection).collect(),
            counts_packets: true,
            ..Plan::default()
        }
    }
}

fn has_port(spec: &HttpChaos) -> impl Fn(IpAddr, Port) -> bool {
    |_, port| port == (Protocol::Tcp, spec.port)
}

fn service_backends(
    spec: &HttpChaos,
    cluster: &ClusterState,
    sets: &mut AddressSets,
) -> Vec<Backends> {
    let encode = |traffic: Traffic| {
        let (Peer::Set(address_set, set), Some(ports)) = (traffic.peer, traffic.remote) else {
            return None;
        };
        sets.insert(address_set, set);
        Some(Backends {
            address_set,
            port: ports.first.into(),
        })
    };
    let by_port = Traffic::grouped(backends::find(cluster, has_port(spec)));
    by_port.into_iter().filter_map(encode).collect()
}

fn keys(tls: &Tls, input: &PlanInput) -> Result<HttpTls, String> {
    let secret = input
        .fetched
        .secret
        .as_ref()
        .ok_or_else(|| format!("spec.tls.secretNamespace must be {}", input.namespace))?;
    let data = secret
        .as_ref()
        .map_err(|error| format!("cannot read the Secret {}: {error}", tls.secret_name))?;
    let file = |key: &String| {
        data.get(key)
            .map(|bytes| bytes.0.clone())
            .ok_or_else(|| format!("the Secret {} has no key {key}", tls.secret_name))
    };
    let authority = tls
        .ca_name
        .as_ref()
        .filter(|name| !name.is_empty())
        .map(file)
        .transpose()?
        .unwrap_or_default();
    Ok(HttpTls {
        certificate: file(&tls.cert_name)?,
        key: file(&tls.key_name)?,
        authority,
    })
}

fn edit(spec: &HttpChaos) -> HttpEdit {
    let HttpChaos { replace, patch, .. } = spec;
    HttpEdit {
        path: replace.path.clone(),
        method: replace.method.clone(),
        code: replace.code.unwrap_or(0).into(),
        set_queries: pairs(&replace.queries),
        append_queries: pairs(patch.queries.iter().map(|(name, value)| (name, value))),
        set_headers: pairs(&replace.headers),
        append_headers: pairs(patch.headers.iter().map(|(name, value)| (name, value))),
        body: replace.body.clone().map(|body| body.0),
        body_patch: patch
            .body
            .as_ref()
            .map(|body| body.value.clone())
            .unwrap_or_default(),
    }
}

fn response(respond: &Respond) -> HttpResponse {
    let mut headers = pairs(&respond.headers);
    let mut add = |name: &str, value: String| {
        if !headers
            .iter()
            .any(|header| header.name.eq_ignore_ascii_case(name))
        {
            headers.push(Pair {
                name: name.into(),
                value,
            });
        }
    };
    // A gRPC call that fails at once has its status in the headers, under HTTP's 200.
    if let Some(status) = respond.grpc_status {
        add("content-type", "application/grpc".into());
        add("grpc-status", status.to_string());
    }
    if let Some(message) = &respond.grpc_message {
        add(
            "grpc-message",
            utf8_percent_encode(message, NON_ALPHANUMERIC).to_string(),
        );
    }
    HttpResponse {
        code: respond.code.unwrap_or(200).into(),
        headers,
        body: respond.body.clone().map(|body| body.0).unwrap_or_default(),
    }
}
