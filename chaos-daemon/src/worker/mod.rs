//! A worker is the daemon's binary run again, for one fault on one pod. A tracer serves several.
//!
//! A worker exits when its control socket closes or its deadline comes, and a kernel timer kills it
//! if it cannot exit by itself. Its standard input is the control socket. Its standard output is a
//! descriptor of its target: a container's main process, or a pod's network namespace.

pub mod capture;
mod control;
mod dns;
mod fill;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod handle;
mod http;
mod proxy;
pub mod redirect;
mod slot;
mod stress;
pub mod tracer;

use faultline_proto::definition::Effect;

use self::control::ControlSocket;
pub use self::control::{
    ProxyMemory, RuleReport, RuleRequest, TracerRequest, WorkerReport, WorkerRequest,
};
pub use self::handle::{COMMAND, Worker};
#[cfg(any(test, fuzzing))]
pub use self::http::fuzzing as http_fuzzing;
pub use self::slot::Slot;

pub fn main() -> anyhow::Result<()> {
    let (mut control, request) = ControlSocket::open()?;
    let result = match request.effect() {
        Some(Effect::Stress(stress)) => stress::run(&mut control, &request, stress),
        Some(Effect::Fill(fill)) => fill::run(&mut control, &request, fill),
        Some(Effect::Dns(_)) => proxy::run::<dns::DnsRule>(&mut control, request),
        Some(Effect::Http(_)) => proxy::run::<http::HttpRule>(&mut control, request),
        None if request.tracer.is_some() => tracer::run(&mut control, request),
        _ => Err(anyhow::anyhow!("a worker cannot do this")),
    };
    if let Err(error) = result {
        control.reply(&WorkerReport {
            error: format!("{error:#}"),
            ..WorkerReport::default()
        })?;
    }
    Ok(())
}
