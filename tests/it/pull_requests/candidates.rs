//! An agent words the pull request.

use serde_json::json;
use testkit::{
    agents::AgentKind,
    model::{Model, Step},
};

use super::desk::{Desk, assert_has, text};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_candidate_follows_the_template_and_touches_neither_checkout_nor_draft() {
    let wording =
        json!({ "title": "feat: greet", "body": "## Why\nTo greet.", "commitMessage": "feat: greet" });
    // The template is part of the prompt, so it can carry the model's script.
    let template =
        format!("## Why\n{}", testkit::model::script([Step::say(format!("Here:\n```json\n{wording}\n```"))]));
    let (model, mut desk) = (Model::start(), Desk::local(&[]).await);
    let agent = AgentKind::Builtin.set_up(&model).unwrap();
    desk.restart_with(&agent.config()).await;
    desk.shop.checkout.commit(&[(".github/PULL_REQUEST_TEMPLATE.md", &template), ("other.md", "## Other")]);
    desk.shop.checkout.git(&["commit", "-q", "--allow-empty", "-m", "fix(shop): the house style"]);
    let mut work = desk.drafted("echo hello > greeting.txt; echo left out > private.txt").await;
    let (files, first) = (work.listing(), work.prepare(json!({ "paths": ["greeting.txt"] })).await);
    let generate = |mut more: serde_json::Value| {
        (more["generate"], more["paths"]) = (json!(true), json!(["greeting.txt"]));
        more
    };

    let asked =
        json!({ "providerId": agent.name, "model": "anthropic:chosen", "inferCommitConvention": true });
    for _ in 0..2 {
        let prepared = work.prepare(generate(asked.clone())).await;
        assert_eq!(
            [&prepared["candidate"], &prepared["preparationId"]],
            [&wording, &first["preparationId"]],
            "{prepared}"
        );
    }
    let [request] = &model.requests()[..] else { panic!("the same input is worded once") };
    assert_eq!(request.body["model"], "chosen");
    assert!(model.saw("+hello") && model.saw("the house style") && !model.saw("left out"));
    assert_eq!(
        (work.workspace().await["draft"]["title"].take(), work.listing()),
        (json!("Add things"), files)
    );

    for (arguments, code, words) in [
        (
            json!({ "providerId": agent.name, "templatePath": "other.md" }),
            "provider_unavailable",
            "its answer was",
        ),
        (json!({ "providerId": agent.name, "templatePath": "../base.json" }), "invalid_argument", ".."),
        (json!({ "providerId": "codex" }), "provider_unavailable", "not ready"),
    ] {
        let prepared = work.prepare(generate(arguments)).await;
        assert_eq!(
            [&prepared["preparationId"], &prepared["candidateError"]["code"]],
            [&first["preparationId"], &json!(code)]
        );
        assert_has(text(&prepared["candidateError"]["message"]), words);
    }
    let last = model.requests().pop().unwrap().body.to_string();
    assert!(last.contains("## Other") && !last.contains("the house style"));
    work.act("commit").await;
}
