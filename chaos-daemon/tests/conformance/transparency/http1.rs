//! Seeded HTTP/1 connections, well-behaved and odd.

use fastrand::Rng;

use super::script::{CLIENT, SERVER, Step, ending, send};

const GET: &str = "GET / HTTP/1.1|Host: shop||";
const OK: &str = "HTTP/1.1 200 OK|Content-Length: 2||ok";
const EXCHANGES: u64 = 12;
const LAST_EXCHANGES: u64 = 13;

/// Bodies hold what looks like a request that the fault matches.
fn body(random: &mut Rng) -> String {
    let repeats = random.choice([1, 40, 9_000]).unwrap();
    "GET /hit HTTP/1.1\n\n".repeat(repeats)
}

fn chunked(random: &mut Rng) -> String {
    let data = body(random);
    format!(
        "Transfer-Encoding: chunked|Trailer: Sum||{:X};x=\"y\"|{data}|1|a|0|Sum: 7||",
        data.len()
    )
}

/// An exchange that leaves the connection open for another.
fn exchange(number: u64, random: &mut Rng) -> Vec<Step> {
    let data = body(random);
    let sized = format!("content-LENGTH:{}||{data}", data.len());
    let turns = match number % EXCHANGES {
        0 => vec![
            r#"GET /a?q={"a":"b"}&é=<|> HTTP/1.1||"#.replace("<|>", "^"),
            OK.into(),
        ],
        1 => vec![
            format!("POST / HTTP/1.1|{}", chunked(random)),
            format!("HTTP/1.1 200 Fine|{}", chunked(random)),
        ],
        2 => vec![
            GET.into(),
            "HTTP/1.1 103 Early Hints|Link: </a>||".into(),
            String::new(),
            OK.into(),
        ],
        3 => vec![
            "PUT / HTTP/1.1|Expect: 100-continue|Content-Length: 1||".into(),
            "HTTP/1.1 100 Go On||".into(),
            "a".into(),
            OK.into(),
        ],
        4 => vec![
            format!("GET / HTTP/1.1|Cookie: {}||", "c".repeat(600_000)),
            OK.into(),
        ],
        5 => vec![
            format!("GET / HTTP/1.1|{}|", "X-Many: 1|".repeat(2_000)),
            OK.into(),
        ],
        6 => vec![GET.repeat(3), OK.repeat(3)],
        7 => vec![
            "HEAD / HTTP/1.1||".into(),
            "HTTP/1.1 200 OK|Content-Length: 99||".into(),
        ],
        8 => vec![GET.into(), "HTTP/1.1 304|Content-Length: 99||".into()],
        9 => vec![
            "GET http://a/b HTTP/1.0\nFolded: a\n b\nNo colon\nConnection: keep-alive\n\n".into(),
            OK.into(),
        ],
        // The server answers before it has the body.
        10 => vec![
            "POST / HTTP/1.1|Content-Length: 2||a".into(),
            OK.into(),
            "b|".into(),
        ],
        _ => vec![
            format!("PATCH / HTTP/1.1|{sized}"),
            format!("HTTP/1.1 999 |{sized}"),
        ],
    };
    alternate(&turns)
}

/// An exchange after which the connection can only end.
fn last_exchange(number: u64, random: &mut Rng) -> Vec<Step> {
    let data = body(random);
    let upgrade = "Connection: Upgrade|Upgrade: websocket||";
    let turns: &[&str] = match number % LAST_EXCHANGES {
        0 => &[],
        // The client gives up on a long poll.
        1 => &[GET],
        2 => &[GET, &format!("HTTP/1.0 200 OK||{data}")],
        3 => &[GET, "HTTP/1.1 200 OK|Content-Length: 9||cut"],
        4 => &[
            &format!("GET / HTTP/1.1|{upgrade}"),
            &format!("HTTP/1.1 101 x|{upgrade}"),
            &data,
            "\0",
        ],
        5 => &[
            "CONNECT db:1 HTTP/1.1||",
            "HTTP/1.1 200 OK||",
            "x",
            &data,
            &data,
        ],
        6 => &[
            "PUT / HTTP/1.1|Expect: 100-continue|Content-Length: 1||",
            "HTTP/1.1 417 No||",
        ],
        7 => &[
            "POST / HTTP/1.1|Transfer-Encoding: chunked||zz|",
            "HTTP/1.1 400 Bad||",
        ],
        8 => &["POST / HTTP/1.1|Content-Length: -1||a", "not HTTP|"],
        9 => &["", "220 the server speaks first|", "EHLO|"],
        10 => &["\0\x01 not HTTP|", "\x02"],
        11 => {
            return vec![
                send(CLIENT, GET),
                Step::Reset(SERVER, b"HTTP/1.1 413 Too Large\r\n\r\n".into()),
            ];
        }
        _ => {
            return vec![
                send(CLIENT, GET),
                Step::Finish(CLIENT),
                send(SERVER, OK),
                Step::Finish(SERVER),
            ];
        }
    };
    alternate(turns).into_iter().chain(ending(random)).collect()
}

/// The client sends the first text, the server the second, and so on.
fn alternate(turns: &[impl AsRef<str>]) -> Vec<Step> {
    let step = |(turn, text): (usize, &_)| send(turn % 2, AsRef::as_ref(text));
    turns.iter().enumerate().map(step).collect()
}

/// Any 13 seeds in a row have every last exchange, and every other exchange at least once.
pub fn script(seed: u64, random: &mut Rng) -> Vec<Step> {
    let mut numbers = vec![seed, random.u64(..)];
    numbers.truncate(if seed / LAST_EXCHANGES % 3 == 2 { 0 } else { 2 });
    let mut steps: Vec<Step> = numbers
        .into_iter()
        .flat_map(|number| exchange(number, random))
        .collect();
    steps.extend(last_exchange(seed, random));
    steps
}
