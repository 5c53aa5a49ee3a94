use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::json;
use testkit::{
    Rivetd, Scenario,
    agents::{AgentKind, MODEL_KEY},
    cluster::Cluster,
    console::Visitor,
    linear::{self, Linear},
    model::{Model, Step, script},
    nats, processes,
};

use super::{assert_has, new_task, shop_on, whoami, wrapper};

/// What others have any right to. Git gives a clone's and a checkout's files their modes, so those are kept private
/// by the folder around them.
fn open_to_others(path: &Path) -> Vec<PathBuf> {
    let Some(found) = path.symlink_metadata().ok().filter(|found| !found.is_symlink()) else { return vec![] };
    let mut open = Vec::from_iter((found.permissions().mode() & 0o077 != 0).then(|| path.into()));
    let name = path.file_name().unwrap().to_string_lossy();
    if !name.starts_with("repo_") && !name.starts_with("wt_") {
        open.extend(
            fs::read_dir(path).into_iter().flatten().flatten().flat_map(|it| open_to_others(&it.path())),
        );
    }
    open
}

#[tokio::test]
async fn data_is_its_owners_alone_whatever_the_umask_and_the_modes_before() {
    let careless = wrapper(r#"umask 000; exec "$RIVETD" "$@""#);
    let rivetd = Rivetd::at(careless.to_path_buf());
    let data = rivetd.data();
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    open_up(&data);
    let mut shop = shop_on(rivetd).await;
    let task = shop.run_task("echo work > new.txt").await;
    assert_eq!(open_to_others(&data), [""; 0].map(PathBuf::from));
    let worker = fs::read_dir(data.join("workers")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(open_to_others(&worker.join("tasks").join(task.id).join("chats")), [""; 0].map(PathBuf::from));

    // As a careless copy leaves it.
    shop.rivetd.kill();
    fs::read_dir(&data).unwrap().for_each(|entry| open_up(&entry.unwrap().path()));
    open_up(&data);
    shop.rivetd.start().await;
    assert_eq!(open_to_others(&data), [""; 0].map(PathBuf::from));
}

#[tokio::test]
async fn a_directory_that_everyone_shares_stays_shared_and_only_our_files_are_private() {
    let rivetd = Rivetd::default();
    fs::set_permissions(rivetd.data(), Permissions::from_mode(0o1777)).unwrap();
    rivetd.json(&["member", "list"]).await;
    assert_eq!(open_to_others(&rivetd.data()), [rivetd.data()]);
}

/// All that a server shows to someone who holds none of its credentials.
async fn on_show(rivetd: &Rivetd) -> Vec<(&'static str, String)> {
    let arguments = processes::within(rivetd.root()).into_iter().map(|(_, line)| line + "\n").collect();
    let mut shown = vec![("log", rivetd.log()), ("process arguments", arguments)];
    if !rivetd.url.is_empty() {
        let metrics = testkit::Client::new("", "").http.get(format!("{}/metrics", rivetd.url)).send();
        shown.push(("metrics", metrics.await.unwrap().text().await.unwrap()));
        shown.push(("events", json!(rivetd.events().await).to_string()));
    }
    shown
}

#[track_caller]
fn assert_hidden(secrets: &[&str], shown: &[(&str, String)]) {
    for (place, text) in shown {
        for secret in secrets {
            assert!(secret.len() >= 6, "{secret:?} is too short to look for");
            assert_eq!(text.lines().find(|line| line.contains(secret)), None, "{secret} is in the {place}");
        }
    }
}

#[tokio::test]
async fn no_credential_shows_even_at_the_most_talkative_log_level() {
    const FORGE_TOKEN: &str = "forge-token-5521";
    const PASSWORD: &str = "a-password-7731";
    let (linear, model, mut rivetd) = (Linear::start().await, Model::start(), Rivetd::default());
    let agent = AgentKind::Builtin.set_up(&model).unwrap();
    // The stand-in for the model plays a forge that knows no repository.
    let forge = format!("[[forges]]\nkind = 'gitea'\nurl = '{}'\ntoken = '{FORGE_TOKEN}'", model.url());
    rivetd.configure(&linear.config()).configure(&agent.config()).configure(&forge);
    rivetd.configure("permissions.allow_all = true");
    rivetd.env.insert("RIVETD_LOG".into(), "trace,rmcp=trace,hyper_util=trace".into());
    let shop: Scenario = shop_on(rivetd).await;

    let mut create = new_task(&shop, &script([Step::run("env"), Step::say("finished")]));
    create["provider"] = json!("builtin");
    shop.client.until(&shop.client.call("create_task", create).await.into(), "done").await;
    assert!(model.saw("PATH="), "the agent did not list its environment");
    shop.client.call("linear_list_teams", json!({})).await;
    let mut visitor = Visitor::signed_in(&shop.rivetd, &[]).await;
    let session = visitor.cookie.split_once('=').unwrap().1.to_owned();
    let mistyped = testkit::Client::new(&shop.rivetd.url, &format!("{}x", shop.client.token));

    let wrong_password =
        visitor.sign_in("/sign-in", &[("email", "owner@localhost"), ("password", PASSWORD)]).await;
    let mut shown = vec![
        ("sign-in page", wrong_password.html),
        ("connections page", visitor.get("/settings/connections").await.html),
        ("refusal", whoami(&mistyped).await.1),
        ("error", shop.rivetd.fails(&["repo", "add", &format!("{}/team/missing.git", model.url())]).await),
    ];
    shown.extend(on_show(&shop.rivetd).await);
    let linear_keys = [linear::API_KEY, linear::WEBHOOK_SECRET];
    assert_hidden(&[&shop.client.token, &session, PASSWORD, FORGE_TOKEN, MODEL_KEY], &shown);
    assert_hidden(&linear_keys, &shown);
}

#[tokio::test]
async fn nor_does_an_outside_agents_key() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    for kind in [AgentKind::Claude, AgentKind::Codex, AgentKind::Opencode, AgentKind::Gemini] {
        let (model, mut rivetd) = (Model::start(), Rivetd::default());
        let Some(agent) = kind.set_up(&model) else { continue };
        rivetd.configure(&agent.config()).env.insert("RIVETD_LOG".into(), "trace".into());
        let shop = shop_on(rivetd).await;
        let mut create = new_task(&shop, &script([Step::run("env"), Step::Hang]));
        create["provider"] = json!(agent.name);
        let task = shop.client.call("create_task", create).await.into();
        // While it is at work, so that its own processes are among those shown.
        shop.client.until_said(&task, "Thinking").await;
        let mut shown = on_show(&shop.rivetd).await;
        assert_has(&shown[1].1, &agent.command[0]);
        assert!(model.saw("PATH="), "{kind:?} did not list its environment");
        let bodies = model.requests().into_iter().map(|request| request.body.to_string());
        shown.push(("model's context", bodies.collect()));
        assert_hidden(&[MODEL_KEY, &shop.client.token], &shown);
    }
}

#[tokio::test]
async fn nor_does_a_workers_token_or_the_password_for_nats() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let registered = cluster.register(&[]).await;
    let (mut gateway, mut worker) = (cluster.gateway(""), cluster.worker("", &registered));
    for node in [&mut gateway, &mut worker] {
        node.rivetd.env.insert("RIVETD_LOG".into(), "trace,async_nats=trace,sqlx=trace".into());
    }
    gateway.rivetd.start_with(&["--no-worker"]).await;
    worker.rivetd.start_worker().await;
    let client = testkit::Client::new(&gateway.rivetd.url, &cluster.token);
    client.until(&cluster.create_task(&client, json!({}), "say $(env)").await, "done").await;

    // The rest of it is ids.
    let secret = registered["token"].as_str().unwrap().split('.').next().unwrap();
    for node in [&gateway, &worker] {
        assert_hidden(&[secret, &cluster.token, nats::LOGIN.1], &on_show(&node.rivetd).await);
    }
}

#[tokio::test]
async fn nor_does_one_that_is_wrong_or_in_the_wrong_place() {
    const SECRET: &str = "hunter2-8842";
    let mut rivetd = Rivetd::default();
    rivetd.audited = false;
    let mut shown = vec![];
    // It takes connections and drops them.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let variables = [
        ("RIVETD_DATABASE_URL", format!("postgres://rivetd:{SECRET}@{address}/db?sslpassword={SECRET}")),
        ("RIVETD_DATABASE_URL", format!("postgres://rivetd:{SECRET}/x@{address}/db")),
        ("RIVETD_DATABASE_URL", format!("mysql://rivetd:{SECRET}@{address}/db")),
        ("RIVETD_KURRENTDB_URL", format!("wrong://admin:{SECRET}@{address}")),
        ("RIVETD_NATS_URL", format!("wrong://rivetd:{SECRET}@{address}")),
    ];
    for (name, value) in variables {
        let mut serve = rivetd.command(&["serve", "--no-worker", "--listen", "127.0.0.1:0"]);
        serve.env(name, value).env("RIVETD_LOG", "trace");
        let ran = testkit::Ran::of(serve).await;
        assert_eq!(ran.status, 1, "{ran:?}");
        shown.push((name, ran.stderr));
    }
    for config in ["[providers.claude]\nenv = 'KEY={}'", "linear = '{}'", "[[forges]]\ntoken = {}"] {
        fs::write(rivetd.data().join("rivetd.toml"), config.replace("{}", SECRET)).unwrap();
        let complaint = rivetd.fails(&["org", "list"]).await;
        assert_has(&complaint, "line ");
        shown.push((config, complaint));
    }
    assert_hidden(&[SECRET], &shown);
}
