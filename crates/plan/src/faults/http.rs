//! HTTPChaos.

use faultline_api::http_chaos::{HttpChaos, Message, Tls};
use faultline_proto::definition::Effect;
use faultline_proto::{HttpEdit, HttpFault, HttpMatch, HttpTls, Pair};

use super::fault::{Fault, Needs, Plan, Scene, Step, Target};
use crate::cluster::view::View;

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
    fn needs(&self, namespace: &str, _: &View) -> Needs {
        let own = self
            .tls
            .as_ref()
            .filter(|tls| tls.secret_namespace == namespace);
        Needs {
            secret: own.map(|tls| tls.secret_name.clone()),
            ..Needs::default()
        }
    }

    fn plan(&self, scene: &Scene) -> Plan {
        let effect = self
            .tls
            .as_ref()
            .map(|tls| keys(tls, scene))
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
                    }),
                    on_response: self.target == Message::Response,
                    abort: self.abort,
                    delay: self.delay.unwrap_or_default().nanos,
                    edit: Some(edit(self)),
                    tls,
                })
            });
        let step = |target: &Target| {
            effect.as_ref().map_or_else(
                |why| Step::Refuse(why.clone()),
                |effect| target.in_network(effect),
            )
        };
        Plan {
            steps: scene.targets.iter().map(step).collect(),
            counts_packets: true,
            ..Plan::default()
        }
    }
}

fn keys(tls: &Tls, scene: &Scene) -> Result<HttpTls, String> {
    let secret = scene
        .fetched
        .secret
        .as_ref()
        .ok_or_else(|| format!("spec.tls.secretNamespace must be {}", scene.namespace))?;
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
