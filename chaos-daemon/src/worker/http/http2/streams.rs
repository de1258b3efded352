//! The open streams of an HTTP/2 connection, and the frames that the proxy sends for them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tokio::time::Instant;

use super::frame::{CANCEL, MAX_STREAM_ID, REFUSED_STREAM};
use super::peer::Peer;
use super::stream::{Body, Half, Stream};
use crate::worker::proxy::activity::Side;

/// Streams are known by the ID that they have toward the client.
pub struct Streams {
    pub peers: [Peer; 2],
    open: BTreeMap<u32, Stream>,
    by_server_id: HashMap<u32, u32>,
    /// The streams that have something queued.
    waiting: BTreeSet<u32>,
    timers: BTreeSet<(Instant, u32)>,
    highest_server_id: u32,
    /// The highest ID that the server still serves, once it has sent GOAWAY.
    pub server_limit: Option<u32>,
}

impl Streams {
    pub fn new() -> Self {
        Self {
            peers: [Peer::new(), Peer::new()],
            open: BTreeMap::new(),
            by_server_id: HashMap::new(),
            waiting: BTreeSet::new(),
            timers: BTreeSet::new(),
            highest_server_id: 0,
            server_limit: None,
        }
    }

    pub fn peer(&mut self, side: Side) -> &mut Peer {
        &mut self.peers[side as usize]
    }

    /// Returns the open stream that has this ID on this side.
    pub fn find(&mut self, side: Side, id: u32) -> Option<(u32, &mut Stream)> {
        let id = match side {
            Side::Client => id,
            Side::Server => *self.by_server_id.get(&id)?,
        };
        Some((id, self.open.get_mut(&id)?))
    }

    pub fn insert(&mut self, id: u32, stream: Stream) {
        if let Some(server_id) = stream.server_id {
            self.by_server_id.insert(server_id, id);
            // The server's own streams have even IDs.
            if !server_id.is_multiple_of(2) {
                self.highest_server_id = server_id;
            }
        }
        self.open.insert(id, stream);
    }

    pub fn remove(&mut self, id: u32) -> Option<Stream> {
        let stream = self.open.remove(&id)?;
        if let Some(server_id) = stream.server_id {
            self.by_server_id.remove(&server_id);
        }
        if let Some(at) = stream.wake_at {
            self.timers.remove(&(at, id));
        }
        self.waiting.remove(&id);
        Some(stream)
    }

    /// Ends a stream, and sends each side its error code, if it has one.
    pub fn reset(&mut self, id: u32, to_client: Option<u32>, to_server: Option<u32>) {
        let Some(stream) = self.remove(id) else {
            return;
        };
        if let Some(code) = to_client {
            self.peer(Side::Client).send_reset(id, code);
        }
        if let Some((server_id, code)) = stream.server_id.zip(to_server) {
            self.peer(Side::Server).send_reset(server_id, code);
        }
    }

    /// Sends what the stream may send now, and ends it if it is done.
    pub fn send(&mut self, id: u32) {
        let Some(stream) = self.open.get_mut(&id) else {
            return;
        };
        let [client, server] = &mut self.peers;
        let [response, request] = &mut stream.halves;
        let opens =
            stream.server_id.is_none() && request.delay.is_none() && !request.queue.is_empty();
        if opens {
            let server_id = id.max(self.highest_server_id + 1) | 1;
            if server_id > self.server_limit.unwrap_or(MAX_STREAM_ID) {
                return self.reset(id, Some(REFUSED_STREAM), None);
            }
            self.highest_server_id = server_id;
            self.by_server_id.insert(server_id, id);
            stream.server_id = Some(server_id);
        }
        if let Some(server_id) = stream.server_id {
            request.send(server, server_id);
            // The client may have widened its window while the request was held.
            if opens {
                server.grant(server_id, response.credit);
            }
        }
        response.send(client, id);

        // If the proxy wrote the response, the server would never end the stream by itself.
        let is_cut_short = !response.has_sender_ended || !matches!(request.body, Body::Passed);
        if response.has_receiver_got_end && (request.has_receiver_got_end || is_cut_short) {
            let is_server_done = response.has_sender_ended && request.has_receiver_got_end;
            if let Some(server_id) = stream.server_id.take() {
                self.by_server_id.remove(&server_id);
                if !is_server_done {
                    server.send_reset(server_id, CANCEL);
                }
            }
            if request.has_sender_ended {
                return drop(self.remove(id));
            }
            // The rest of the request is discarded. A reset would be allowed, but some clients then
            // lose the response.
            *request = Half {
                body: Body::Discarded,
                ..Half::default()
            };
        }
        if stream.halves.iter().all(|half| half.queue.is_empty()) {
            self.waiting.remove(&id);
        } else {
            self.waiting.insert(id);
        }
        let wake_at = stream.next_wake();
        if let Some(earlier) = std::mem::replace(&mut stream.wake_at, wake_at) {
            self.timers.remove(&(earlier, id));
        }
        self.timers.extend(wake_at.map(|at| (at, id)));
    }

    /// Tries again the streams that a window may have held up.
    pub fn send_waiting(&mut self) {
        for id in self.waiting.clone() {
            self.send(id);
        }
    }

    pub fn has_queued(&self, to: Side) -> bool {
        let mut streams = self.waiting.iter().filter_map(|id| self.open.get(id));
        streams.any(|stream| !stream.halves[to as usize].queue.is_empty())
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Returns the streams whose time has come, or with `None` all that wait for a time.
    pub fn due(&self, now: Option<Instant>) -> Vec<u32> {
        let due = self
            .timers
            .iter()
            .take_while(|(at, _)| now.is_none_or(|now| *at <= now));
        due.map(|(_, id)| *id).collect()
    }

    /// Refuses the streams that the server will not serve. The client cannot tell them from its
    /// GOAWAY, since their IDs are higher toward the server.
    pub fn refuse_beyond(&mut self, limit: u32) {
        let is_refused = |(id, stream): &(&u32, &Stream)| {
            !id.is_multiple_of(2) && stream.server_id.is_some_and(|server_id| server_id > limit)
        };
        let refused: Vec<u32> = self
            .open
            .iter()
            .filter(is_refused)
            .map(|(id, _)| *id)
            .collect();
        for id in refused {
            self.reset(id, (id <= limit).then_some(REFUSED_STREAM), None);
        }
    }

    pub fn clear(&mut self) {
        self.open.clear();
        self.by_server_id.clear();
        self.waiting.clear();
        self.timers.clear();
    }
}
