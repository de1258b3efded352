//! Relays HTTP/1. One loop reads the requests and another the responses, and a queue tells the
//! second what each response answers.

mod body;
mod head;
mod requests;
mod responses;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::{Notify, mpsc};

use super::head::Reply;
use super::server::Connect;
use super::{HttpRule, UNREADABLE};
use crate::worker::proxy::ProxyContext;
use crate::worker::proxy::activity::{Activity, Unfinished};
use crate::worker::proxy::pipe::{Pipe, Reader, Stream};

/// A client may send this many requests ahead of their responses before the proxy stops reading.
const MAX_PIPELINED: usize = 1024;

/// What the client is to get next.
enum Expected {
    FromServer(Exchange),
    /// The proxy's own response. With `closes`, the connection ends after it.
    Reply {
        reply: Reply,
        answers_head: bool,
        closes: bool,
    },
    /// The proxy needs the body of a request that is waiting for `100 Continue`.
    Continue,
    /// Further responses come on a new connection to the server.
    Reconnected(Reader),
    Abort,
}

struct Exchange {
    /// The request's method as the client sent it, and as the server got it.
    asked: Method,
    sent: Method,
    /// The rule, if the request matched one that applies to responses.
    rule: Option<Arc<HttpRule>>,
    _unfinished: Unfinished,
}

/// The methods that change how a response is framed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    Head,
    Connect,
    Other,
}

/// What the two loops share.
struct Connection {
    context: ProxyContext<HttpRule>,
    activity: Arc<Activity>,
    /// Tells the request loop that the server has agreed to an upgrade or a CONNECT.
    tunnel: Notify,
    /// Whether a matched request is being held back.
    is_holding: AtomicBool,
    /// Whether the server has given up on the connection during that time.
    was_abandoned: AtomicBool,
}

/// How a loop has ended.
enum End {
    /// The rest of its direction is not HTTP, or there is no more of it.
    PassRest,
    /// The proxy has told the client that it closes the connection.
    Close,
}

impl Connection {
    /// Reports that the rest of a direction passes unread, unless it has simply ended.
    fn give_up(&self, has_ended: bool) -> End {
        if !has_ended {
            self.activity.set_opaque();
            self.context.state.add_caveat(UNREADABLE);
        }
        End::PassRest
    }
}

pub async fn relay(
    context: ProxyContext<HttpRule>,
    client: Stream,
    upstream: Stream,
    server: impl Connect,
) -> anyhow::Result<()> {
    let connection = Connection {
        context,
        activity: Activity::new(),
        tunnel: Notify::new(),
        is_holding: false.into(),
        was_abandoned: false.into(),
    };
    let [mut forth, mut back] = Pipe::pair(client, upstream, &connection.activity);
    let (expect, expected) = mpsc::channel(MAX_PIPELINED);
    let requests = async {
        match requests::relay(&connection, &mut forth, expect, &server).await? {
            End::PassRest => forth.pass_rest().await?,
            // Closing with unread input would reset the connection, and could lose the response.
            End::Close => {
                while forth.fill().await? {
                    forth.skip(forth.input().len());
                }
            }
        }
        anyhow::Ok(())
    };
    let responses = async {
        match responses::relay(&connection, &mut back, expected).await? {
            End::PassRest => back.pass_rest().await?,
            End::Close => back.sink.finish().await?,
        }
        anyhow::Ok(())
    };
    let both = async { tokio::try_join!(requests, responses).map(drop) };
    connection
        .context
        .until_drained(&connection.activity, both)
        .await
}
