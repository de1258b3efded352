//! Moves the calling thread between ordinary and real-time scheduling, and reads what the scheduler
//! has given it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::getpid;

use super::cgroups::Cgroups;
use super::sys::{self, Scheduling};

const REAL_TIME_ALLOWANCE: &str = "cpu.rt_runtime_us";

/// With `CONFIG_RT_GROUP_SCHED`, a container's cgroup may have no real-time thread. Cgroup v1 lets
/// one thread move to the root `cpu` cgroup, which may. Cgroup v2 does not.
#[derive(Default)]
pub struct Scheduler {
    task_lists: Option<TaskLists>,
}

struct TaskLists {
    own: File,
    root: File,
}

impl TaskLists {
    /// Returns `None` if a thread need not move, or cannot.
    fn find() -> Option<Self> {
        let cgroups = Cgroups::of(getpid().as_raw()).ok()?;
        let (own, root) = cgroups.with_file(REAL_TIME_ALLOWANCE)?;
        let allows = |folder: &Path| {
            fs::read_to_string(folder.join(REAL_TIME_ALLOWANCE)).is_ok_and(|time| time != "0\n")
        };
        let open = |folder: &Path| {
            OpenOptions::new()
                .write(true)
                .open(folder.join("tasks"))
                .ok()
        };
        let lists = Self {
            own: open(own)?,
            root: open(root)?,
        };
        (!allows(own) && allows(root)).then_some(lists)
    }
}

impl Scheduler {
    pub fn probe() -> Self {
        // Finding the cgroups moves a thread to another namespace.
        let task_lists = thread::spawn(TaskLists::find).join().ok().flatten();
        Self { task_lists }
    }

    /// If this fails, the thread stays ordinary.
    pub fn make_real_time(&self) -> io::Result<()> {
        if let Some(lists) = &self.task_lists {
            (&lists.root).write_all(b"0")?;
        }
        sys::set_scheduling(Scheduling::RealTime)
            .map_err(io::Error::from)
            .or_else(|refusal| self.make_ordinary().and(Err(refusal)))
    }

    pub fn make_ordinary(&self) -> io::Result<()> {
        sys::set_scheduling(Scheduling::Ordinary)?;
        // In the root cgroup, each ordinary thread would weigh as much as a pod with a whole core.
        let mut lists = self.task_lists.iter();
        lists.try_for_each(|lists| (&lists.own).write_all(b"0"))
    }
}

/// The processor time that the calling thread has used.
pub fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

/// Reads how long the thread that opened it has been ready to run and had no processor.
#[derive(Default)]
pub struct RunQueueWait {
    /// A kernel without `CONFIG_SCHED_INFO` has no such file.
    file: Option<File>,
    total_nanos: u64,
}

impl RunQueueWait {
    pub fn open() -> Self {
        Self {
            file: File::open("/proc/thread-self/schedstat").ok(),
            total_nanos: 0,
        }
    }

    pub fn since_last_call(&mut self) -> Duration {
        let mut line = [0; 80];
        let total = self.file.as_ref().and_then(|file| {
            let length = file.read_at(&mut line, 0).ok()?;
            let mut fields = str::from_utf8(&line[..length]).ok()?.split(' ');
            fields.nth(1)?.parse().ok()
        });
        let total = total.unwrap_or(self.total_nanos);
        Duration::from_nanos(total.saturating_sub(std::mem::replace(&mut self.total_nanos, total)))
    }
}
