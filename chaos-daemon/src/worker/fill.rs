//! Takes space on a container's volume, in a file that has no name. The kernel frees the file when
//! the worker ends, however it ends.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use faultline_proto::DiskFill;
use faultline_proto::definition::Effect;
use faultline_proto::disk_fill::Size;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::control::{ControlSocket, Incoming, WorkerReport, WorkerRequest};
use crate::kernel::cgroups::Cgroups;
use crate::kernel::container_root::{ContainerRoot, link_to};
use crate::kernel::ptrace::Tid;
use crate::kernel::{mounts, threads};

const MAX_STEP_BYTES: u64 = 64 << 20;
/// How long the worker allocates before it answers the daemon again.
const BURST: Duration = Duration::from_secs(1);
/// How often space that the application has freed is taken too.
const TOP_UP_INTERVAL: Duration = Duration::from_millis(100);
const OVERRIDE: &str = "the Helm value safety.allowNodeDiskFill";

struct Filler {
    file: File,
    held: u64,
    wanted: u64,
    is_full: bool,
    cgroups: Cgroups,
    allows_node_disk: bool,
}

pub fn run(
    control: &mut ControlSocket,
    first: &WorkerRequest,
    fill: &DiskFill,
) -> anyhow::Result<()> {
    let mut filler = Filler::open(first, &fill.volume_path)?;
    let mut request = first.clone();
    let mut size = None;
    loop {
        if let Some(Effect::Fill(fill)) = request.effect() {
            size = fill.size;
            filler.resize(size.context("the controller sent no size")?)?;
        }
        filler.allocate()?;
        let is_short = filler.is_full && size != Some(Size::Percent(100));
        let caveat = is_short.then_some("the volume had less free space than size, and is full");
        control.reply(&WorkerReport {
            caveat: caveat.unwrap_or_default().into(),
            ..WorkerReport::default()
        })?;
        request = loop {
            let is_unfinished = !filler.is_full && filler.held < filler.wanted;
            let wait = if is_unfinished {
                Duration::ZERO
            } else {
                TOP_UP_INTERVAL
            };
            // Standard output is the container's pidfd. A volume cannot be unmounted, nor the
            // container's cgroups removed, until the worker has left them.
            match control.next_within(wait, Some(io::stdout().as_fd())) {
                Incoming::Request(request) => break *request,
                Incoming::Nothing => filler.allocate()?,
                Incoming::End => return Ok(()),
            }
        };
    }
}

impl Filler {
    fn open(request: &WorkerRequest, path: &str) -> anyhow::Result<Self> {
        let thread = threads::live_thread(Tid(request.pid)).context("the container has stopped")?;
        let directory = ContainerRoot::of(thread)?.volume(path)?;
        ensure!(
            request.allows_node_disk || !mounts::is_on_node_disk(&directory, thread)?,
            "{path} is on a file system of the node, where a fill could evict other pods: aim at a \
             volume of the pod's own, or set {OVERRIDE}"
        );
        // The pages of a tmpfs are charged to the process that allocates them.
        let cgroups = Cgroups::of(thread.0).context("cannot find the container's cgroups")?;
        cgroups
            .join()
            .context("cannot join the container's cgroups")?;
        // If memory runs out, this worker is the one to kill.
        fs::write("/proc/self/oom_score_adj", "1000")?;
        let file = OpenOptions::new()
            .write(true)
            .custom_flags(libc::O_TMPFILE | libc::O_EXCL)
            .mode(0o600)
            .open(link_to(&directory))
            .with_context(|| format!("cannot make a file with no name in {path}"))?;
        Ok(Self {
            file,
            held: 0,
            wanted: 0,
            is_full: false,
            cgroups,
            allows_node_disk: request.allows_node_disk,
        })
    }

    fn resize(&mut self, size: Size) -> anyhow::Result<()> {
        let volume = fstatfs(&self.file)?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.block_size().unsigned_abs());
        ensure!(volume.blocks() > 0, "the volume has no limit on its size");
        self.wanted = match size {
            Size::Bytes(bytes) => bytes,
            Size::Percent(percent) => bytes(volume.blocks() * u64::from(percent) / 100),
        };
        if volume.filesystem_type() == TMPFS_MAGIC {
            let growth = self.wanted.saturating_sub(self.held);
            self.check_memory(growth.min(bytes(volume.blocks_free())))?;
        }
        if self.wanted < self.held {
            self.file.set_len(self.wanted)?;
            self.held = self.wanted;
        }
        Ok(())
    }

    fn check_memory(&self, bytes: u64) -> anyhow::Result<()> {
        let too_much = |than: &str| {
            format!(
                "the volume is in memory, and {} MiB is more than {than}: lower size or the \
                 volume's sizeLimit",
                bytes >> 20
            )
        };
        if self
            .cgroups
            .unused_memory()
            .is_some_and(|unused| bytes >= unused)
        {
            bail!(too_much("the container's memory limit leaves"));
        }
        let meminfo = fs::read_to_string("/proc/meminfo")?;
        let available = (meminfo.lines())
            .find_map(|line| {
                line.strip_prefix("MemAvailable:")?
                    .split_whitespace()
                    .next()
            })
            .and_then(|kibibytes| kibibytes.parse::<u64>().ok())
            .context("cannot read the node's free memory")?;
        if bytes > (available << 10) / 2 && !self.allows_node_disk {
            bail!(
                "{}, or set {OVERRIDE}",
                too_much("half of the node's free memory")
            );
        }
        Ok(())
    }

    /// Halves its steps until not one block is left, since `df` does not show the blocks that are
    /// reserved for root.
    fn allocate(&mut self) -> anyhow::Result<()> {
        const MIN_STEP_BYTES: u64 = 512;
        let started = Instant::now();
        // A step that fails can take space for a moment, or undo much work, so a full volume is
        // tried with the smallest.
        let mut step = if self.is_full {
            MIN_STEP_BYTES
        } else {
            MAX_STEP_BYTES
        };
        self.is_full = false;
        while self.held < self.wanted && !self.is_full && started.elapsed() < BURST {
            let length = step.min(self.wanted - self.held);
            let [offset, count] = [self.held, length].map(u64::cast_signed);
            match fallocate(&self.file, FallocateFlags::empty(), offset, count) {
                Ok(()) => {
                    self.held += length;
                    step = (step * 2).min(MAX_STEP_BYTES);
                }
                Err(Errno::ENOSPC | Errno::EDQUOT) if length > MIN_STEP_BYTES => step = length / 2,
                Err(Errno::ENOSPC | Errno::EDQUOT) => self.is_full = true,
                Err(Errno::EINTR) => {}
                Err(error) => return Err(error).context("cannot allocate space on the volume"),
            }
        }
        Ok(())
    }
}
