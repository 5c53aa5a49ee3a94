//! An MCP client on one bare connection. A general HTTP client costs about as much as the server that it would
//! measure, and the two share their cores.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// The server closes a connection that has been idle for a little longer.
const STALE: Duration = Duration::from_secs(10);

pub struct Wire {
    address: String,
    used: Instant,
    stream: TcpStream,
    head: String,
    buffer: Vec<u8>,
}

#[derive(Deserialize)]
struct Reply<T> {
    result: Outcome<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outcome<T> {
    structured_content: T,
}

impl Wire {
    pub async fn connect(url: &str, token: &str) -> Self {
        let address = url.strip_prefix("http://").unwrap();
        let head = format!(
            "POST /api/mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
             Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n\
             MCP-Protocol-Version: 2025-06-18\r\n"
        );
        Self {
            address: address.into(),
            used: Instant::now(),
            stream: dial(address).await,
            head,
            buffer: Vec::with_capacity(4096),
        }
    }

    /// The result of a call that must succeed. The name goes without `rivets_`.
    pub async fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.call_for(tool, arguments).await
    }

    /// The same, for only those fields that `T` has.
    pub async fn call_for<T: DeserializeOwned>(&mut self, tool: &str, arguments: Value) -> T {
        let (_, body) = self.send(tool, &arguments.to_string()).await;
        let reply = serde_json::from_slice::<Reply<T>>(body);
        reply
            .unwrap_or_else(|_| panic!("{tool}: {}", String::from_utf8_lossy(body)))
            .result
            .structured_content
    }

    /// A call whose reply must hold `wanted`, checked without parsing it.
    pub async fn expect(&mut self, tool: &str, arguments: &str, wanted: &str) {
        let (status, body) = self.send(tool, arguments).await;
        assert!(
            status == 200 && holds(body, wanted),
            "{tool}: no {wanted} in {}",
            String::from_utf8_lossy(body)
        );
    }

    /// The status and the body. A chunked body keeps its framing.
    pub async fn send(&mut self, tool: &str, arguments: &str) -> (u16, &[u8]) {
        if std::mem::replace(&mut self.used, Instant::now()).elapsed() > STALE {
            self.stream = dial(&self.address).await;
        }
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"rivets_{tool}","arguments":{arguments}}}}}"#
        );
        self.buffer.clear();
        write!(
            &mut self.buffer as &mut dyn Write,
            "{}Content-Length: {}\r\n\r\n{body}",
            self.head,
            body.len()
        )
        .unwrap();
        self.stream.write_all(&self.buffer).await.unwrap();
        self.buffer.clear();
        loop {
            assert_ne!(self.stream.read_buf(&mut self.buffer).await.unwrap(), 0, "the server hung up");
            if let Some((status, start)) = whole(&self.buffer) {
                return (status, &self.buffer[start..]);
            }
        }
    }
}

async fn dial(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub fn holds(body: &[u8], wanted: &str) -> bool {
    memchr::memmem::find(body, wanted.as_bytes()).is_some()
}

/// The status and where the body starts, once all of a response is there.
fn whole(bytes: &[u8]) -> Option<(u16, usize)> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = response.parse(bytes).unwrap() else { return None };
    let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let complete = match length {
        Some(length) => str::from_utf8(length.value).unwrap().parse() == Ok(bytes.len() - start),
        None => bytes.ends_with(b"\r\n0\r\n\r\n"),
    };
    complete.then_some((response.code?, start))
}
