//! The service that checks probe. It fails at the times that a scenario chooses, and remembers them.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use faultline::parts::{Network, Stream};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};

pub const URL: &str = "http://10.2.0.1/";
/// How often a probe that hangs looks whether the service is back.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Symptom {
    #[default]
    Refuses,
    /// A request is answered only once the service is back.
    Hangs,
}

#[derive(Default)]
struct State {
    /// The outages at chosen times. One may not have ended yet.
    outages: Vec<Range<Instant>>,
    /// The outages that faults have caused. The last lasts until its fault is due to end.
    caused: Vec<Range<Instant>>,
    is_fragile: bool,
    symptom: Symptom,
}

#[derive(Clone, Default)]
pub struct Service(Arc<Mutex<State>>);

impl Service {
    pub fn fail_for(&self, time: Duration, symptom: Symptom) {
        let mut state = self.0.lock();
        state.outages.push(Instant::now()..Instant::now() + time);
        state.symptom = symptom;
    }

    /// Makes the service fail whenever a fault is in force.
    pub fn make_fragile(&self, symptom: Symptom) {
        let mut state = self.0.lock();
        state.is_fragile = true;
        state.symptom = symptom;
    }

    /// Tells the service for how much longer a fault will be in force, if nothing else happens.
    pub fn expect_fault_for(&self, remaining: Duration) {
        let mut state = self.0.lock();
        let now = Instant::now();
        let is_fragile = state.is_fragile;
        match state.caused.last_mut() {
            Some(last) if last.end >= now => last.end = now + remaining,
            _ if is_fragile && !remaining.is_zero() => state.caused.push(now..now + remaining),
            _ => {}
        }
    }

    /// Returns the outages in order, with those that touch merged.
    pub fn outages(&self) -> Vec<Range<Instant>> {
        let state = self.0.lock();
        let mut outages = [&state.outages[..], &state.caused].concat();
        outages.sort_by_key(|outage| outage.start);
        outages.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        outages
    }

    pub fn symptom(&self) -> Symptom {
        self.0.lock().symptom
    }

    fn is_down(&self) -> bool {
        self.outages()
            .iter()
            .any(|outage| outage.contains(&Instant::now()))
    }
}

impl Network for Service {
    fn connect(&self, _: Vec<SocketAddr>) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async {
            while self.is_down() {
                if self.symptom() == Symptom::Refuses {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                sleep(RETRY_INTERVAL).await;
            }
            let (client, mut server) = tokio::io::duplex(1024);
            tokio::spawn(async move {
                _ = server.read(&mut [0; 1024]).await;
                _ = server
                    .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
                    .await;
            });
            Ok(Box::new(client) as Box<dyn Stream>)
        })
    }
}
