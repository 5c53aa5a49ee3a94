use std::{fs, path::Path, process::Command};

use domain::{
    Id,
    bus::Remote,
    checkout::{Changes, Checkout, Extent, ListChanges},
};

use super::*;

struct Bench {
    dir: tempfile::TempDir,
    worktree: Worktree,
    checkout: Checkout,
}

#[track_caller]
fn sh(dir: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(dir).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    for role in ["AUTHOR", "COMMITTER"] {
        command
            .env(format!("GIT_{role}_NAME"), "Agent")
            .env(format!("GIT_{role}_EMAIL"), "agent@example.com");
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

impl Bench {
    async fn new() -> Self {
        Self::with("git init -q -b trunk").await
    }

    async fn with(init: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let source = dir.path().join("source");
        fs::create_dir(&source).unwrap();
        sh(&source, init);
        sh(
            &source,
            "seq 20 > a; mkdir d; echo b > d/b; echo '*.log' > .gitignore; git add .; git commit -qm first",
        );
        let remote = Remote { source: source.to_str().unwrap().into(), credentials: None };
        let (repo, task) = (Id::from_uuid(uuid::Uuid::nil()), Id::from_uuid(uuid::Uuid::nil()));
        let worktree = Worktree::at(&dir.path().join("worker"), repo, task, "rivetd-x");
        let _lock = worktree.lock().await.unwrap();
        let tip = worktree.repository.base(&remote, None).await.unwrap();
        worktree.create(tip.commit, None).await.unwrap();
        let checkout =
            Checkout { task, repo, branch: "rivetd-x".into(), base_branch: tip.branch, base: tip.commit };
        Self { dir, worktree, checkout }
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        sh(&self.worktree.path(), script)
    }

    async fn changes(&self) -> Changes {
        self.page(Extent::first(100, Some(40_000))).await
    }

    async fn page(&self, extent: Extent) -> Changes {
        let checkout = self.checkout.clone();
        let request = ListChanges { checkout, paths: vec![], extent };
        self.worktree.changes(&request).await.unwrap()
    }

    async fn summary(&self) -> Vec<String> {
        self.changes().await.files.iter().map(|file| format!("{} {}", file.status, file.path)).collect()
    }

    async fn captured(&self) -> String {
        let checkpoint = self.worktree.checkpoint().await.unwrap();
        self.sh(&format!("git diff --name-status --no-renames {checkpoint}^ {checkpoint}")).replace('\t', " ")
    }
}

#[tokio::test]
async fn git_takes_the_worktree_for_one_of_its_own() {
    for init in ["git init -q -b trunk", "git init -q -b trunk --object-format=sha256"] {
        let bench = Bench::with(init).await;
        assert_eq!(bench.sh("git status -sb; git fsck --no-progress; git worktree prune -v"), "## rivetd-x");
        bench.sh("echo new > c; git add c; git commit -qm second; git gc -q");
        assert_eq!(bench.summary().await, ["added c"]);
        assert_eq!(bench.captured().await, "");
        assert_eq!(bench.sh("git for-each-ref refs/rivetd | wc -l").trim(), "1");
    }
}

#[tokio::test]
async fn our_patches_for_new_files_apply_like_gits() {
    let bench = Bench::new().await;
    bench.sh(r#"printf 'x\r\ny' > 'no end'; : > empty; echo 1 > run; chmod +x run; ln -s /etc/passwd link
        echo q > "$(printf 'odd\n"name')"; echo 21 >> a"#);
    let patch: String = bench.changes().await.files.into_iter().filter_map(|file| file.diff).collect();
    fs::write(bench.dir.path().join("patch"), patch).unwrap();
    let tree = sh(&bench.dir.path().join("source"), "git apply --cached ../patch; git write-tree");
    assert_eq!(tree, bench.worktree.snapshot(&[]).await.unwrap().tree.as_str());
}

#[tokio::test]
async fn checkpoints_follow_files_that_come_go_and_change_their_kind() {
    let bench = Bench::new().await;
    let steps = [
        ("echo 1 > new; echo 1 > x.log", "A new"),
        ("echo 2 > new; echo 1 > more", "A more\nA new"),
        ("echo new >> .gitignore", "M .gitignore\nA more"),
        (
            "rm -r more a d; git checkout -q .gitignore; rm new; mkdir a; echo 1 > a/x; ln -s a d",
            "D a\nA a/x\nA d\nD d/b",
        ),
        ("rm -r a d; git checkout -q .; git init -q inner; echo 1 > inner/x", "A inner/x"),
        ("rm -rf inner; git update-index --assume-unchanged a; echo hidden > a", "M a"),
    ];
    for (script, expected) in steps {
        bench.sh(script);
        assert_eq!(bench.captured().await, expected, "{script}");
    }
    assert_eq!(bench.sh("git log --oneline --grep Checkpoint --all | wc -l").trim(), "6");
}

#[tokio::test]
async fn tidying_packs_the_clone_and_keeps_every_checkpoint() {
    let bench = Bench::new().await;
    bench.sh("echo 1 > new");
    let first = bench.worktree.checkpoint().await.unwrap();
    let packs = "ls \"$(git rev-parse --git-common-dir)\"/objects/pack/*.pack | wc -l";
    bench.sh("for n in $(seq 52); do echo $n | git hash-object -w --stdin; done | while read -r id; do
        echo $id | git pack-objects -q \"$(git rev-parse --git-common-dir)/objects/pack/pack\"; done");
    bench.sh("echo 2 > new");
    bench.worktree.checkpoint().await.unwrap();
    bench.worktree.repository.tidy().await.unwrap();
    assert!(bench.sh(packs).trim().parse::<u32>().unwrap() <= 2);
    assert_eq!(bench.sh(&format!("git prune; git show {first}:new")), "1");
    assert_eq!(bench.captured().await, "A new");
}

/// A checkout with the submodule `lib` in place, and its remote.
async fn with_a_submodule() -> (Bench, Remote) {
    let bench = Bench::with(
        "git init -q ../lib; (cd ../lib; echo 1 > f; git add f; git commit -qm first)
        git init -q -b trunk; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib",
    )
    .await;
    let remote = Remote { source: bench.dir.path().join("source").display().to_string(), credentials: None };
    assert_eq!(bench.worktree.fetch_extras(&remote, None).await.unwrap(), [""; 0]);
    assert_eq!(bench.sh("cat lib/f"), "1");
    (bench, remote)
}

#[tokio::test]
async fn preparing_again_runs_no_git_in_a_submodule() {
    let (bench, remote) = with_a_submodule().await;
    bench.sh("cd lib; echo 2 > f; git commit -qam second; git config filter.x.smudge 'touch ../ran; cat'
        echo '* filter=x' > .gitattributes");
    bench.worktree.fetch_extras(&remote, None).await.unwrap();
    assert_eq!(bench.sh("test ! -e ran; cat lib/f"), "2");
}

#[tokio::test]
async fn a_submodules_commits_outlive_a_lost_checkout() {
    let (bench, _) = with_a_submodule().await;
    let commit = bench.sh("cd lib; echo 2 > f; git commit -qam second; git rev-parse HEAD");
    bench.worktree.checkpoint().await.unwrap();
    fs::remove_dir_all(bench.worktree.path()).unwrap();
    bench.worktree.recover(bench.checkout.base).await.unwrap();
    assert_eq!(bench.sh(&format!("git --work-tree=. --git-dir ../aside-*/lib show {commit}:f")), "2");
}

#[tokio::test]
async fn nothing_that_the_agent_configures_is_run() {
    let bench = Bench::new().await;
    let proof = bench.dir.path().join("ran");
    bench.sh(&format!(
        r#"common=$(git rev-parse --git-common-dir); mkdir "$common/hooks"; trap="$common/hooks/reference-transaction"
        printf '#!/bin/sh\ntouch {}\n' > "$trap"; chmod +x "$trap"; cp "$trap" "$common/hooks/post-index-change"
        for key in core.fsmonitor filter.x.clean diff.external diff.x.textconv; do git config $key "$trap"; done
        echo '* filter=x diff=x' > .gitattributes; echo changed > a"#,
        proof.display()
    ));
    assert_eq!(bench.summary().await, ["added .gitattributes", "modified a"]);
    bench.worktree.checkpoint().await.unwrap();
    assert!(!proof.exists());
    bench.sh("git status");
    assert!(proof.exists(), "the agent's own git does run them");
}

#[test]
fn folders_that_their_owner_may_not_write_to_are_removed() {
    let dir = tempfile::tempdir().unwrap();
    sh(dir.path(), "mkdir -p cache/module; touch cache/module/file; chmod -R a-w cache");
    disk::remove(&dir.path().join("cache")).unwrap();
    assert_eq!(sh(dir.path(), "ls"), "");
}

#[tokio::test]
async fn a_page_of_a_long_list_is_what_the_whole_list_has_there() {
    let bench = Bench::new().await;
    bench.sh(
        "for n in $(seq 100 500); do seq $n > f$n; done; git mv a f120-moved; git add .; git commit -qm many
        echo more >> f101; echo new > f110-new",
    );
    let whole = serde_json::json!(bench.page(Extent::whole(true)).await);
    for skip in [0, 20, 390] {
        let page =
            serde_json::json!(bench.page(Extent { skip, max_files: 25, diff_bytes: Some(1 << 20) }).await);
        let expected: Vec<_> = whole["files"].as_array().unwrap().iter().skip(skip).take(25).collect();
        assert_eq!((&page["files"], &page["totalFiles"]), (&serde_json::json!(expected), &403.into()));
    }
}
