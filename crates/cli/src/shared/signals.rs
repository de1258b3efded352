//! Catches SIGINT, SIGTERM and SIGHUP, for commands that must clean up before they exit.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::exit_code;

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// Installs the handlers. From then on the signals do not end the process, and none is missed.
    pub fn catch() -> std::io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
        ];
        kinds
            .into_iter()
            .map(|kind| Ok((kind, signal(kind)?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Waits for a signal, and returns the exit code that a shell would report for it.
    pub async fn next(&mut self) -> u8 {
        let (_, index, _) =
            select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv()))).await;
        exit_code::from_signal(self.0[index].0.as_raw_value())
    }
}
