//! A controller's process: all the tasks that it spawns, which can be frozen or killed together.

use std::{
    cell::RefCell,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ambient;

thread_local! {
    static CURRENT: RefCell<Option<Process>> = const { RefCell::new(None) };
}

enum State {
    Running,
    Frozen(Vec<Waker>),
    Dead,
}

#[derive(Clone)]
pub struct Process {
    state: Arc<Mutex<State>>,
    /// What its wall clock read at a known instant.
    clock: (Instant, Timestamp),
}

impl Process {
    pub fn new(wall_clock: Timestamp) -> Self {
        Self {
            state: Arc::new(State::Running.into()),
            clock: (Instant::now(), wall_clock),
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.within(|| ambient::spawn(task));
    }

    fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    pub fn is_dead(&self) -> bool {
        matches!(*self.state.lock(), State::Dead)
    }

    pub fn kill(&self) {
        *self.state.lock() = State::Dead;
    }

    pub fn freeze(&self) {
        let mut state = self.state.lock();
        if matches!(*state, State::Running) {
            *state = State::Frozen(Vec::new());
        }
    }

    pub fn thaw(&self) {
        let mut state = self.state.lock();
        if let State::Frozen(wakers) = &mut *state {
            wakers.drain(..).for_each(Waker::wake);
            *state = State::Running;
        }
    }
}

/// Makes the task part of the process that is spawning it.
pub fn inherit(task: impl Future<Output = ()> + Send + 'static) -> impl Future<Output = ()> + Send {
    let (process, mut task) = (CURRENT.with_borrow(Clone::clone), Box::pin(task));
    poll_fn(move |context| {
        let Some(process) = &process else {
            return task.as_mut().poll(context);
        };
        match &mut *process.state.lock() {
            State::Running => {}
            State::Dead => return Poll::Ready(()),
            State::Frozen(wakers) => {
                wakers.push(context.waker().clone());
                return Poll::Pending;
            }
        }
        process.within(|| task.as_mut().poll(context))
    })
}

pub fn wall_clock() -> Option<Timestamp> {
    CURRENT.with_borrow(|process| {
        process.as_ref().map(
            |Process {
                 clock: (at, read), ..
             }| *read + at.elapsed(),
        )
    })
}
