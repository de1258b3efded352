//! Sends a page's changes as server-sent events.
//!
//! Each event is a JSON list of the regions that differ from those last sent. An empty list is the
//! heartbeat, by which the page knows that it is still live.

use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout};

use super::reply::{self, Reply};
use crate::dashboard::app::App;
use crate::dashboard::pages;
use crate::dashboard::view::{LiveView, Query, View};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A page is rendered this often even with no change, so that it follows the user's rights.
const RESYNC: Duration = Duration::from_secs(15);
/// The browser gets this long to apply an event, and a millisecond more for each kilobyte.
const MIN_PAUSE: Duration = Duration::from_millis(100);

/// A browser keeps six connections to a server, and the emergency stop must find one free. Further
/// pages get one event for each connection, and connect again a second later.
const MAX_STREAMS: usize = 4;

struct Subscription {
    _ticket: Rc<()>,
    app: Rc<App>,
    path: String,
    view: Option<LiveView>,
    query: Query,
    changes: Receiver<()>,
    /// The top of the page and its main part, as last sent.
    sent: [String; 2],
    pause: Duration,
    next_render: Instant,
}

pub fn stream(app: Rc<App>, path: String, query: Query) -> Reply {
    let mut changes = app.state.changes.subscribe();
    changes.mark_changed();
    let has_room = Rc::strong_count(&app.streams) <= MAX_STREAMS;
    let subscription = Subscription {
        _ticket: app.streams.clone(),
        view: match View::parse(&path) {
            Some(View::Live(view)) => Some(view),
            _ => None,
        },
        app,
        path,
        query,
        changes,
        sent: Default::default(),
        pause: Duration::ZERO,
        next_render: Instant::now(),
    };
    let events = stream::unfold(subscription, async |mut subscription| {
        let regions = subscription.next().await;
        Some((
            format!("retry: 1000\ndata: {}\n\n", json!(regions)),
            subscription,
        ))
    });
    let last = stream::iter(["event: last\ndata:\n\n".to_owned()]);
    reply::streamed(
        "text/event-stream",
        events
            .take(if has_room { usize::MAX } else { 1 })
            .chain(last),
    )
}

impl Subscription {
    async fn next(&mut self) -> Vec<String> {
        sleep(self.pause).await;
        let wait = HEARTBEAT.saturating_sub(self.pause);
        let has_changed = timeout(wait, self.changes.changed()).await.is_ok();
        let regions = if has_changed || Instant::now() >= self.next_render {
            self.changed_regions()
        } else {
            Vec::new()
        };
        let bytes: usize = regions.iter().map(String::len).sum();
        self.pause = (MIN_PAUSE + Duration::from_micros(bytes as u64)).min(HEARTBEAT);
        regions
    }

    fn changed_regions(&mut self) -> Vec<String> {
        let state = &self.app.state;
        let page = self
            .view
            .as_ref()
            .map(|view| pages::live(state, view, &self.query));
        let moves = page.as_ref().is_some_and(|page| page.moves_with_time);
        self.next_render = Instant::now() + if moves { HEARTBEAT / 2 } else { RESYNC };
        let regions = [
            Some(pages::top(state, &self.path)),
            page.as_ref().map(pages::main),
        ];
        let mut changed = Vec::new();
        for (region, sent) in regions.into_iter().flatten().zip(&mut self.sent) {
            if region.0 != *sent {
                sent.clone_from(&region.0);
                changed.push(region.0);
            }
        }
        changed
    }
}
