//! What each end gets when a message matches. The conformance suite covers those that do not.

use std::time::Duration;

use faultline_proto::{HttpEdit, HttpFault, HttpResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::{sleep, timeout};

use crate::worker::http::testing::{SECOND, start};

const HIT: &str = "GET /hit HTTP/1.1||";
const MISS: &str = "GET /miss HTTP/1.1||";
const OK: &str = "HTTP/1.1 200 OK|Content-Length: 2||{}";

/// In these texts, `|` is a line break and `$` is the end of the stream.
async fn send(stream: &mut DuplexStream, text: &str) {
    stream
        .write_all(text.replace('|', "\r\n").as_bytes())
        .await
        .unwrap();
}

async fn received(stream: &mut DuplexStream) -> String {
    let mut bytes = Vec::new();
    let end = timeout(Duration::from_millis(50), stream.read_to_end(&mut bytes)).await;
    String::from_utf8(bytes).unwrap().replace("\r\n", "|") + if end.is_ok() { "$" } else { "" }
}

fn respond() -> HttpFault {
    let respond = Some(HttpResponse {
        code: 503,
        body: b"no".into(),
        ..HttpResponse::default()
    });
    HttpFault {
        respond,
        ..HttpFault::default()
    }
}

fn edit(on_response: bool, change: fn(&mut HttpEdit)) -> HttpFault {
    let mut edit = HttpEdit::default();
    change(&mut edit);
    HttpFault {
        on_response,
        edit: Some(edit),
        ..HttpFault::default()
    }
}

/// The texts are what the client sends, the server gets, the server sends and the client gets.
async fn assert_exchange(fault: &HttpFault, [request, forwarded, response, returned]: [&str; 4]) {
    let (mut client, mut relay) = start(fault);
    let mut server = relay.accepted.recv().await.unwrap();
    send(&mut client, request).await;
    assert_eq!(received(&mut server).await, forwarded, "{request}");
    send(&mut server, response).await;
    assert_eq!(
        received(&mut client).await,
        returned,
        "{request} {response}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_reply_keeps_its_place_and_nothing_of_its_request_reaches_the_server() {
    let head = "HTTP/1.1 503 Service Unavailable|content-length: 2|";
    let post = "POST /hit HTTP/1.1|Transfer-Encoding: chunked||1|a|0||";
    let waits = "PUT /hit HTTP/1.1|Expect: 100-continue|Content-Length: 9||";
    for texts in [
        [
            &*format!("{MISS}{post}{MISS}"),
            &MISS.repeat(2),
            &OK.repeat(2),
            &format!("{OK}{head}|no{OK}"),
        ],
        ["HEAD /hit HTTP/1.1||", "", "", &format!("{head}|")],
        [waits, "$", "", &format!("{head}connection: close||no$")],
        [
            "GET /hit HTTP/1.0||",
            "$",
            "",
            &format!("{head}connection: close||no$"),
        ],
    ] {
        assert_exchange(&respond(), texts).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_lets_earlier_requests_finish() {
    let abort = HttpFault {
        abort: true,
        ..HttpFault::default()
    };
    assert_exchange(
        &abort,
        [&format!("{MISS}{HIT}"), MISS, OK, &format!("{OK}$")],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edited_message_is_framed_for_what_it_has_become() {
    let chunked = "HTTP/1.1 200 OK|Transfer-Encoding: chunked||1|{|1|}|0||";
    let patched = r#"HTTP/1.1 200 OK|content-length: 7||{"a":1}"#;
    let patch: fn(&mut HttpEdit) = |edit| edit.body_patch = r#"{"a":1}"#.into();
    for (fault, texts) in [
        (
            edit(true, |edit| edit.code = 204),
            [HIT, HIT, OK, "HTTP/1.1 204 No Content||"],
        ),
        (
            edit(true, |edit| edit.code = 410),
            [
                HIT,
                HIT,
                "HTTP/1.1 304 x||",
                "HTTP/1.1 410 Gone|content-length: 0||",
            ],
        ),
        (
            edit(true, |edit| edit.body = Some(b"x".into())),
            [
                HIT,
                HIT,
                chunked,
                "HTTP/1.1 200 OK|content-length: 1|connection: close||x$",
            ],
        ),
        (
            edit(true, patch),
            [
                "GET /hit HTTP/1.1|Accept-Encoding: br||",
                HIT,
                chunked,
                patched,
            ],
        ),
        (
            edit(false, patch),
            [
                "PUT /hit HTTP/1.1|Expect: 100-continue|Content-Length: 2||{}",
                r#"PUT /hit HTTP/1.1|Content-Length: 7||{"a":1}"#,
                OK,
                &format!("HTTP/1.1 100 Continue||{OK}"),
            ],
        ),
        (
            edit(false, |edit| edit.method = "HEAD".into()),
            [
                HIT,
                "HEAD /hit HTTP/1.1||",
                "HTTP/1.1 200 OK|content-length: 9||",
                "HTTP/1.1 200 OK|content-length: 0||",
            ],
        ),
    ] {
        assert_exchange(&fault, texts).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_delayed_past_the_servers_idle_timeout_is_still_answered() {
    let (mut client, mut relay) = start(&HttpFault {
        delay: 10 * SECOND,
        ..HttpFault::default()
    });
    let mut impatient = relay.accepted.recv().await.unwrap();
    send(&mut client, HIT).await;
    sleep(Duration::from_secs(5)).await;
    assert_eq!(received(&mut impatient).await, "");
    send(&mut impatient, "HTTP/1.1 408 Request Timeout||").await;
    drop(impatient);
    let mut server = relay.accepted.recv().await.unwrap();
    assert_eq!(received(&mut server).await, HIT);
    send(&mut server, OK).await;
    assert_eq!(received(&mut client).await, OK);
}

#[tokio::test(start_paused = true)]
async fn a_recovery_waits_for_a_slow_response_and_tells_the_client_to_reconnect() {
    let (mut client, mut relay) = start(&respond());
    let mut server = relay.accepted.recv().await.unwrap();
    send(&mut client, MISS).await;
    assert_eq!(received(&mut server).await, MISS);
    relay.rule.send_replace(None);
    sleep(Duration::from_secs(20)).await;
    send(&mut server, OK).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(
        received(&mut client).await,
        "HTTP/1.1 200 OK|Content-Length: 2|connection: close||{}$"
    );
}
