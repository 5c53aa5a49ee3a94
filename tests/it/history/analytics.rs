use serde_json::json;

use super::{each, shop, sql};

const COSTLY: &str = r#"raw '{"event":"turn_outcome","outcome":"done","message":"","input_tokens":7,"output_tokens":3,"cost_usd":0.25,"model":"=SUM(A1),x"}'; trap - EXIT"#;

#[tokio::test]
async fn stats_come_as_json_as_a_table_as_csv_and_through_sql() {
    let shop = shop("", &[]).await;
    shop.run_task("tool Bash 'echo a'; tool Read; usage 100 20").await;
    let failing = shop.create_task("fail").await;
    shop.client.until(&failing, "failed").await;
    let total = shop.client.call("stats", json!({})).await["total"].take();
    let counts = ["tasks", "turns", "done", "failed", "inputTokens", "outputTokens", "toolCalls"];
    assert_eq!(counts.map(|name| &total[name]), [2, 2, 1, 1, 110, 25, 2]);
    assert!(total.get("costUsd").is_none() && total.get("mergeRate").is_none(), "unknown is not zero");

    shop.run_task(COSTLY).await;
    let stats = shop.rivetd.json(&["stats", "--by", "Repo, model", "--since", "7d"]).await;
    assert_eq!(json!(each(&stats["groups"], "costUsd")), json!([null, 0.25]));
    assert_eq!([&stats["groups"][0]["repo"], &stats["total"]["costedTurns"]], [&json!("shop"), &json!(1)]);
    assert_eq!(shop.rivetd.json(&["stats", "--until", "2001-01-01"]).await["total"]["turns"], 0);
    assert!(shop.rivetd.run(&["stats", "--by", "agent"]).await.stdout.contains("$0.25+"));

    let csv = shop.rivetd.run(&["stats", "--by", "model", "--csv"]).await.stdout;
    let lines: Vec<_> = csv.lines().collect();
    assert!(
        lines[0]
            .starts_with("model,tasks,turns,done,limit,failed,cancelled,inputTokens,outputTokens,costUsd")
    );
    assert!(lines[1].starts_with(",2,2,1,0,1,0,110,25,,0,2,"), "{csv}");
    assert!(lines[2].starts_with("\"'=SUM(A1),x\",1,1,1,0,0,0,7,3,0.25,1,0,"), "{csv}");

    let one = |select: &str| sql(&shop.rivetd, select);
    assert_eq!(one("SELECT min(repo) || sum(tasks) || '/' || count(cost_usd) FROM rivetd_daily"), "shop3/1");
    assert_eq!(
        one("SELECT task_id FROM rivetd_turns WHERE outcome = 'failed' AND ended_at >= started_at"),
        failing.id
    );
    assert_eq!(one("SELECT member FROM rivetd_tasks WHERE status = 'failed'"), "owner@localhost");
    let manual = include_str!("../../../docs/analytics.md");
    let examples: Vec<_> =
        manual.split("```sql").skip(1).map(|rest| rest.split(';').next().unwrap()).collect();
    assert!(examples.len() >= 3);
    for example in examples {
        assert_ne!(one(&format!("SELECT '' || count(*) FROM ({example}\n) example")), "0", "{example}");
    }
}

#[tokio::test]
async fn search_finds_prompts_and_answers_and_takes_any_text() {
    let shop = shop("", &[]).await;
    let first = shop.run_task("R\u{e9}pare the login\n#!\nsay The cookie had expired.").await;
    let second = shop.run_task("Speed up the LOGIN page").await;
    let search = async |arguments| shop.client.call("search", arguments).await;

    let newest = search(json!({ "query": "login", "limit": 1 })).await;
    assert_eq!(each(&newest["hits"], "worktreeId"), [&json!(second.id)]);
    let older = search(json!({ "query": "login", "cursor": newest["nextCursor"] })).await;
    assert_eq!((each(&older["hits"], "worktreeId"), older.get("nextCursor")), (vec![&json!(first.id)], None));
    assert_eq!(each(&search(json!({ "query": "login", "worktreeId": first.id })).await["hits"], "seq"), [1]);
    let found = shop.rivetd.json(&["search", "--repo", "shop", "EXPIRED", "cookie"]).await;
    assert_eq!(each(&found["hits"], "kind"), ["assistant", "user"]);
    assert_eq!(found["hits"][0]["excerpt"], "The cookie had expired.");

    let many: String = (0..2000).map(|number| format!("word{number} ")).collect();
    for query in ["", "\"", "a AND (b", "NEAR/3 *", "'; --", "\0", "!x & :*", "\u{1f980}", &many] {
        assert_eq!(search(json!({ "query": query })).await["hits"], json!([]), "{query}");
    }
    assert_eq!(
        each(&search(json!({ "query": "\"repare\" (login*" })).await["hits"], "title"),
        ["R\u{e9}pare the login"]
    );
}

#[tokio::test]
async fn dimensions_are_taken_in_any_letter_case() {
    let shop = shop("", &[]).await;
    shop.run_task("true").await;
    let stats = shop.client.call("stats", json!({ "groupBy": ["Agent "] })).await;
    assert_eq!(stats["groups"][0]["agent"], "shell");
}
