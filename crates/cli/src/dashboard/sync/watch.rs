//! Lists and watches one kind into the cache.

use std::rc::Rc;
use std::time::Duration;

use faultline_client::Error;
use faultline_client::listing::{self, Change, Watch};
use kube::Api;
use kube::api::{DynamicObject, WatchParams};
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, sleep_until};

use crate::dashboard::app::App;
use crate::dashboard::state::{Entry, Feed, State};
use crate::dashboard::view::Key;
use crate::shared::cluster::explain;

/// The API server ends each watch after this long, so a silent one is soon known to be broken.
const WATCH_SECONDS: u32 = 8;
const RETRY_PERIOD: Duration = Duration::from_secs(1);
const FORBIDDEN_RETRY_PERIOD: Duration = Duration::from_secs(30);

struct Reflector<'a> {
    state: &'a State,
    kind: &'static str,
    api: Api<DynamicObject>,
    /// Where the next watch resumes. Without it, the kind must be listed first.
    version: Option<String>,
}

/// Runs for ever. A change of `restarts` drops the watch, whose connection may have died unseen.
pub async fn follow(app: Rc<App>, kind: &'static str, mut restarts: Receiver<()>) {
    let mut reflector = Reflector {
        state: &app.state,
        kind,
        api: app.cluster.api(kind, app.state.scope.as_deref()),
        version: None,
    };
    loop {
        tokio::select! {
            () = reflector.attempt() => {}
            Ok(()) = restarts.changed() => reflector.set(Feed::Behind("it is connecting again".into())),
        }
    }
}

impl Reflector<'_> {
    async fn attempt(&mut self) {
        let start = Instant::now();
        match self.watch().await {
            Ok(()) => {}
            Err(error) if error.refusal() == Some(403) => {
                self.version = None;
                self.state.cache.borrow_mut().replace(self.kind, Vec::new());
                self.set(Feed::Forbidden);
                sleep(FORBIDDEN_RETRY_PERIOD).await;
            }
            Err(error) => {
                // The version may be what was refused, as too old or as too new.
                self.version.take_if(|_| matches!(error, Error::Refused(_)));
                let wait = error.retry_after();
                self.set(Feed::Behind(explain(error).to_string()));
                sleep(wait).await;
            }
        }
        sleep_until(start + RETRY_PERIOD).await;
    }

    async fn watch(&mut self) -> Result<(), Error> {
        let version = match &self.version {
            Some(version) => version.clone(),
            None => self.list().await?,
        };
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let version = self.version.insert(version);
        let mut watch = Watch::open(&self.api, &params, version, false).await?;
        self.set(Feed::Live);
        while let Some((change, version)) = watch.next().await? {
            self.version = Some(version);
            let mut cache = self.state.cache.borrow_mut();
            match change {
                Change::Applied(received) => cache.put(Entry::new(self.kind, received)),
                Change::Deleted { namespace, name } => {
                    cache.remove(&Key::new(&namespace, self.kind, &name))
                }
                Change::Bookmark => continue,
            }
            self.state.touch();
        }
        Ok(())
    }

    /// Replaces the kind's objects, and returns the version of the list.
    async fn list(&self) -> Result<String, Error> {
        let mut entries = Vec::new();
        let keep = |received| entries.push(Entry::new(self.kind, received));
        let version = listing::list(&self.api, "", keep).await?;
        self.state.cache.borrow_mut().replace(self.kind, entries);
        Ok(version)
    }

    fn set(&self, feed: Feed) {
        let old = self
            .state
            .cache
            .borrow_mut()
            .feeds
            .insert(self.kind, feed.clone());
        if old != Some(feed) {
            self.state.touch();
        }
    }
}
