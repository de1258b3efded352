//! A simulated controller process: a group of tasks that can be frozen or killed together.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use faultline::parts::clock;
use faultline::parts::spawner::{self, Task};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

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
    /// An instant, and what the process's wall clock read at that instant.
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
        self.within(|| spawner::spawn(task));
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

/// Makes the operator's clock and tasks belong to whichever simulated process is running.
pub fn install() {
    clock::set_source(wall_clock);
    spawner::set_wrapper(bind_to_process);
}

/// Makes the task part of the process that is spawning it.
fn bind_to_process(mut task: Task) -> Task {
    let process = CURRENT.with_borrow(Clone::clone);
    Box::pin(poll_fn(move |context| {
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
    }))
}

fn wall_clock() -> Timestamp {
    let process = CURRENT.with_borrow(Clone::clone);
    let (instant, reading) = process.expect("the clock is read inside a process").clock;
    reading + instant.elapsed()
}
