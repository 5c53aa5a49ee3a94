//! Repositories as people really have them.

use std::{
    fs,
    os::unix::fs::symlink,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    extract::Request,
    http::{StatusCode, header},
    response::IntoResponse,
};
use domain::bus::Credentials;
use serde_json::json;
use testkit::{Checkout, Rivetd, Scenario, eventually, needs, processes::write_program, unique};

use super::{Tasks, assert_has};

fn fresh() -> (Rivetd, Checkout) {
    let rivetd = Rivetd::default();
    let checkout = Checkout::new(rivetd.root().join("shop"));
    (rivetd, checkout)
}

fn beside(checkout: &Checkout, name: &str) -> Checkout {
    Checkout { path: checkout.path.with_file_name(name) }
}

/// A bare copy of a checkout, served over git's dumb HTTP protocol.
struct Served {
    url: String,
    bare: Checkout,
    /// Wants `user:secret`.
    locked: Arc<AtomicBool>,
    mute: Arc<AtomicBool>,
}

impl Served {
    async fn copy_of(checkout: &Checkout) -> Self {
        let bare = beside(checkout, "served.git");
        checkout.git(&["clone", "-q", "--bare", ".", bare.source()]);
        bare.git(&["update-server-info"]);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/shop.git", listener.local_addr().unwrap());
        let served = Self { url, bare, locked: Arc::default(), mute: Arc::default() };
        let (root, locked, mute) = (served.bare.path.clone(), served.locked.clone(), served.mute.clone());
        let answer = move |request: Request| async move {
            let known =
                request.headers().get(header::AUTHORIZATION).is_some_and(|it| it == "Basic dXNlcjpzZWNyZXQ=");
            let file = root.join(request.uri().path().trim_start_matches("/shop.git/"));
            if mute.load(Relaxed) {
                std::future::pending().await
            } else if locked.load(Relaxed) && !known {
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")])
                    .into_response()
            } else {
                fs::read(file).map_err(|_| StatusCode::NOT_FOUND).into_response()
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        served
    }

    async fn scenario(&self, mut rivetd: Rivetd, checkout: Checkout) -> Scenario {
        let repo = super::text(&rivetd.json(&["repo", "add", &self.url]).await["repoId"]).into();
        rivetd.start().await;
        Scenario { client: rivetd.client(&[]).await, rivetd, checkout, repo }
    }
}

#[tokio::test]
async fn a_task_starts_from_trunk_as_it_is_now_whatever_the_user_has_checked_out() {
    let rivetd = Rivetd::default();
    let checkout = Checkout::empty(rivetd.root().join("my shöp"), "trunk");
    checkout.commit(&[("version", "1")]);
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let first = shop.run_task("say ok").await;

    shop.checkout.commit(&[("version", "2")]);
    shop.checkout.git(&["gc", "-q"]);
    shop.checkout.git(&["switch", "-qc", "wip"]);
    shop.checkout.commit(&[("version", "wip")]);
    shop.checkout.write("version", "unsaved");
    let second = shop.run_task("say ok").await;
    assert_eq!([shop.read(&first, "version").await, shop.read(&second, "version").await], ["1", "2"]);
    assert_eq!(shop.client.task(&second).await["baseBranch"], "trunk");
}

#[tokio::test]
async fn a_remote_is_followed_to_its_new_default_branch() {
    let (rivetd, checkout) = fresh();
    let served = Served::copy_of(&checkout).await;
    let shop = served.scenario(rivetd, checkout).await;
    assert_eq!(shop.client.task(&shop.run_task("say ok").await).await["baseBranch"], "main");
    served.bare.git(&["branch", "-m", "main", "release/next"]);
    served.bare.git(&["branch", "other", "release/next"]);
    served.bare.git(&["update-server-info"]);
    assert_eq!(shop.client.task(&shop.run_task("say ok").await).await["baseBranch"], "release/next");
    let named = shop.rivetd.json(&["task", "run", "say ok", "--base-branch", "other"]).await.into();
    shop.client.until(&named, "done").await;
    let listed = shop.client.call("list_repos", serde_json::json!({})).await;
    assert_eq!(listed["repos"][0]["defaultBranch"], "release/next");
}

#[tokio::test]
async fn an_empty_or_vanished_repository_fails_the_task_and_the_agent_runs_nowhere() {
    let rivetd = Rivetd::default();
    let checkout = Checkout::empty(rivetd.root().join("shop"), "main");
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let task = shop.create_task("say first,").await;
    assert_has(&shop.failure(&task).await, "the repository is empty");
    eventually("the session is gone", async || shop.rivetd.processes().is_empty().then_some(())).await;

    shop.checkout.commit(&[("a", "1")]);
    shop.checkout.git(&["switch", "-qc", "wip"]);
    shop.follow_up(&task, "say second").await;
    assert_eq!(shop.client.task(&task).await["baseBranch"], "main");
    assert_eq!(shop.client.text(&task, "assistant").await, "first,second");

    fs::remove_dir_all(&shop.checkout.path).unwrap();
    let late = shop.create_task("say never").await;
    assert_has(&shop.failure(&late).await, "does not appear to be a git repository");
    assert_eq!(shop.client.text(&late, "assistant").await, "");
    shop.follow_up(&task, "say 'A task that has its checkout goes on.'").await;
}

#[tokio::test]
async fn a_base_branch_may_be_missing_or_have_replaced_its_own_prefix() {
    let shop = Scenario::start().await;
    let from = async |base: &str| -> testkit::TaskRef {
        let arguments =
            json!({ "repoId": shop.repo, "prompt": "x", "clientRequestId": unique(), "baseBranch": base });
        shop.client.call("create_task", arguments).await.into()
    };
    for name in ["x", "rivetd"] {
        shop.checkout.git(&["branch", name]);
    }
    shop.client.until(&from("x").await, "done").await;
    assert_has(&shop.failure(&from("x/y").await).await, "no branch \"x/y\"");
    shop.checkout.git(&["branch", "-m", "x", "x/y"]);
    assert_eq!(shop.client.until(&from("x/y").await, "done").await["baseBranch"], "x/y");
}

#[tokio::test]
async fn a_subfolder_a_linked_worktree_and_a_bare_repository_are_found() {
    let root = tempfile::tempdir().unwrap();
    let checkout = Checkout::new(root.path().canonicalize().unwrap().join("shop"));
    let (linked, bare) = (beside(&checkout, "linked"), beside(&checkout, "copy.git"));
    checkout.commit(&[("src/a", "1")]);
    checkout.git(&["worktree", "add", "-qb", "other", linked.source()]);
    checkout.git(&["clone", "-q", "--bare", ".", bare.source()]);
    let cases = [
        (format!(" {}/src/\r\n", checkout.source()), &checkout, "shop"),
        (linked.source().into(), &checkout, "shop"),
        (format!("file://{}", bare.source()), &bare, "copy"),
    ];
    for (given, expected, name) in cases {
        let found = agent_runner::inspect(&given, None).await.unwrap();
        assert_eq!(
            (&*found.source, &*found.name, found.default_branch.as_deref()),
            (expected.source(), name, Some("main"))
        );
    }
    let failure = agent_runner::inspect(root.path().to_str().unwrap(), None).await.unwrap_err();
    assert_has(&failure.message, "is not a git repository");

    let partial = beside(&checkout, "partial");
    bare.git(&["config", "uploadpack.allowFilter", "true"]);
    checkout.git(&[
        "clone",
        "-q",
        "--filter=blob:none",
        &format!("file://{}", bare.source()),
        partial.source(),
    ]);
    assert_has(&agent_runner::inspect(partial.source(), None).await.unwrap_err().message, "partial clone");
}

#[tokio::test]
async fn a_shallow_history_works() {
    let (rivetd, full) = fresh();
    full.commit(&[("a", "1")]);
    let shallow = beside(&full, "shallow");
    full.git(&["clone", "-q", "--depth=1", &format!("file://{}", full.source()), shallow.source()]);
    let shop = Scenario::on(rivetd, shallow, &[]).await;
    let task = shop.run_task("echo 2 > a; git commit -qam Two; say \"$(git rev-list --count HEAD)\"").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "2");
    assert_eq!(shop.summary(&task).await, ["modified a"]);
    shop.checkout.commit(&[("b", "1")]);
    assert_eq!(shop.read(&shop.run_task("say ok").await, "b").await, "1");
}

#[tokio::test]
async fn submodules_are_checked_out_unless_only_a_committed_file_names_a_local_path() {
    let (rivetd, checkout) = fresh();
    for name in ["lib", "private"] {
        let inner = Checkout::new(beside(&checkout, name).path);
        checkout.git(&["-c", "protocol.file.allow=always", "submodule", "-q", "add", inner.source(), name]);
    }
    checkout.commit(&[]);
    checkout.git(&["submodule", "-q", "deinit", "-f", "private"]);
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let task = shop.run_task("say \"$(cat lib/README.md; ls private; git status --porcelain)\"").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "# Shop");
    assert_has(&shop.client.text(&task, "info").await, "The submodule private is not checked out");
    assert_eq!(shop.summary(&task).await, [""; 0]);

    shop.follow_up(
        &task,
        "cd lib; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Next",
    )
    .await;
    assert_eq!(shop.summary(&task).await, ["modified lib*"]);
    assert_eq!(shop.client.text(&task, "error").await, "");
}

#[tokio::test]
async fn without_git_lfs_its_files_are_pointers_and_the_transcript_says_so() {
    let (mut rivetd, checkout) = fresh();
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 3\n", "a".repeat(64));
    checkout.commit(&[("art/.gitattributes", "*.bin filter=lfs -text\n"), ("art/a.bin", &pointer)]);
    let settings = "[filter \"lfs\"]\nprocess = git-lfs filter-process\nrequired = true\n";
    fs::write(rivetd.root().join("home/.gitconfig"), settings).unwrap();
    let bin = rivetd.root().join("bin");
    fs::create_dir(&bin).unwrap();
    let programs = std::env::split_paths(&rivetd.env["PATH"]).flat_map(fs::read_dir).flatten().flatten();
    for program in programs.filter(|program| program.file_name() != "git-lfs") {
        _ = symlink(program.path(), bin.join(program.file_name()));
    }
    rivetd.env.insert("PATH".into(), bin.to_str().unwrap().into());
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let task = shop.run_task("echo 1 > b; say \"$(git status --porcelain 2>&1)\"").await;
    assert_has(&shop.client.text(&task, "info").await, "git-lfs is not installed");
    assert_eq!(shop.client.text(&task, "assistant").await, "?? b");
    assert_eq!(shop.read(&task, "art/a.bin").await, pointer);
    assert_eq!(shop.summary(&task).await, ["added b*"]);
}

#[tokio::test]
async fn with_git_lfs_its_files_have_their_content() {
    let Some(_) = needs("RIVETD_TEST_GIT_LFS") else { return };
    let (rivetd, checkout) = fresh();
    checkout.git(&["lfs", "install", "--local"]);
    checkout.commit(&[(".gitattributes", "*.bin filter=lfs -text\n"), ("a.bin", "large"), ("b.bin", "same")]);
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let task = shop.run_task("say \"$(cat a.bin; git status --porcelain)\"; echo larger > a.bin").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "large");
    assert_eq!(shop.summary(&task).await, ["modified a.bin*"]);
    let saved =
        shop.worktree(&task).git(&["cat-file", "-p", &format!("refs/rivetd/{}/checkpoint:a.bin", task.id)]);
    assert!(saved.ends_with("size 7"), "{saved}");
}

#[tokio::test]
async fn hooks_that_hang_and_odd_settings_are_not_the_workers_concern() {
    let (rivetd, checkout) = fresh();
    for hook in ["post-checkout", "reference-transaction", "post-index-change", "pre-commit", "fsmonitor"] {
        write_program(&checkout.path.join(".git/hooks").join(hook), "#!/bin/sh\nexec sleep 6001\n");
    }
    let hooks = checkout.path.join(".git/hooks").display().to_string();
    let settings = format!(
        "[core]\nhooksPath = {hooks}\nfsmonitor = {hooks}/fsmonitor\nautocrlf = true\n[color]\nui = always\n\
         [diff]\nnoprefix = true\nexternal = false\n[commit]\ngpgSign = true\n[init]\ndefaultRefFormat = reftable\n"
    );
    fs::write(rivetd.root().join("home/.gitconfig"), settings).unwrap();
    let shop = Scenario::on(rivetd, checkout, &[]).await;
    let task = shop.run_task("echo more >> README.md").await;
    assert_has(&shop.changes(&task, json!({ "includeDiff": true })).await.to_string(), "+++ b/README.md");
    assert_eq!(shop.read(&task, "README.md").await, "# Shop\nmore\n");
    assert_eq!(shop.client.text(&task, "error").await, "");
}

#[tokio::test]
async fn a_remote_that_wants_a_password_fails_at_once_and_one_that_hangs_can_be_cancelled() {
    let (rivetd, checkout) = fresh();
    let served = Served::copy_of(&checkout).await;
    let shop = served.scenario(rivetd, checkout).await;
    served.locked.store(true, Relaxed);
    assert_has(&shop.failure(&shop.create_task("say never").await).await, "It wants a password");
    let credentials = Credentials { username: "user".into(), password: "secret".into() };
    let found = agent_runner::inspect(&served.url, Some(&credentials)).await.unwrap();
    assert_eq!((&*found.name, found.default_branch.as_deref(), found.local), ("shop", Some("main"), false));

    served.mute.store(true, Relaxed);
    let task = shop.create_task("say never").await;
    eventually("git is waiting", async || shop.runs("remote-http").then_some(())).await;
    shop.cancel(&task).await;
    eventually("git is gone", async || shop.rivetd.processes().is_empty().then_some(())).await;
}
