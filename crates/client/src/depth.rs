//! Truncates deeply nested JSON in Faultline's objects as it arrives from the API server.
//!
//! The API server stores up to 10,000 levels in a field that the schema leaves open, but the
//! decoder accepts only 128. One such object would make every list of its kind fail. No valid spec
//! is nested nearly that deeply, so validation later refuses a spec that was truncated.

use faultline_api::GROUP;
use http::Request;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;

const MAX_DEPTH: usize = 100;
const REPLACEMENT: &[u8] = br#""nested too deeply""#;

pub fn limited(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        let mut pruner = request.uri().path().contains(GROUP).then(Pruner::default);
        let mut prune = move |data: bytes::Bytes| {
            pruner
                .as_mut()
                .map(|pruner| pruner.feed(&data).into())
                .unwrap_or(data)
        };
        async move {
            let response = client.send(request).await?;
            Ok::<_, kube::Error>(
                response.map(|body| body.map_frame(move |frame| frame.map_data(&mut prune))),
            )
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

#[derive(Default)]
struct Pruner {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Pruner {
    fn feed(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut kept = Vec::with_capacity(chunk.len());
        for byte in chunk {
            let before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' if !self.in_string => self.depth += 1,
                b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            match (before <= MAX_DEPTH, self.depth <= MAX_DEPTH) {
                (true, true) => kept.push(*byte),
                (true, false) => kept.extend(REPLACEMENT),
                (false, _) => {}
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_too_deep_is_cut_wherever_the_chunks_end() {
        let nested = |depth, core: &str| {
            format!(
                "{}{core}{}",
                r#"{"[\"\\":"#.repeat(depth),
                "}".repeat(depth)
            )
        };
        for (given, expected) in [
            (
                nested(MAX_DEPTH, "1").repeat(2),
                nested(MAX_DEPTH, "1").repeat(2),
            ),
            (
                nested(500, r#"["]"]"#).repeat(2),
                nested(MAX_DEPTH, r#""nested too deeply""#).repeat(2),
            ),
        ] {
            for size in [1, 7, usize::MAX] {
                let mut pruner = Pruner::default();
                let kept: Vec<u8> = given
                    .as_bytes()
                    .chunks(size)
                    .flat_map(|chunk| pruner.feed(chunk))
                    .collect();
                assert_eq!(String::from_utf8(kept).unwrap(), expected);
            }
        }
    }
}
