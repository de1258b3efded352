//! Matched and unmatched streams side by side, between a real client and a real server.

use std::time::Duration;

use bytes::Bytes;
use faultline_proto::{HttpEdit, HttpFault, HttpResponse};
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::io::DuplexStream;
use tokio::time::{Instant, sleep, timeout};

use crate::worker::http::testing::{Relay, SECOND, start};

/// A response's status, its body and whether it had trailers, or the stream's error.
type Outcome = Result<(u16, String, bool), Option<Reason>>;

async fn read(mut stream: RecvStream) -> Result<(Vec<u8>, bool), h2::Error> {
    let mut body = Vec::new();
    while let Some(data) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(data.len())?;
        body.extend(data);
    }
    Ok((body, stream.trailers().await?.is_some()))
}

fn write(stream: &mut SendStream<Bytes>, body: Vec<u8>) -> Result<(), h2::Error> {
    stream.send_data(body.into(), false)?;
    stream.send_trailers(HeaderMap::from_iter([(http::header::ETAG, 1.into())]))
}

/// Returns each request's body.
async fn echo(stream: DuplexStream, window: u32) {
    let handshake = h2::server::Builder::new()
        .initial_window_size(window)
        .handshake(stream);
    let mut connection = handshake.await.unwrap();
    while let Some(Ok((request, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let (body, _) = read(request.into_body()).await?;
            write(&mut respond.send_response(Response::new(()), false)?, body)
        });
    }
}

async fn connect(
    fault: &HttpFault,
    [window, server_window]: [u32; 2],
) -> (SendRequest<Bytes>, Relay) {
    let (stream, mut relay) = start(fault);
    tokio::spawn(echo(relay.accepted.recv().await.unwrap(), server_window));
    let handshake = h2::client::Builder::new()
        .initial_window_size(window)
        .handshake(stream);
    let (client, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    (client, relay)
}

async fn call(client: SendRequest<Bytes>, path: &str, body: &str) -> Outcome {
    let exchange = async {
        let request = Request::post(format!("http://shop{path}"))
            .body(())
            .unwrap();
        let (response, mut stream) = client.ready().await?.send_request(request, false)?;
        write(&mut stream, body.into())?;
        let (head, stream) = response.await?.into_parts();
        let (body, has_trailers) = read(stream).await?;
        Ok((
            head.status.as_u16(),
            String::from_utf8(body).unwrap(),
            has_trailers,
        ))
    };
    let outcome = timeout(Duration::from_mins(1), exchange)
        .await
        .expect("the stream hangs");
    outcome.map_err(|error: h2::Error| error.reason())
}

/// Returns a fault, and what it makes of a request with this body.
fn case(number: u64, body: &str) -> (HttpFault, Outcome) {
    let large = "r".repeat(100_000);
    let mut fault = HttpFault {
        on_response: number % 2 == 1,
        delay: number / 2 % 2 * SECOND,
        ..HttpFault::default()
    };
    let edit = fault.edit.insert(HttpEdit::default());
    let outcome = match number / 4 % 5 {
        0 => Ok((200, body.into(), true)),
        1 => {
            edit.body_patch = r#"{"b":1}"#.into();
            Ok((200, body.replace('}', r#","b":1}"#), true))
        }
        2 => {
            edit.body = Some(large.clone().into());
            Ok((200, large, !fault.on_response))
        }
        3 => {
            fault.abort = true;
            fault.delay = 0;
            Err(Some(Reason::INTERNAL_ERROR))
        }
        _ => {
            fault.on_response = false;
            fault.respond = Some(HttpResponse {
                code: 503,
                body: large.clone().into(),
                ..HttpResponse::default()
            });
            Ok((503, large, false))
        }
    };
    (fault, outcome)
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_matches_neither_alters_nor_holds_up_the_others() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let windows = [(); 2].map(|()| random.choice([4_000, 65_535, 1 << 20]).unwrap());
        let (fault, _) = case(seed, "");
        let (client, _relay) = connect(&fault, windows).await;
        // A client may overrun a small window until it has the server's settings.
        sleep(Duration::from_millis(1)).await;
        let delay = Duration::from_nanos(fault.delay);
        let spawn = |_| {
            let is_hit = random.bool();
            let pause = Duration::from_millis(random.u64(..4) * 500);
            let body = format!(r#"{{"a":"{}"}}"#, "x".repeat(random.usize(..150_000)));
            let client = client.clone();
            tokio::spawn(async move {
                sleep(pause).await;
                let began = Instant::now();
                let outcome = call(client, if is_hit { "/hit" } else { "/miss" }, &body).await;
                let expected = if is_hit {
                    case(seed, &body).1
                } else {
                    Ok((200, body, true))
                };
                assert!(
                    outcome == expected,
                    "seed {seed}: {:.200}",
                    format!("{outcome:?}")
                );
                let took = began.elapsed().as_secs();
                assert_eq!(took, delay.as_secs() * u64::from(is_hit), "seed {seed}");
            })
        };
        for stream in (0..12).map(spawn).collect::<Vec<_>>() {
            stream.await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_that_changes_to_or_from_head_still_gives_a_valid_response() {
    for (asked, sent) in [("HEAD", "GET"), ("GET", "HEAD")] {
        let edit = Some(HttpEdit {
            method: sent.into(),
            ..HttpEdit::default()
        });
        let (stream, mut relay) = start(&HttpFault {
            edit,
            ..HttpFault::default()
        });
        let server = h2::server::handshake(relay.accepted.recv().await.unwrap());
        tokio::spawn(async move {
            let mut connection = server.await.unwrap();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                let head = Response::builder()
                    .header("content-length", 2)
                    .body(())
                    .unwrap();
                let mut body = respond.send_response(head, sent == "HEAD").unwrap();
                _ = body.send_data("ok".into(), true);
            }
        });
        let (mut client, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let request = Request::builder()
            .method(asked)
            .uri("http://shop/hit")
            .body(())
            .unwrap();
        let response = client.send_request(request, true).unwrap().0.await.unwrap();
        assert_eq!(
            read(response.into_body()).await.unwrap(),
            (Vec::new(), false)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_recovery_releases_delayed_streams_and_sends_the_client_away() {
    let fault = HttpFault {
        delay: 3600 * SECOND,
        ..HttpFault::default()
    };
    let (client, relay) = connect(&fault, [65_535; 2]).await;
    let delayed = tokio::spawn(call(client.clone(), "/hit", "a"));
    sleep(Duration::from_secs(1)).await;
    relay.rule.send_replace(None);
    assert_eq!(delayed.await.unwrap(), Ok((200, "a".into(), true)));
    assert_eq!(call(client, "/miss", "").await, Err(Some(Reason::NO_ERROR)));
}
