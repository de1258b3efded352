//! Facts that are fetched only once a page has asked for them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

const CONCURRENCY: usize = 16;

pub struct Memo<K, V> {
    /// Each answer, with when its request began.
    answers: RefCell<BTreeMap<K, (V, Instant)>>,
    wanted: RefCell<BTreeSet<K>>,
    is_wanted: Notify,
    misses: Cell<usize>,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self {
            answers: RefCell::default(),
            wanted: RefCell::default(),
            is_wanted: Notify::new(),
            misses: Cell::new(0),
        }
    }
}

impl<K: Clone + Ord, V: Clone> Memo<K, V> {
    /// Returns the last answer, and has a new one fetched unless that one `is_current`.
    pub fn get(&self, key: &K, is_current: impl FnOnce(&V, Instant) -> bool) -> Option<V> {
        let answer = self.answers.borrow().get(key).cloned();
        if !answer
            .as_ref()
            .is_some_and(|(value, asked_at)| is_current(value, *asked_at))
        {
            self.wanted.borrow_mut().insert(key.clone());
            self.is_wanted.notify_one();
        }
        self.misses
            .set(self.misses.get() + usize::from(answer.is_none()));
        answer.map(|(value, _)| value)
    }

    /// Counts the calls of `get` that found no answer.
    pub fn misses(&self) -> usize {
        self.misses.get()
    }

    pub fn put(&self, key: K, value: V, asked_at: Instant) {
        self.wanted.borrow_mut().remove(&key);
        self.answers.borrow_mut().insert(key, (value, asked_at));
    }

    /// Fetches what is wanted, for ever, with `pause` between rounds. If `fetch` gives `None`, the
    /// last answer stays until a page asks again.
    pub async fn serve(
        &self,
        pause: Duration,
        fetch: impl AsyncFn(K) -> Option<V>,
        on_answers: impl Fn(),
    ) {
        loop {
            self.is_wanted.notified().await;
            let ask = async |key: K| {
                let asked_at = Instant::now();
                let value = fetch(key.clone()).await;
                value.map(|value| self.put(key, value, asked_at)).is_some()
            };
            let round = stream::iter(self.wanted.take())
                .map(ask)
                .buffer_unordered(CONCURRENCY);
            if round.collect::<Vec<_>>().await.contains(&true) {
                on_answers();
                sleep(pause).await;
            }
        }
    }
}
