//! Reading lines that another program wrote, in bounded memory.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// The longest line that is read from a provider or a client.
pub const MAX_LINE: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    /// Without its ending or a byte order mark, and with invalid UTF-8 replaced.
    Text(String),
    /// A line past the limit, which was skipped.
    TooLong,
}

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    partial: Vec<u8>,
    too_long: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self::with_limit(reader, MAX_LINE)
    }

    pub fn with_limit(reader: R, limit: usize) -> Self {
        Self {
            reader: BufReader::with_capacity(64 << 10, reader),
            limit,
            partial: Vec::new(),
            too_long: false,
        }
    }

    /// The next line, even a last one that has no ending. Cancel-safe.
    pub async fn next(&mut self) -> std::io::Result<Option<Line>> {
        loop {
            let available = match self.reader.fill_buf().await {
                // How a socket ends when its peer leaves without reading. What that wrote still counts.
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionReset => &[],
                available => available?,
            };
            if available.is_empty() {
                return Ok((self.too_long || !self.partial.is_empty()).then(|| self.finish()));
            }
            let end = memchr::memchr(b'\n', available);
            let piece = &available[..end.unwrap_or(available.len())];
            self.too_long |= self.partial.len() + piece.len() > self.limit;
            if self.too_long {
                self.partial = Vec::new();
            } else {
                self.partial.extend_from_slice(piece);
            }
            let used = piece.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() {
                return Ok(Some(self.finish()));
            }
        }
    }

    fn finish(&mut self) -> Line {
        let bytes = std::mem::take(&mut self.partial);
        if std::mem::take(&mut self.too_long) {
            return Line::TooLong;
        }
        Line::Text(
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim_end_matches('\r').into(),
        )
    }
}

/// Parses a line of JSON. Half of a surrogate pair, which JavaScript leaves when it cuts a string, and a raw
/// control character, are kept from costing the whole line.
pub fn parse<T: DeserializeOwned>(line: &str) -> serde_json::Result<T> {
    static FLAW: LazyLock<Regex> = LazyLock::new(|| {
        let sound = r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..";
        Regex::new(&format!(r"({sound})|\\u[dD][89a-fA-F]..|[\x00-\x08\x0b-\x1f]")).expect("a valid pattern")
    });
    serde_json::from_str(line).or_else(|error| {
        if !error.is_syntax() || !line.starts_with('{') {
            return Err(error);
        }
        let mend = |found: &Captures| found.get(1).map_or("\u{fffd}", |sound| sound.as_str()).to_owned();
        serde_json::from_str(&FLAW.replace_all(line, mend)).map_err(|_| error)
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::{AgentEvent, Request};

    #[test]
    fn a_cut_surrogate_or_a_raw_control_character_costs_only_itself() {
        let text = |line| parse::<serde_json::Value>(line).unwrap()["t"].as_str().unwrap().to_owned();
        assert_eq!(text(r#"{"t":"\ud83d\ude00 \\ud83d \ud83d"}"#), "😀 \\ud83d \u{fffd}");
        assert_eq!(text("{\"t\":\"a\0b\"}"), "a\u{fffd}b");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn lines_are_the_same_however_the_bytes_arrive(
            bytes in prop::collection::vec(prop::sample::select(&b"ab\n\r\0\xc3\xa9\xff"[..]), 0..60),
            cut in 0..60usize,
        ) {
            let (first, second) = bytes.split_at(cut.min(bytes.len()));
            let mut lines = Lines::with_limit(first.chain(second), 8);
            let read: Vec<_> = std::iter::from_fn(|| lines.next().now_or_never()?.unwrap()).collect();
            let expected = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| {
                match line.strip_suffix(b"\n").unwrap_or(line) {
                    line if line.len() > 8 => Line::TooLong,
                    line => Line::Text(String::from_utf8_lossy(line).trim_end_matches('\r').into()),
                }
            });
            prop_assert_eq!(read, expected.collect::<Vec<_>>());
        }

        #[test]
        fn a_damaged_line_is_refused_or_survives_a_round_trip(text in any::<String>(), at in 0..80usize, junk in r#"[\\"{}\[\],:ud8 0\x00]{0,4}"#) {
            let damage = |line: Vec<u8>| {
                let (start, end) = line.split_at(at.min(line.len()));
                String::from_utf8_lossy(&[start, junk.as_bytes(), end].concat()).into_owned()
            };
            if let Ok(request) = parse::<Request>(&damage(crate::wire::line(&Request::from(text.clone())))) {
                prop_assert_eq!(&parse::<Request>(&serde_json::to_string(&request).unwrap()).unwrap(), &request);
            }
            if let Ok(event) = parse::<AgentEvent>(&damage(crate::wire::line(&AgentEvent::TextDelta { text }))) {
                prop_assert_eq!(&parse::<AgentEvent>(&serde_json::to_string(&event).unwrap()).unwrap(), &event);
            }
        }
    }
}
