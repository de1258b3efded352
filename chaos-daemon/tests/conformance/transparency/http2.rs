//! Seeded HTTP/2 connections, with the frames that a proxy is tempted to answer or drop.

use fastrand::Rng;

use super::script::{CLIENT, SERVER, Step, ending, send};

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub fn script(seed: u64, random: &mut Rng) -> Vec<Step> {
    let headers = |flags: u8, stream, block: &[u8]| frame(1, flags | 4, stream, block);
    let mut steps = vec![
        send(CLIENT, "PRI * HTTP/2.0||SM||"),
        Step::Send(
            CLIENT,
            frame(4, 0, 0, b"\0\x04\0\0\x10\0\xab\xcd\0\0\0\x01"),
        ),
        Step::Send(SERVER, frame(4, 0, 0, b"\0\x03\0\0\0\x02")),
    ];
    for (stream, number) in [(1, seed), (3, random.u64(..)), (9, random.u64(..))] {
        // The path is `/{"}`, which enters the compression table.
        let get = b"\x82\x86\x44\x04/{\"}";
        let turns = match number % 8 {
            0 => vec![frame(6, 0, 0, b"pingping"), frame(6, 1, 0, b"pingping")],
            1 => vec![
                headers(1, stream, get),
                [
                    headers(0, stream, b"\x08\x03103"),
                    headers(1, stream, b"\x88"),
                ]
                .concat(),
            ],
            2 => vec![
                [
                    frame(1, 0, stream, &get[..4]),
                    frame(9, 4, stream, &get[4..]),
                ]
                .concat(),
                frame(3, 0, stream, &[0, 0, 0, 11]),
            ],
            3 => vec![
                [
                    headers(0, stream, get),
                    frame(0, 9, stream, b"\x02data\0\0"),
                ]
                .concat(),
                [
                    headers(0, stream, b"\x88"),
                    frame(0, 0, stream, &[7; 4000]),
                    headers(1, stream, b"\0\x01a\x01b"),
                ]
                .concat(),
            ],
            4 => vec![
                [
                    frame(2, 0, stream, &[0, 0, 0, 0, 9]),
                    frame(0xfa, 3, stream, b"?"),
                ]
                .concat(),
                frame(8, 0, 0, &[0, 1, 0, 0]),
            ],
            5 => vec![
                headers(1, stream, get),
                frame(
                    5,
                    4,
                    stream,
                    &[&(stream + 1).to_be_bytes()[..], get].concat(),
                ),
            ],
            6 => vec![
                headers(0, stream, get),
                frame(7, 0, 0, b"\0\0\0\0\0\0\0\x0btoo_many_pings"),
            ],
            // This block refers to an entry that the table does not have.
            _ => vec![
                headers(1, stream, b"\xff\x7f"),
                frame(7, 0, 0, &[0, 0, 0, 0, 0, 0, 0, 9]),
            ],
        };
        steps.extend(
            turns
                .into_iter()
                .enumerate()
                .map(|(turn, bytes)| Step::Send(turn, bytes)),
        );
    }
    steps.extend(ending(random));
    steps
}
