//! Ctrl-C and its kin, for commands that must clean up first.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::exit_code;

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// From now on they no longer end the process, and none is missed.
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

    /// Returns the exit code that a shell would give for it.
    pub async fn next(&mut self) -> u8 {
        let (_, index, _) =
            select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv()))).await;
        exit_code::from_signal(self.0[index].0.as_raw_value())
    }
}
