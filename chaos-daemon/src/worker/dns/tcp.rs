//! DNS over TCP. Messages pass whole, so that the fault's own replies fit in between.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use tokio::time::Instant;

use super::rule::Action;
use super::{DnsRule, apply_rule};
use crate::worker::proxy::activity::{Activity, Side, Unfinished};
use crate::worker::proxy::session::Session;
use crate::worker::proxy::{Delay, ProxyContext};

pub struct TcpSession {
    context: ProxyContext<DnsRule>,
    activity: Arc<Activity>,
    outputs: [BytesMut; 2],
    /// The delayed queries, by when they are due and then in the order of their arrival.
    delayed: BTreeMap<(Instant, u64), (BytesMut, Delay)>,
    received: u64,
    unanswered: Vec<Unfinished>,
}

impl TcpSession {
    pub fn new(context: ProxyContext<DnsRule>, activity: Arc<Activity>) -> Self {
        Self {
            context,
            activity,
            outputs: Default::default(),
            delayed: BTreeMap::new(),
            received: 0,
            unanswered: Vec::new(),
        }
    }

    fn query(&mut self, message: BytesMut) -> anyhow::Result<()> {
        self.received += 1;
        match apply_rule(&self.context, &message[2..]) {
            Some(Action::Reply(reply)) => {
                let to_client = &mut self.outputs[Side::Client as usize];
                to_client.put_u16(reply.len().try_into()?);
                to_client.extend_from_slice(&reply);
                return Ok(());
            }
            Some(Action::Forward(nanos)) => {
                let Ok(delay) = self.context.state.begin_delay(nanos) else {
                    return Ok(());
                };
                self.delayed
                    .insert((delay.until, self.received), (message, delay));
            }
            None => self.outputs[Side::Server as usize].unsplit(message),
        }
        self.unanswered.push(self.activity.begin());
        Ok(())
    }
}

/// Each message starts with its length, in two bytes.
fn next_message(input: &mut BytesMut) -> Option<BytesMut> {
    let length = 2 + usize::from(u16::from_be_bytes(*input.first_chunk()?));
    (input.len() >= length).then(|| input.split_to(length))
}

impl Session for TcpSession {
    fn receive(&mut self, from: Side, input: &mut BytesMut, is_last: bool) -> anyhow::Result<()> {
        while let Some(message) = next_message(input) {
            if from == Side::Client {
                self.query(message)?;
            } else {
                self.unanswered.pop();
                self.outputs[Side::Client as usize].unsplit(message);
            }
        }
        if is_last {
            self.outputs[from.other() as usize].unsplit(input.split());
        }
        Ok(())
    }

    fn take_output(&mut self, to: Side) -> BytesMut {
        std::mem::take(&mut self.outputs[to as usize])
    }

    fn holds_output(&self, to: Side) -> bool {
        to == Side::Server && !self.delayed.is_empty()
    }

    fn wake_at(&self) -> Option<Instant> {
        self.delayed.keys().next().map(|(until, _)| *until)
    }

    fn wake(&mut self, is_recovering: bool) {
        while let Some(first) = self.delayed.first_entry()
            && (is_recovering || first.key().0 <= Instant::now())
        {
            self.outputs[Side::Server as usize].unsplit(first.remove().0);
        }
    }
}
