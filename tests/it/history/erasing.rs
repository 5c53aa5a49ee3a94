use domain::{
    Code, Sha,
    candidate::{self, Candidate},
    draft::{Draft, Edit},
    task::Task,
};
use serde_json::{Value, json};
use testkit::{
    Rivetd, TaskRef,
    agents::AgentKind,
    eventually,
    model::{Model, Step, script},
    unique,
};

use super::{
    checkout_of, each, file, holding, read, shop, sql, sqlite_shop, turn,
    world::{self, World},
};

const SECRET: &str = "zebracorn";

fn assert_gone(rivetd: &Rivetd) {
    assert_eq!(holding(&rivetd.data(), SECRET), [] as [std::path::PathBuf; 0]);
    if rivetd.database.is_some() {
        let tables =
            sql(rivetd, "SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = 'public'");
        let count = |table| format!("(SELECT count(*) FROM \"{table}\" t WHERE t::text LIKE '%{SECRET}%')");
        assert_eq!(
            sql(rivetd, &format!("SELECT {}", tables.split(' ').map(count).collect::<Vec<_>>().join(" + "))),
            "0"
        );
    }
}

async fn acknowledged(rivetd: &Rivetd, task: &TaskRef) -> Vec<Value> {
    let history = rivetd.json(&["history", &task.id, "--type", "ErasureAcknowledged"]).await;
    each(&history["events"], "data").iter().map(|data| data["holder"].clone()).collect()
}

async fn until_acknowledged(rivetd: &Rivetd, task: &TaskRef) {
    eventually("both holders acknowledge", async || {
        (acknowledged(rivetd, task).await.len() == 2).then_some(())
    })
    .await;
}

#[tokio::test]
async fn erased_text_is_in_no_file_and_the_chain_still_verifies() {
    let shop = shop("", &["--no-checks"]).await;
    let bystander = shop.run_task("Keep the wombat").await;
    let prompt = format!(
        "Use {SECRET}\n#!\necho work > a.txt; tool Bash 'echo {SECRET}'; say {SECRET}; fail {SECRET}"
    );
    let run = ["task", "run", &prompt, "--model", SECRET];
    let task: TaskRef = shop.rivetd.json(&run).await.into();
    shop.client.until(&task, "failed").await;
    turn(&shop, &task, &format!("info {SECRET}")).await;
    super::publish(&shop, &task, SECRET).await;
    let search = async |word| shop.rivetd.json(&["search", word]).await["hits"].as_array().unwrap().len();
    assert!(search(SECRET).await > 3 && holding(&shop.rivetd.data().join("workers"), SECRET).len() > 1);
    let kept = file(&shop.rivetd, "kept.json", shop.rivetd.json(&["audit", "checkpoint"]).await.to_string());
    let before = shop.rivetd.json(&["stats"]).await;

    let erased = shop.rivetd.json(&["audit", "erase", &task.id]).await;
    assert_eq!(erased["complete"], true, "{erased}");
    assert_gone(&shop.rivetd);
    assert_eq!(acknowledged(&shop.rivetd, &task).await, ["store", "worker"]);
    assert_eq!((search(SECRET).await, search("wombat").await), (0, 1));
    assert_eq!(shop.rivetd.json(&["audit", "verify", "--checkpoint", &kept]).await["ok"], true);
    let export = shop.rivetd.run(&["audit", "export"]).await.stdout;
    assert!(!export.contains(SECRET));
    assert_eq!(
        shop.rivetd.json(&["audit", "verify", &file(&shop.rivetd, "log.jsonl", export)]).await["ok"],
        true
    );
    assert_eq!(shop.rivetd.json(&["stats"]).await, before);

    let view = shop.client.task(&task).await;
    assert_eq!(
        [&view["title"], &view["erased"], &view["archived"]],
        [&json!("(erased)"), &json!(true), &json!(true)]
    );
    assert_eq!(shop.client.text(&task, "user").await, "");
    shop.client.refused("restore_task", json!({ "worktreeId": task.id }), "worktree_archived").await;
    let checkout = testkit::Checkout { path: checkout_of(&shop.rivetd, &task) };
    assert_eq!(checkout.git(&["branch", "--show-current"]), view["branch"]);
    let fork: TaskRef = shop.client.call("fork_task", json!({ "worktreeId": task.id })).await.into();
    assert_eq!(read(&shop, &fork, "a.txt").await, "work\n");
    assert_eq!(shop.rivetd.json(&["audit", "erase", &task.id]).await["complete"], true, "it can be repeated");
    turn(&shop, &bystander, "true").await;
}

#[tokio::test]
async fn it_names_the_copies_that_it_leaves() {
    let shop = sqlite_shop().await;
    let backup = async |name| shop.rivetd.json(&["backup", name]).await["file"].take();
    backup("too-early.db").await;
    let task = shop.run_task(&format!("say {SECRET}")).await;
    let child: TaskRef = shop.rivetd.json(&["task", "fork", &task.id, "true"]).await.into();
    shop.client.until(&child, "done").await;
    let grandchild: TaskRef = shop.rivetd.json(&["task", "fork", &child.id]).await.into();
    let saved = backup("saved.db").await;

    let erased = shop.rivetd.json(&["audit", "erase", &task.id]).await;
    let copies = &erased["tasks"][0]["copies"];
    assert_eq!(each(copies, "kind"), ["fork", "fork", "backup", "checkout", "elsewhere"]);
    assert_eq!(each(copies, "location")[..3], [&json!(child.id), &json!(grandchild.id), &saved]);
    assert!(shop.client.text(&grandchild, "assistant").await.contains(SECRET));
    shop.rivetd.json(&["audit", "erase", &child.id, &grandchild.id]).await;
    assert_gone(&shop.rivetd);
}

#[tokio::test]
async fn a_task_at_work_or_a_wrong_id_stops_the_whole_erasure() {
    let shop = shop("", &[]).await;
    let (done, busy) = (shop.run_task("say mine").await, shop.create_task("await_file never").await);
    assert!(shop.rivetd.fails(&["audit", "erase", &done.id, &busy.id]).await.contains("still at work"));
    assert!(shop.rivetd.fails(&["audit", "erase", &done.id, "wt_zzz"]).await.contains("not found"));
    assert_eq!(shop.client.text(&done, "assistant").await, "mine");
}

#[tokio::test]
async fn it_waits_for_an_intent_and_a_call_that_it_overtakes_leaves_no_text() {
    let folder = tempfile::tempdir().unwrap();
    let app = world::open(store::Location::Sqlite(folder.path().join("rivetd.db"))).await;
    let mut world = World::new(&app, 1).await;
    let id = world.step().await;
    let owner = &world.owner;
    owner.decide(id, |task: &Task| Ok(task.abandon()?)).await.unwrap();
    let erase =
        async || commands::history::erase(owner, &[id]).await.map(drop).map_err(|failure| failure.code);

    let (head, provider): (Sha, _) = ("a".repeat(40).parse().unwrap(), "shell".parse().unwrap());
    let order = candidate::Order {
        preparation: commands::mint(),
        head,
        tree: None,
        provider,
        infer_commit_convention: false,
    };
    let asked = owner.transact(|tx| async move {
        Ok(tx.create::<Candidate>(id).emit(Candidate::request(None, order, &Default::default())))
    });
    asked.await.unwrap();
    assert_eq!(erase().await, Err(Code::OperationRunning));
    owner.decide(id, |now: &Candidate| Ok(now.answer(1, Ok(Default::default())))).await.unwrap();
    assert_eq!(erase().await, Ok(()));

    // What is left of a save that had found the task open.
    let late = owner.transact(|tx| async move {
        let edit = Edit { title: Some(SECRET.into()), ..Edit::default() };
        Ok(tx.load::<Draft>(id).await?.emit([Draft::default().save(0, &edit)?]))
    });
    assert_eq!(late.await.map_err(|failure| failure.code), Err(Code::WorktreeArchived));
    assert!(!json!(world.export().await).to_string().contains(SECRET));
}

#[tokio::test]
async fn a_worker_that_is_away_erases_when_it_returns() {
    let mut shop = shop("", &[]).await;
    let task = shop.run_task(&format!("say {SECRET}")).await;
    shop.rivetd.stop();
    let identity = checkout_of(&shop.rivetd, &task).ancestors().nth(3).unwrap().join("id");
    let away = shop.rivetd.root().join("id");
    std::fs::rename(&identity, &away).unwrap();

    let erased = shop.rivetd.json(&["audit", "erase", &task.id]).await;
    assert_eq!(erased["complete"], false);
    assert!(erased["tasks"][0]["holders"][1]["waiting"].as_str().unwrap().contains("cannot be reached"));
    assert_eq!(acknowledged(&shop.rivetd, &task).await, ["store"]);
    assert!(!holding(&shop.rivetd.data().join("workers"), SECRET).is_empty());

    std::fs::rename(&away, &identity).unwrap();
    shop.rivetd.start().await;
    until_acknowledged(&shop.rivetd, &task).await;
    assert_gone(&shop.rivetd);
}

#[tokio::test]
async fn retention_erases_archived_tasks_and_no_others() {
    let mut shop = shop("", &[]).await;
    let (old, restored) = (shop.run_task(&format!("say {SECRET}")).await, shop.run_task("say mine").await);
    for (tool, task) in [("archive_task", &restored), ("archive_task", &old), ("restore_task", &restored)] {
        shop.client.call(tool, json!({ "worktreeId": task.id })).await;
    }
    shop.rivetd.stop();
    assert_eq!(shop.rivetd.json(&["task", "show", &old.id]).await.get("erased"), None);

    let zero = shop.rivetd.configure("retention.erase_archived_after = '0 days'").fails(&["stats"]).await;
    assert!(zero.contains("expected a period"), "{zero}");
    shop.rivetd.configure("retention.erase_archived_after = '1s'").start().await;
    until_acknowledged(&shop.rivetd, &old).await;
    assert_gone(&shop.rivetd);
    assert_eq!(shop.client.text(&restored, "assistant").await, "mine");
}

#[tokio::test]
async fn the_agents_own_transcripts_go_too() {
    use AgentKind::*;

    let model = Model::start();
    for kind in [Builtin, Claude, Codex, Opencode, Gemini] {
        let Some(agent) = kind.set_up(&model) else { continue };
        let shop = shop(&format!("permissions.allow_all = true\n{}", agent.config()), &[]).await;
        // Agents save output that is too long for the model in a file of its own.
        let flood = Step::run(format!("yes {SECRET} | head -n 30000"));
        let prompt = format!("Mind the {SECRET}. {}", script([flood, Step::say("Noted.")]));
        let arguments = json!({ "repoId": shop.repo, "prompt": prompt, "provider": agent.name, "clientRequestId": unique() });
        let task: TaskRef = shop.client.call("create_task", arguments).await.into();
        shop.client.until(&task, "done").await;
        let output = shop.client.text(&task, "tool").await;
        assert!(output.matches(SECRET).count() > 10, "{kind:?}: {output}");

        assert_eq!(shop.rivetd.json(&["audit", "erase", &task.id]).await["complete"], true);
        assert_gone(&shop.rivetd);
        assert_eq!(holding(agent.home(), SECRET), [] as [std::path::PathBuf; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_remote_worker_frees_a_checkout_and_erases_once_it_is_back() {
    let Some(mut cluster) = testkit::cluster::Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    cluster.add_worker("", &[]).await;
    let task = cluster.create_task(&client, json!({}), &format!("say {SECRET}; touch a.txt")).await;
    client.until(&task, "done").await;
    let (operator, worker) = (&cluster.operator, &mut cluster.workers[0].rivetd);
    operator.json(&["task", "archive", &task.id]).await;
    eventually("the checkout is freed", async || operator.json(&["gc"]).await["freed"].get(0).cloned()).await;
    assert!(!checkout_of(worker, &task).exists());

    worker.stop();
    assert_eq!(operator.json(&["audit", "erase", &task.id]).await["complete"], false);
    assert!(!holding(&worker.data(), SECRET).is_empty());
    worker.start_worker().await;
    until_acknowledged(operator, &task).await;
    assert_gone(worker);
    assert_gone(operator);
}
