//! Follows the structure of JSON text without decoding it, for text that is too large or too deep
//! to decode.

#[derive(Default)]
pub struct JsonScanner {
    /// How many objects and lists are open.
    pub depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl JsonScanner {
    /// Takes the next byte, and returns whether it is outside every string.
    #[inline]
    pub fn advance(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' => self.in_string = !self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        !self.in_string
    }
}
