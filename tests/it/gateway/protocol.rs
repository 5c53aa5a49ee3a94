use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Scenario, unique};

#[tokio::test]
async fn all_four_revisions_are_served_without_a_session() {
    let shop = Scenario::start().await;
    let whoami = json!({ "name": "rivets_whoami" });
    for revision in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        let hello = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
        let response = shop.client.request("initialize", hello).send().await.unwrap();
        assert_eq!(response.headers().get("mcp-session-id"), None);
        assert_eq!(response.json::<Value>().await.unwrap()["result"]["protocolVersion"], revision);

        let call = shop.client.request("tools/call", whoami.clone()).header("MCP-Protocol-Version", revision);
        let reply: Value = call.send().await.unwrap().json().await.unwrap();
        assert_eq!(reply["result"]["structuredContent"]["organization"]["name"], "default");
    }

    let meta = json!({ "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": { "name": "t", "version": "1" },
        "io.modelcontextprotocol/clientCapabilities": {},
    } });
    let modern = async |method: &str| -> Value {
        let request = shop.client.request(method, meta.clone()).header("MCP-Protocol-Version", "2026-07-28");
        request.header("Mcp-Method", method).send().await.unwrap().json().await.unwrap()
    };
    assert!(
        modern("server/discover").await["result"]["supportedVersions"].to_string().contains("2026-07-28")
    );
    assert_eq!(
        modern("tools/list").await["result"]["cacheScope"],
        "private",
        "the list depends on the token"
    );
}

#[tokio::test]
async fn a_plain_call_is_answered_exactly_as_rmcp_answers_it() {
    let shop = Scenario::start().await;
    let task = shop.run_task("say 'caf\u{e9} \"\\'").await;
    let calls = [
        json!({ "name": "rivets_whoami" }),
        json!({ "name": "rivets_get_task_output", "arguments": { "worktreeId": task.id }, "_meta": { "progressToken": 1 } }),
        json!({ "name": "rivets_get_task", "arguments": { "worktreeId": "wt_nothing" } }),
        json!({ "name": "rivets_cancel_task", "arguments": { "chatId": task.chat } }),
        json!({ "name": "rivets_list_repos", "arguments": null }),
        json!({ "name": "rivets_nothing" }),
    ];
    let metrics = shop.client.http.get(format!("{}/metrics", shop.rivetd.url)).send().await.unwrap();
    assert!(!metrics.text().await.unwrap().contains("protocol_requests"), "plain calls go through rmcp");
    for (params, id) in calls.iter().zip([json!(0), json!("a\"b"), json!(-7)].iter().cycle()) {
        for revision in ["2025-03-26", "2025-11-25", "2026-07-28", "1999-01-01"] {
            let body = json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params });
            let answer = async |kind| {
                let request = shop.client.http.post(&shop.client.url).bearer_auth(&shop.client.token);
                let request = request.header("Content-Type", kind).header("MCP-Protocol-Version", revision);
                let response = request.body(body.to_string()).send().await.unwrap();
                (
                    response.status(),
                    response.headers().get("content-type").cloned(),
                    response.text().await.unwrap(),
                )
            };
            // The parameter alone makes a request unusual.
            assert_eq!(answer("application/json").await, answer("application/json; charset=utf-8").await);
        }
    }
}

#[tokio::test]
async fn http_faults_get_their_own_status() {
    let shop = Scenario::start().await;
    let (client, root) = (&shop.client, &shop.rivetd.url);
    let ping = || client.request("ping", json!({}));
    let raw = |body: String| ping().body(body);
    let cases = [
        (ping().header("Accept", "*/*"), 200),
        (ping().header("Origin", root), 200),
        (ping().header("Origin", "https://example.org"), 403),
        (ping().header("Host", "example.org"), 403),
        (client.http.request(Method::GET, &client.url).bearer_auth(&client.token), 405),
        (client.http.request(Method::DELETE, &client.url).bearer_auth(&client.token), 405),
        (client.http.get(format!("{root}/.well-known/oauth-protected-resource")), 404),
        (client.http.get(format!("{root}/healthz")), 200),
        (client.http.get(format!("{root}/readyz")), 200),
        (raw(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string()), 202),
        (raw("{\"jsonrpc\":".into()), 400),
        (raw("[".repeat(100_000)), 400),
        (raw(format!("\"{}\"", "x".repeat(2 * 1024 * 1024))), 413),
    ];
    for (index, (request, status)) in cases.into_iter().enumerate() {
        assert_eq!(request.send().await.unwrap().status(), status, "case {index}");
    }
    let unknown = client.rpc("tools/call", json!({ "name": "rivets_nothing" })).await;
    assert_eq!(unknown["error"]["code"], -32602);
}

#[tokio::test]
async fn a_bad_argument_is_named_and_a_sloppy_one_accepted() {
    let shop = Scenario::start().await;
    let create = |more: Value| {
        let mut arguments = json!({ "repoId": shop.repo, "prompt": "hello", "clientRequestId": unique() });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        arguments
    };
    let cases = [
        ("list_tasks", json!({ "limt": 5 }), "limt"),
        ("list_tasks", json!({ "limit": "five" }), "limit"),
        ("list_tasks", json!({ "limit": 0 }), "limit"),
        ("list_tasks", json!({ "status": "busy" }), "status"),
        ("get_task", json!({}), "worktreeId"),
        ("get_task", json!({ "worktreeId": "chat_1" }), "worktreeId"),
        ("get_task_output", json!({}), "worktreeId"),
        ("get_task_output", json!({ "worktreeId": "wt_1", "waitSeconds": -1 }), "waitSeconds"),
        ("create_task", create(json!({ "prompt": " \r\n" })), "prompt"),
        ("create_task", create(json!({ "prompt": "x".repeat(500_001) })), "prompt"),
        ("create_task", create(json!({ "clientRequestId": "" })), "clientRequestId"),
        ("create_task", create(json!({ "baseBranch": "--upload-pack=x" })), "baseBranch"),
        ("create_task", create(json!({ "routing": { "machine": "a" } })), "routing.machine"),
    ];
    for (tool, arguments, named) in cases {
        let message = shop.client.refused(tool, arguments, "invalid_argument").await;
        assert!(message.contains(named), "{message}");
    }
    shop.client.refused("get_task", json!({ "worktreeId": "wt_nothing" }), "not_found").await;
    shop.client.refused("create_task", create(json!({ "provider": "codex" })), "provider_unavailable").await;
    shop.client
        .refused("create_task", create(json!({ "routing": { "label": "gpu" } })), "worker_offline")
        .await;
    shop.client
        .refused("create_task", create(json!({ "linearIssue": { "id": "ENG-1" } })), "linear_not_connected")
        .await;

    let sloppy = json!({ "repoId": format!(" {}\n", shop.repo.to_uppercase()), "provider": "Shell", "baseBranch": null, "routing": { "label": null } });
    let task = shop.client.call("create_task", create(sloppy)).await.into();
    shop.client.until(&task, "done").await;
    let listed =
        shop.client.call("list_tasks", json!({ "status": " DONE", "limit": 5.0, "repoId": null })).await;
    assert_eq!(listed["tasks"].as_array().unwrap().len(), 1, "nothing that was refused left a task");
}
