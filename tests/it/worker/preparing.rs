//! `.worktreeinclude` and `--setup`.

use serde_json::json;
use testkit::{Scenario, eventually};

use super::{Tasks, assert_has, until_exists};

#[tokio::test]
async fn included_files_reach_setup_and_the_agent_but_no_caller_or_checkpoint() {
    let shop = Scenario::with("", &["--setup", "cat .env conf/*.key | wc -c > size; echo ready"]).await;
    let include = "\u{feff}.env\r\n# keys\r\n*.key\r\nnotes.txt\r\n";
    shop.checkout.commit(&[(".gitignore", ".env\n*.log\n"), (".worktreeinclude", include)]);
    shop.checkout.write(".git/info/exclude", "*.key\n");
    for path in [".env", "conf/é [1].key", "debug.log", "notes.txt"] {
        shop.checkout.write(path, "hunter2");
    }
    let task = shop.run_task("say \"$(cat size; ls)\"; git add -A; git commit -qm All").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "14\nREADME.md\nconf\nsize");
    assert_has(&shop.client.text(&task, "info").await, "ready\n");
    let worktree = shop.worktree(&task);
    assert!(!worktree.git(&["ls-files"]).contains("conf"), "the agent's own git ignores them too");

    shop.follow_up(&task, "rm .gitignore; ln -s .env link; ln -s conf folder").await;
    let checkpoint = worktree.git(&["ls-tree", "-r", &format!("refs/rivetd/{}/checkpoint", task.id)]);
    assert!(!checkpoint.contains(".env") && !checkpoint.contains(".key"), "{checkpoint}");
    for path in [".env", "./.env", "link", "conf/é [1].key", "folder/é [1].key"] {
        let arguments = json!({ "worktreeId": task.id, "path": path });
        assert_has(&shop.client.refused("read_file", arguments, "invalid_argument").await, "private");
    }
    shop.follow_up(&task, "git add -f .env; git commit -qm Oops").await;
    assert!(!shop.changes(&task, json!({ "includeDiff": true })).await.to_string().contains("hunter2"));
    assert_eq!(
        shop.summary(&task).await,
        ["deleted .gitignore*", "added folder*", "added link*", "added size"]
    );
}

#[tokio::test]
async fn a_failed_setup_keeps_the_agent_out_until_it_has_succeeded_once() {
    let setup = "echo x >> tries; seq 200000; echo \"no luck $RIVETD_DATA.\" >&2; test -e fixed";
    let shop = Scenario::with("", &["--setup", setup]).await;
    let task = shop.create_task("say first,").await;
    assert_has(&shop.failure(&task).await, "the setup command failed (exit status: 1)");
    let said = shop.client.text(&task, "info").await;
    assert!(said.ends_with("200000\nno luck .") && said.len() < 400_000, "{}", said.len());
    assert_eq!(shop.client.text(&task, "assistant").await, "");

    shop.worktree(&task).write("fixed", "");
    shop.follow_up(&task, "say second,").await;
    shop.follow_up(&task, "say third").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "first,second,third");
    assert_eq!(shop.read(&task, "tries").await, "x\nx\n");
}

#[tokio::test]
async fn a_setup_that_is_cancelled_or_cut_off_leaves_no_process_and_runs_again() {
    let setup = "test -e fixed && exit; setsid sleep 6001 & touch begun; echo installing; sleep 6002";
    for config in ["", "worker.confine = false"] {
        let mut shop = Scenario::with(config, &["--setup", setup]).await;
        let task = shop.create_task("say dropped").await;
        let shown = async || shop.client.text(&task, "info").await.contains("\ninstalling").then_some(());
        eventually("the output is shown while it runs", shown).await;
        assert_eq!(shop.client.task(&task).await["status"], "preparing");
        shop.cancel(&task).await;
        assert!(!shop.runs("sleep 600"), "{:?}", shop.rivetd.processes());

        let worktree = shop.worktree(&task);
        std::fs::remove_file(worktree.path.join("begun")).unwrap();
        shop.client.send(&task, "say ran").await;
        until_exists(&worktree.path.join("begun")).await;
        shop.rivetd.kill();
        worktree.write("fixed", "");
        shop.rivetd.start().await;
        shop.client.until(&task, "done").await;
        assert_eq!(shop.client.text(&task, "assistant").await, "ran");
        assert!(!shop.runs("sleep 600"), "{:?}", shop.rivetd.processes());
    }
}

#[tokio::test]
async fn a_confined_command_has_tools_that_are_links_and_git_beside_lfs() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP").and(testkit::needs("RIVETD_TEST_GIT_LFS")) else {
        return;
    };
    let mut rivetd = testkit::Rivetd::default();
    let (home, checkout) = (rivetd.root().join("home"), testkit::Checkout::new(rivetd.root().join("shop")));
    for (link, target) in [
        (".local/bin/poetry", "../share/pipx/venvs/poetry"),
        (".npm-global/bin/tsc", "../lib/node_modules/tsc"),
    ] {
        let bin = home.join(link).parent().unwrap().to_owned();
        std::fs::create_dir_all(&bin).unwrap();
        testkit::processes::write_program(&bin.join(target), "#!/bin/sh\necho \"ran ${0##*/}\"");
        std::os::unix::fs::symlink(target, home.join(link)).unwrap();
        rivetd.env.insert("PATH".into(), format!("{}:{}", bin.display(), rivetd.env["PATH"]));
    }
    checkout.git(&["lfs", "install", "--local"]);
    checkout.commit(&[(".gitattributes", "*.bin filter=lfs -text\n"), ("a.bin", "large")]);
    let setup = "poetry && tsc && echo later > a.bin && git status --porcelain";
    let shop = testkit::Scenario::on(rivetd, checkout, &["--setup", setup]).await;
    let printed = shop.client.text(&shop.run_task("true").await, "info").await;
    assert!(printed.contains("ran poetry\nran tsc\n M a.bin"), "{printed}");
}
