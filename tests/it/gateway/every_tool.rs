//! Generated from the registry, so that a new tool is tried without anyone remembering to.

use domain::token::Scope;
use mcp_gateway::{Declared, registry};
use serde_json::{Map, Value, json};
use strum::VariantArray;
use testkit::{Client, Scenario, TaskRef, unique};

pub fn scopes_but(left_out: Option<Scope>) -> String {
    let scopes = Scope::VARIANTS.iter().filter(|&&scope| Some(scope) != left_out);
    scopes.map(Scope::to_string).collect::<Vec<_>>().join(",")
}

fn short_name(tool: &Declared) -> &str {
    tool.definition.name.strip_prefix("rivets_").unwrap()
}

/// The id that an argument of this name takes.
fn id_for(argument: &str, repo: &str, task: &TaskRef) -> Option<Value> {
    let ids = [("repoid", repo), ("worktreeid", &task.id), ("chatid", &task.chat)];
    ids.iter().find(|(name, _)| argument.to_lowercase().ends_with(name)).map(|(_, id)| json!(id))
}

fn sample(argument: &str, schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "string" if argument.ends_with("Sha") => json!("a".repeat(40)),
        "string" if argument == "preparationId" => json!("prep_1"),
        "string" => json!(unique()),
        "boolean" => json!(true),
        "array" => json!([sample(argument, &schema["items"])]),
        _ => json!(1),
    }
}

/// For each id that the tool takes: that id, with all the required arguments.
fn attempts(tool: &Declared, repo: &str, task: &TaskRef) -> Vec<Value> {
    let schema = json!(tool.definition.input_schema);
    let properties = schema["properties"].as_object().unwrap();
    let value = |name: &str| id_for(name, repo, task).unwrap_or_else(|| sample(name, &properties[name]));
    let required: Vec<_> =
        schema["required"].as_array().into_iter().flatten().flat_map(Value::as_str).collect();
    let with_id = |id: &String| {
        let names = required.iter().copied().chain([id.as_str()]);
        Value::Object(names.map(|name| (name.into(), value(name))).collect::<Map<_, _>>())
    };
    properties.keys().filter(|name| id_for(name, repo, task).is_some()).map(with_id).collect()
}

/// Every tool that takes an id must answer `not_found`, as if the id did not exist.
async fn finds_nothing(outsider: &Client, repo: &str, task: &TaskRef) {
    let mut tried = 0;
    for tool in registry().iter() {
        for arguments in attempts(tool, repo, task) {
            outsider.refused(short_name(tool), arguments, "not_found").await;
            tried += 1;
        }
    }
    assert!(tried >= 12, "only {tried} calls were generated");
    assert_eq!(outsider.call("list_tasks", json!({ "includeArchived": true })).await["tasks"], json!([]));
    assert_eq!(outsider.call("list_repos", json!({})).await["repos"], json!([]));
}

#[tokio::test]
async fn each_is_hidden_and_refused_without_its_scope() {
    let shop = Scenario::start().await;
    for &scope in Scope::VARIANTS {
        let client = shop.rivetd.client(&["--service", "--scope", &scopes_but(Some(scope))]).await;
        let listed = client.tool_names().await;
        for tool in registry().iter() {
            assert_eq!(listed.contains(&tool.definition.name.to_string()), tool.scope != Some(scope));
            if tool.scope == Some(scope) {
                client.refused(short_name(tool), json!({}), "insufficient_scope").await;
            }
        }
    }
    let unscoped: Vec<_> = registry().iter().filter(|tool| tool.scope.is_none()).map(short_name).collect();
    assert_eq!(unscoped, ["whoami"]);
}

#[tokio::test]
async fn none_reaches_another_organisation() {
    let shop = Scenario::start().await;
    let task = shop.run_task("echo work > file.txt").await;
    shop.rivetd.json(&["org", "create", "rival"]).await;
    let outsider = shop.rivetd.client(&["--org", "rival", "--service", "--scope", &scopes_but(None)]).await;
    finds_nothing(&outsider, &shop.repo, &task).await;
    assert_eq!(outsider.call("list_workers", json!({})).await["workers"], json!([]));
    assert_eq!(shop.client.task(&task).await["archived"], false);
}

#[tokio::test]
async fn none_reaches_a_restricted_repository_without_a_grant() {
    let shop = Scenario::with("", &["--restricted"]).await;
    let task = shop.run_task("echo work > file.txt").await;
    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let member =
        shop.rivetd.client(&["--user", "dev@example.com", "--service", "--scope", &scopes_but(None)]).await;
    finds_nothing(&member, &shop.repo, &task).await;

    shop.rivetd.json(&["repo", "grant", "shop", "dev@example.com"]).await;
    assert_eq!(member.call("list_tasks", json!({})).await["tasks"][0]["worktreeId"], task.id);
    member.task(&task).await;
    shop.rivetd.json(&["repo", "revoke", "shop", "dev@example.com"]).await;
    member.refused("get_task", json!({ "worktreeId": task.id }), "not_found").await;
}
