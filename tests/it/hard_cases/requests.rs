use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use testkit::{PATIENCE, Rivetd};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::whoami;

/// Sends `start` at once and `rest` a piece each second. Gives the reply, once the server has hung up.
async fn send(rivetd: &Rivetd, start: &str, rest: impl Iterator<Item = &[u8]>) -> String {
    let stream = TcpStream::connect(rivetd.url.trim_start_matches("http://")).await.unwrap();
    let (mut from, mut to) = stream.into_split();
    let drip = async {
        _ = to.write_all(start.as_bytes()).await;
        for piece in rest {
            tokio::time::sleep(Duration::from_secs(1)).await;
            _ = to.write_all(piece).await;
        }
        std::future::pending().await
    };
    let mut reply = vec![];
    tokio::select! {
        () = drip => {}
        read = tokio::time::timeout(PATIENCE, from.read_to_end(&mut reply)) => assert!(read.is_ok(), "it never hangs up"),
    }
    String::from_utf8_lossy(&reply).into()
}

fn head(path: &str, token: &str, length: usize) -> String {
    format!(
        "POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_request_that_trickles_is_ended_but_one_on_a_slow_link_is_served() {
    let mut rivetd = Rivetd::default();
    rivetd.start().await;
    let client = rivetd.client(&[]).await;
    let (unending, began) = (|| std::iter::repeat(&b" "[..]), Instant::now());
    let large =
        format!("{}{}", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }), " ".repeat(17 << 14));
    let bodies = ["/api/mcp", "/webhooks/forge/default", "/webhooks/linear/default"];
    let (heads, large_head) =
        (bodies.map(|path| head(path, &client.token, 1000)), head("/api/mcp", &client.token, large.len()));

    let (silent, headers, bodies, slow_link, meanwhile) = tokio::join!(
        send(&rivetd, "", std::iter::empty()),
        send(&rivetd, "GET /healthz HTTP/1.1\r\nX-Slow: ", unending()),
        join_all(heads.iter().map(|head| send(&rivetd, head, unending()))),
        send(&rivetd, &large_head, large.as_bytes().chunks(1 << 14)),
        whoami(&client),
    );
    assert!(began.elapsed() < Duration::from_secs(60));
    assert_eq!((silent.as_str(), headers.as_str(), meanwhile.0), ("", "", 200));
    assert!(bodies.iter().all(|reply| reply.starts_with("HTTP/1.1 408")), "{bodies:?}");
    assert!(slow_link.starts_with("HTTP/1.1 200"), "{slow_link}");
}

#[tokio::test]
async fn a_request_past_a_size_or_depth_is_refused_before_it_has_all_come() {
    let mut rivetd = Rivetd::default();
    rivetd.start().await;
    let token = rivetd.client(&[]).await.token;
    let deep = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{}"#, "[".repeat(100_000));
    let cases = [
        (format!("GET /healthz HTTP/1.1\r\nX-Long: {}", "a".repeat(200_000)), "431"),
        (head("/api/mcp", &token, 1 << 40) + &" ".repeat((2 << 20) + 1), "413"),
        (head("/api/mcp", "rvp_unknown", 1 << 40), "401"),
        (head("/api/mcp", &token, deep.len()) + &deep, "400"),
    ];
    for (request, status) in cases {
        let reply = send(&rivetd, &request, std::iter::empty()).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "not {status}: {reply}");
    }
}
