//! The protocol's own clients and checkers, against the real binary.

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    response::Response,
};
use serde_json::{Value, json};
use testkit::{Client, Scenario, needs};

const CLIENTS: &str = "RIVETD_TEST_MCP_CLIENTS";

#[tokio::test]
async fn the_typescript_sdk_runs_a_task() {
    let Some(dir) = needs(CLIENTS) else { return };
    let shop = Scenario::start().await;
    let seen: Value = serde_json::from_str(&shop.node(&dir, "sdk-client.mts", &[]).await.stdout).unwrap();
    let said = ["echo hello > greeting.txt; say Written.", "Written.", "done"];
    let tools = shop.client.tool_names().await.len();
    assert_eq!(seen, json!({ "tools": tools, "said": said, "content": "hello\n", "refused": true }));
}

#[tokio::test]
async fn the_inspector_finds_no_fault_with_any_tool() {
    let Some(dir) = needs(CLIENTS) else { return };
    let shop = Scenario::start().await;
    let client = shop.rivetd.client(&["--service", "--scope", &super::every_tool::scopes_but(None)]).await;
    let header = format!("Authorization: Bearer {}", client.token);
    for era in ["legacy", "modern"] {
        let mut args = vec!["--cli", &client.url, "--header", &header, "--protocol-era", era];
        args.extend(
            "--transport http --stored-auth-only --format json --method tools/list --strict".split(' '),
        );
        let ran = shop.node(&dir, "node_modules/.bin/mcp-inspector", &args).await;
        assert!(mcp_gateway::registry().iter().all(|tool| ran.stdout.contains(&*tool.definition.name)));
        assert!(!ran.stderr.to_lowercase().contains("warning"), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn the_conformance_scenarios_pass() {
    let Some(dir) = needs(CLIENTS) else { return };
    let shop = Scenario::start().await;
    let url = with_token(shop.client.clone()).await;
    let expected = format!("{dir}/expected-failures.yml");
    let revisions = [
        ("2025-11-25", "server-initialize ping tools-list dns-rebinding-protection"),
        (
            "2026-07-28",
            "tools-list http-header-validation dns-rebinding-protection server-sse-multiple-streams server-stateless caching",
        ),
    ];
    for (revision, scenarios) in revisions {
        for scenario in scenarios.split(' ') {
            let mut args = vec!["server", "--url", &url, "--scenario", scenario, "--spec-version", revision];
            args.extend(["--expected-failures", &expected]);
            shop.node(&dir, "node_modules/.bin/conformance", &args).await;
        }
    }
}

/// The suite cannot send a token, so this proxy adds one and changes nothing else.
async fn with_token(client: Client) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/api/mcp", listener.local_addr().unwrap());
    let forward = move |request: Request| async move {
        let (parts, body) = request.into_parts();
        let upstream =
            client.http.request(parts.method, &client.url).headers(parts.headers).bearer_auth(&client.token);
        let response = upstream.body(to_bytes(body, usize::MAX).await.unwrap()).send().await.unwrap();
        Response::from(response).map(Body::new)
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
    url
}
