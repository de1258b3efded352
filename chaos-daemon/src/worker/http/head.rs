//! The head of a request or a response, in one form for every version of HTTP.
//!
//! As in HTTP/2, the method, the target and the status are fields whose names start with a colon.
//! Names and values are bytes that nothing validates: whether they are acceptable is for the real
//! server or client to say.

use bytes::Bytes;

pub const METHOD: &str = ":method";
pub const TARGET: &str = ":path";
pub const STATUS: &str = ":status";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub fields: Vec<(Bytes, Bytes)>,
}

impl Head {
    pub fn response(status: u16) -> Self {
        let mut head = Self::default();
        head.append(STATUS, status.to_string());
        head
    }

    pub fn all(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let fields = self.fields.iter();
        let named = fields.filter(move |(known, _)| known.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| &**value)
    }

    /// Returns the first value, or nothing if there is none.
    pub fn get(&self, name: &str) -> &[u8] {
        self.all(name).next().unwrap_or_default()
    }

    /// Returns 0 if the status is not a number.
    pub fn status(&self) -> u16 {
        let status = str::from_utf8(self.get(STATUS)).ok();
        status.and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// Whether this is a response that another will follow.
    pub fn is_interim(&self) -> bool {
        matches!(self.status(), 100 | 102..200)
    }

    pub fn is_grpc(&self) -> bool {
        self.get("content-type").starts_with(b"application/grpc")
    }

    pub fn append(&mut self, name: &str, value: impl Into<Bytes>) {
        let name = Bytes::from(name.to_ascii_lowercase());
        self.fields.push((name, value.into()));
    }

    /// Replaces all values of the field, in the place of the first.
    pub fn set(&mut self, name: &str, value: impl Into<Bytes>) {
        let mut unplaced = Some(value.into());
        self.fields.retain_mut(|(known, old)| {
            !known.eq_ignore_ascii_case(name.as_bytes())
                || unplaced.take().map(|value| *old = value).is_some()
        });
        if let Some(value) = unplaced {
            self.append(name, value);
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.fields
            .retain(|(known, _)| !known.eq_ignore_ascii_case(name.as_bytes()));
    }

    /// Describes a new body that has this many bytes, and no encoding.
    pub fn set_body_length(&mut self, length: usize) {
        self.remove("transfer-encoding");
        self.remove("content-encoding");
        self.set("content-length", length.to_string());
    }
}

/// Whether a response with this status has a body, even an empty one.
pub fn has_body(status: u16, answers_head: bool) -> bool {
    !answers_head && !matches!(status, 100..200 | 204 | 304)
}

/// The parts of a request's target, such as `http://shop/cart?id=1`.
pub struct Target<'a> {
    /// The scheme and the host, which only a request to a forward proxy has.
    pub origin: &'a [u8],
    pub path: &'a [u8],
    pub query: &'a [u8],
}

impl<'a> Target<'a> {
    pub fn of(target: &'a [u8]) -> Self {
        let mut parts = target.splitn(2, |byte| *byte == b'?');
        let location = parts.next().unwrap_or_default();
        let origin_length = if location.starts_with(b"/") || !location.contains(&b'/') {
            0
        } else {
            let steps = location.split(|byte| *byte == b'/');
            steps.take(3).map(|step| step.len() + 1).sum::<usize>() - 1
        };
        let (origin, path) = location.split_at(origin_length);
        Self {
            origin,
            path,
            query: parts.next().unwrap_or_default(),
        }
    }
}

/// A whole response that the proxy gives in place of the server.
#[derive(Clone)]
pub struct Reply {
    pub head: Head,
    pub body: Bytes,
}

impl Reply {
    pub fn new(mut head: Head, body: Bytes) -> Self {
        if has_body(head.status(), false) {
            head.set("content-length", body.len().to_string());
        }
        Self { head, body }
    }

    pub fn bad_gateway(reason: &str) -> Self {
        Self::new(Head::response(502), format!("Faultline: {reason}\n").into())
    }

    pub fn body_for(&self, answers_head: bool) -> Bytes {
        let is_sent = has_body(self.head.status(), answers_head);
        self.body.slice(..if is_sent { self.body.len() } else { 0 })
    }
}
