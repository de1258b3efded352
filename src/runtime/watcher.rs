//! Lists a resource and then watches it, for ever.
//!
//! kube's `watcher` is not used, for the reasons in `faultline_client::listing`, and because it
//! starts a listing again from its first page after any error.

use std::time::Duration;

use faultline_client::listing::{Change, Page, Watch};
use faultline_client::{Error, Unreadable};
use futures::{Stream, stream};
use kube::api::{ListParams, WatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::backoff::Backoff;

/// Objects are decoded one at a time, so this limits only what a failed page costs.
const PAGE_SIZE: u32 = 250;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);
/// A watch that ends sooner than this has failed, or it would be reopened in a busy loop.
const MIN_WATCH: Duration = Duration::from_secs(1);

/// What to watch, and how fresh the result must be.
pub struct Source<K> {
    pub api: Api<K>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// The API server ends each watch after this long, which shows that its connection works.
    pub watch_seconds: u32,
}

impl<K> Source<K> {
    pub fn all(api: Api<K>) -> Self {
        Self {
            api,
            labels: None,
            fields: None,
            watch_seconds: 20,
        }
    }

    /// One object that must be seen to change soon, whatever happens to its connection.
    pub fn urgent(api: Api<K>, name: &str) -> Self {
        Self {
            fields: Some(format!("metadata.name={name}")),
            watch_seconds: 8,
            ..Self::all(api)
        }
    }

    /// How long the result may go unconfirmed before it must not be relied on. That leaves time for
    /// two watches to fail, and for a listing.
    pub fn max_age(&self) -> Duration {
        Duration::from_secs(self.watch_seconds.into()) * 3
    }
}

pub enum Event<K> {
    ListBegan,
    Listed(Result<K, Unreadable>),
    ListEnded,
    /// A watch delivered this. One that ends on time gives a bookmark.
    Watched(Change<K>),
    Failed(Error),
}

enum State {
    Unlisted,
    /// A page is to be requested, with this continue token.
    NextPage(Option<String>),
    Listing(Option<String>, Page),
    /// A watch is to be opened from this version.
    NextWatch(String),
    Watching(String, Watch, Instant),
}

struct Watcher<K> {
    source: Source<K>,
    state: State,
    backoff: Backoff,
    /// How long to wait before the next request.
    delay: Duration,
    /// When a listing or a watch last showed that the result is current.
    confirmed_at: Instant,
    has_timed_out: bool,
}

pub fn watch<K>(source: Source<K>) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Send + 'static,
{
    let watcher = Watcher {
        source,
        state: State::Unlisted,
        backoff: Backoff::default(),
        delay: Duration::ZERO,
        confirmed_at: Instant::now(),
        has_timed_out: false,
    };
    stream::unfold(watcher, |mut watcher| async {
        loop {
            match watcher.step().await {
                Ok(None) => {}
                Ok(Some(event)) => return Some((event, watcher)),
                Err(error) => return Some((watcher.fail(error), watcher)),
            }
        }
    })
}

impl<K: Resource + Clone + DeserializeOwned> Watcher<K> {
    async fn step(&mut self) -> Result<Option<Event<K>>, Error> {
        if !self.delay.is_zero() {
            sleep(std::mem::take(&mut self.delay)).await;
        }
        match &mut self.state {
            State::Unlisted => {
                self.state = State::NextPage(None);
                return Ok(Some(Event::ListBegan));
            }
            State::NextPage(token) => {
                let params = ListParams {
                    label_selector: self.source.labels.clone(),
                    field_selector: self.source.fields.clone(),
                    limit: Some(PAGE_SIZE),
                    continue_token: token.clone(),
                    ..ListParams::default()
                };
                let page = Page::open(&self.source.api, &params).await?;
                self.state = State::Listing(token.take(), page);
            }
            State::Listing(_, page) => {
                if let Some(object) = page.next().await? {
                    return Ok(Some(Event::Listed(object)));
                }
                let metadata = page.metadata()?;
                if metadata.continue_.is_none() {
                    self.state = State::NextWatch(metadata.resource_version.unwrap_or_default());
                    self.confirmed_at = Instant::now();
                    return Ok(Some(Event::ListEnded));
                }
                self.state = State::NextPage(metadata.continue_);
            }
            State::NextWatch(version) => {
                let params = WatchParams {
                    label_selector: self.source.labels.clone(),
                    field_selector: self.source.fields.clone(),
                    timeout: Some(self.source.watch_seconds),
                    ..WatchParams::default()
                };
                let reconnect = std::mem::take(&mut self.has_timed_out);
                let watch = Watch::open(&self.source.api, &params, version, reconnect).await?;
                self.state = State::Watching(version.clone(), watch, Instant::now());
            }
            State::Watching(version, watch, opened) => {
                if let Some((change, latest)) = watch.next().await? {
                    *version = latest;
                    return Ok(Some(self.confirm(change)));
                }
                if opened.elapsed() < MIN_WATCH {
                    return Err(kube::Error::Service("the watch ended at once".into()).into());
                }
                self.state = State::NextWatch(version.clone());
                return Ok(Some(self.confirm(Change::Bookmark)));
            }
        }
        Ok(None)
    }

    fn confirm(&mut self, change: Change<K>) -> Event<K> {
        self.backoff.reset();
        self.confirmed_at = Instant::now();
        Event::Watched(change)
    }

    /// Arranges to repeat the request that failed.
    fn fail(&mut self, error: Error) -> Event<K> {
        self.delay = self
            .backoff
            .next()
            .max(error.retry_after().min(MAX_RETRY_AFTER));
        self.has_timed_out = matches!(error, Error::Timeout(_));
        // Where only watches fail, listing again and again keeps the result fresh enough.
        let is_aging = self.confirmed_at.elapsed() > self.source.max_age() / 2;
        self.state = match std::mem::replace(&mut self.state, State::Unlisted) {
            _ if error.refusal() == Some(410) => State::Unlisted,
            State::NextPage(token) | State::Listing(token, _) => State::NextPage(token),
            State::NextWatch(version) | State::Watching(version, ..) if !is_aging => {
                State::NextWatch(version)
            }
            _ => State::Unlisted,
        };
        Event::Failed(error)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;

    use futures::StreamExt;
    use k8s_openapi::api::core::v1::Pod;
    use kube::Client;
    use kube::client::Body;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_listing_waits_out_retry_after_and_a_timeout_and_goes_on_from_the_same_page() {
        let start = Instant::now();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        let answer = move |request: http::Request<Body>| {
            let is_continued = request.uri().query().unwrap().contains("continue=next");
            seen.lock().push((start.elapsed().as_secs(), is_continued));
            let number = seen.lock().len();
            async move {
                let (code, body) = match number {
                    1 => (200, r#"{"metadata":{"continue":"next"},"items":[{}]}"#),
                    2 => (429, "slow down"),
                    3 => std::future::pending().await,
                    4 => (200, r#"{"metadata":{},"items":["#),
                    _ => (200, r#"{"metadata":{"resourceVersion":"1"},"items":[{}]}"#),
                };
                let response = http::Response::builder()
                    .status(code)
                    .header("retry-after", "7");
                Ok::<_, Infallible>(response.body(Body::from(body.as_bytes().to_vec())).unwrap())
            }
        };
        let api = Api::<Pod>::all(Client::new(tower::service_fn(answer), "default"));
        let events = watch(Source::all(api)).map(|event| match event {
            Event::ListBegan => '[',
            Event::Listed(_) => 'o',
            Event::ListEnded => ']',
            Event::Watched(_) => 'w',
            Event::Failed(_) => '!',
        });
        assert_eq!(events.take(7).collect::<String>().await, "[o!!!o]");
        assert_eq!(
            *requests.lock(),
            [(0, false), (0, true), (7, true), (22, true), (22, true)]
        );
    }
}
