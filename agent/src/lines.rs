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
            let available = self.reader.fill_buf().await?;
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
