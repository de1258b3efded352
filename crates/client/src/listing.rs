//! Reads a page of a list, or a watch, one object at a time.
//!
//! kube's own calls are not used. They fail a whole page for one object, log its body, hold it all
//! in memory, and wait for minutes on a connection that has gone silent.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::{ListParams, WatchParams};
use kube::client::Body;
use kube::core::Status;
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout, timeout_at};

use crate::decode::{Identity, Unreadable, decode};
use crate::request::{Error, REQUEST_TIMEOUT};
use crate::splitter::Splitter;
use crate::trim::{self, Streamed};

/// The API server gives up on a page after this long too.
const PAGE_TIMEOUT: Duration = Duration::from_mins(1);
/// The API server ends a watch on time, so one that is silent for this much longer is broken.
const WATCH_GRACE: Duration = Duration::from_secs(2);

/// Marks a request that must not use a pooled connection, because those may all be broken.
#[derive(Clone)]
pub struct Reconnect;

/// The body of a successful response.
struct Objects {
    path: String,
    body: Body,
    splitter: Splitter,
    max_silence: Duration,
}

impl Objects {
    async fn open<K: Resource + Clone>(
        api: &Api<K>,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        splitter: Splitter,
        max_silence: Duration,
    ) -> Result<Self, Error> {
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(Streamed);
        let client = api.clone().into_client();
        let send = async {
            let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
            if head.status.is_success() {
                return Ok(body);
            }
            Err(refusal(&head, &body.collect_bytes().await?))
        };
        let body = timeout(max_silence, send).await;
        Ok(Self {
            path: api.resource_url().into(),
            body: body.map_err(|_| Error::Timeout(max_silence))??,
            splitter,
            max_silence,
        })
    }

    async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        while self.splitter.objects.is_empty() {
            let frame = timeout(self.max_silence, self.body.frame()).await;
            let Some(frame) = frame.map_err(|_| Error::Timeout(self.max_silence))? else {
                break;
            };
            self.splitter.feed(&frame?.into_data().unwrap_or_default());
        }
        Ok(self
            .splitter
            .objects
            .pop_front()
            .map(trim::rename_reserved_key))
    }
}

/// A proxy may answer with something other than a `Status`, so the head has the last word.
fn refusal(head: &http::response::Parts, body: &[u8]) -> Error {
    let plain = |_| Status::failure(&head.status.to_string(), "");
    let mut status: Status = serde_json::from_slice(body).unwrap_or_else(plain);
    status.code = head.status.as_u16();
    let retry_after = head.headers.get(RETRY_AFTER);
    if let Some(seconds) = retry_after.and_then(|value| value.to_str().ok()?.parse::<u32>().ok()) {
        status.details = serde_json::from_value(json!({"retryAfterSeconds": seconds})).ok();
    }
    Error::Refused(status.into())
}

pub struct Page {
    objects: Objects,
    deadline: Instant,
}

impl Page {
    pub async fn open<K: Resource + Clone>(
        api: &Api<K>,
        params: &ListParams,
    ) -> Result<Self, Error> {
        let builder = kube::core::Request::new(api.resource_url());
        let request = if K::metadata_api() {
            builder.list_metadata(params)
        } else {
            builder.list(params)
        };
        Ok(Self {
            deadline: Instant::now() + PAGE_TIMEOUT,
            objects: Objects::open(api, request, Splitter::for_list(), REQUEST_TIMEOUT).await?,
        })
    }

    pub async fn next<K: DeserializeOwned>(
        &mut self,
    ) -> Result<Option<Result<K, Unreadable>>, Error> {
        let json = timeout_at(self.deadline, self.objects.next()).await;
        let json = json.map_err(|_| Error::Timeout(PAGE_TIMEOUT))??;
        Ok(json.map(|json| decode(&self.objects.path, &json)))
    }

    /// Returns the list's metadata, once `next` has returned `None`. Fails if the page was cut off.
    pub fn metadata(&self) -> Result<ListMeta, Error> {
        #[derive(Deserialize)]
        struct List {
            metadata: ListMeta,
        }
        let list: List = serde_json::from_slice(&self.objects.splitter.envelope)?;
        let mut metadata = list.metadata;
        metadata.continue_.take_if(|token| token.is_empty());
        Ok(metadata)
    }
}

/// Lists every page, and passes each object to `each`. Returns the version to watch from.
pub async fn list<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    labels: &str,
    mut each: impl FnMut(Result<K, Unreadable>),
) -> Result<String, Error> {
    let mut params = ListParams::default().labels(labels).limit(500);
    loop {
        let mut page = Page::open(api, &params).await?;
        while let Some(object) = page.next().await? {
            each(object);
        }
        let metadata = page.metadata()?;
        params.continue_token = metadata.continue_;
        if params.continue_token.is_none() {
            return Ok(metadata.resource_version.unwrap_or_default());
        }
    }
}

pub enum Change<K> {
    Applied(Result<K, Unreadable>),
    Deleted {
        namespace: String,
        name: String,
    },
    /// Nothing has changed, and the watch can resume from a later version.
    Bookmark,
}

pub struct Watch(Objects);

impl Watch {
    /// Opens a watch from `version`. With `reconnect`, it takes a new connection.
    pub async fn open<K: Resource + Clone>(
        api: &Api<K>,
        params: &WatchParams,
        version: &str,
        reconnect: bool,
    ) -> Result<Self, Error> {
        let builder = kube::core::Request::new(api.resource_url());
        let mut request = if K::metadata_api() {
            builder.watch_metadata(params, version)
        } else {
            builder.watch(params, version)
        };
        if reconnect && let Ok(request) = &mut request {
            request.extensions_mut().insert(Reconnect);
        }
        let length = Duration::from_secs(params.timeout.unwrap_or_default().into());
        let objects = Objects::open(api, request, Splitter::for_watch(), length + WATCH_GRACE);
        objects.await.map(Self)
    }

    /// Returns the next change with its resource version, or `None` when the watch has ended.
    pub async fn next<K: DeserializeOwned>(
        &mut self,
    ) -> Result<Option<(Change<K>, String)>, Error> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let Some(json) = self.0.next().await? else {
            return Ok(None);
        };
        let event: Event = serde_json::from_slice(&json)?;
        let object = event.object.get().as_bytes();
        let identity = Identity::of(object);
        let change = match event.r#type {
            "ERROR" => return Err(Error::Refused(serde_json::from_slice(object)?)),
            "BOOKMARK" => Change::Bookmark,
            "DELETED" => Change::Deleted {
                namespace: identity.namespace,
                name: identity.name,
            },
            _ => Change::Applied(decode(&self.0.path, object)),
        };
        Ok(Some((change, identity.resource_version)))
    }
}
