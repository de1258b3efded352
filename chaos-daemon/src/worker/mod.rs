//! A worker is this program run again, for one fault on one pod.
//!
//! It ends when its line to the daemon closes or its deadline comes, and a kernel timer kills it if
//! it cannot do so itself. Its standard input is that line, and its standard output is a descriptor
//! of its target: a container's main process, or a pod's network.

mod dns;
mod handle;
mod http;
mod line;
mod proxy;
pub mod redirect;
mod stress;

use faultline_proto::definition::Effect;

use self::line::Line;
pub use self::{
    handle::Worker,
    line::{Brief, Report},
    redirect::Slot,
};

pub const COMMAND: &str = "worker";

pub fn main() -> anyhow::Result<()> {
    let (mut line, brief) = Line::open()?;
    let result = match brief.effect() {
        Some(Effect::Stress(stress)) => stress::run(&mut line, brief.pid, stress),
        _ => proxy::run(&mut line, brief),
    };
    if let Err(error) = result {
        line.reply(&Report {
            error: format!("{error:#}"),
            ..Report::default()
        })?;
    }
    Ok(())
}
