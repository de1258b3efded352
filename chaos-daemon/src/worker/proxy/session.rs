//! Drives a protocol in which either end may send at any time, such as HTTP/2 or DNS over TCP. The
//! protocol itself does no I/O.

use std::sync::Arc;

use bytes::BytesMut;
use tokio::time::{Instant, sleep_until};

use super::activity::{Activity, Side};
use super::pipe::{Pipe, Stream};
use super::state::ProxyContext;

/// An end is not read while the other end has this much waiting for it.
const MAX_FORWARDED_BYTES: usize = 32 << 10;
/// Nor is it read while it has this much waiting for itself, which the fault's answers can cause.
const MAX_UNREAD_BYTES: usize = 4 << 20;

pub trait Session {
    /// Consumes as much input as it can. With `is_last`, that end has closed.
    fn receive(&mut self, from: Side, input: &mut BytesMut, is_last: bool) -> anyhow::Result<()>;

    fn take_output(&mut self, to: Side) -> BytesMut;

    /// Whether something is being held back that this end must get before it is closed.
    fn holds_output(&self, to: Side) -> bool;

    fn wake_at(&self) -> Option<Instant>;

    /// Releases what is due. With `is_recovering`, every delay is over.
    fn wake(&mut self, is_recovering: bool);
}

pub async fn drive<R>(
    context: &ProxyContext<R>,
    session: &mut impl Session,
    activity: &Arc<Activity>,
    [client, server]: [Stream; 2],
) -> anyhow::Result<()> {
    let [requests, responses] = Pipe::pair(client, server, activity);
    let mut sources = [requests.source, responses.source];
    let mut sinks = [responses.sink, requests.sink];
    let mut has_closed = [false; 2];
    let mut is_recovering = false;
    let mut recovering = std::pin::pin!(context.recovering());
    loop {
        for side in Side::BOTH {
            let sink = &mut sinks[side as usize];
            let output = session.take_output(side);
            if sink.writer.is_some() {
                sink.output.unsplit(output);
            }
            let is_owed = sink.needs_flush() || session.holds_output(side);
            if has_closed[side.other() as usize] && !is_owed {
                sink.finish().await?;
            }
        }
        if sinks.iter().all(|sink| sink.writer.is_none()) {
            return Ok(());
        }
        let may_read = Side::BOTH.map(|side| {
            !has_closed[side as usize]
                && sinks[side.other() as usize].output.len() < MAX_FORWARDED_BYTES
                && sinks[side as usize].output.len() < MAX_UNREAD_BYTES
        });
        let wake_at = session.wake_at();
        let [from_client, from_server] = &mut sources;
        let [to_client, to_server] = &mut sinks;
        let is_flushed = !to_client.needs_flush() && !to_server.needs_flush();
        // This choice is random, so that an end that never pauses cannot keep the other unheard.
        let read_either = async {
            tokio::select! {
                read = from_client.read(), if may_read[0] => (Side::Client, read),
                read = from_server.read(), if may_read[1] => (Side::Server, read),
                else => std::future::pending().await,
            }
        };
        let (side, read) = tokio::select! {
            biased;
            flushed = to_client.flush(), if to_client.needs_flush() => {
                flushed?;
                continue;
            }
            flushed = to_server.flush(), if to_server.needs_flush() => {
                flushed?;
                continue;
            }
            () = &mut recovering, if !is_recovering => {
                is_recovering = true;
                session.wake(true);
                continue;
            }
            () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {
                session.wake(is_recovering);
                continue;
            }
            read = read_either => read,
            result = activity.idle(), if is_recovering && is_flushed => return result,
        };
        has_closed[side as usize] = !read?;
        let input = &mut sources[side as usize].input;
        session.receive(side, input, has_closed[side as usize])?;
    }
}
