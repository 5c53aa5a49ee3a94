//! What a newcomer meets first: `doctor`, the first start on a terminal, and the demo.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use serde_json::{Value, json};
use testkit::{Checkout, Client, Ran, Rivetd, eventually};

async fn doctor(rivetd: &Rivetd, check: &str) -> (i32, Value) {
    let ran = rivetd.run(&["doctor", "--json"]).await;
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let finding = report["checks"].as_array().unwrap().iter().find(|finding| finding["name"] == check);
    (ran.status, finding.unwrap_or_else(|| panic!("no {check} in {report:#}")).clone())
}

#[tokio::test]
async fn doctor_names_what_is_wrong_and_how_to_fix_it() {
    let mut rivetd = Rivetd::default();
    let (status, claude) = doctor(&rivetd, "agent claude").await;
    assert_eq!(json!([status, claude["state"], claude["fix"].is_string()]), json!([0, "note", true]));
    assert!(!rivetd.data().join("rivetd.db").exists());

    let checkout = Checkout::new(rivetd.root().join("shop"));
    rivetd.json(&["repo", "add", checkout.source()]).await;
    assert_eq!(doctor(&rivetd, "repo shop").await.1["state"], "ok");
    std::fs::remove_dir_all(&checkout.path).unwrap();
    let (status, repo) = doctor(&rivetd, "repo shop").await;
    assert_eq!(json!([status, repo["state"]]), json!([1, "failed"]));

    rivetd.configure("[[linear]]\napi_key = { env = 'NOT_SET' }");
    assert_eq!(doctor(&rivetd, "linear").await.1["state"], "failed");
    rivetd.configure("providers.shell.command = ['/nonexistent/agent']");
    assert_eq!(doctor(&rivetd, "agents").await.1["state"], "failed");
    rivetd.env.insert("PATH".into(), "/nonexistent".into());
    assert!(doctor(&rivetd, "git").await.1["fix"].as_str().unwrap().contains("Install git"));
    assert_eq!(doctor(&rivetd, "confinement").await.1["state"], "note");
}

#[tokio::test]
async fn a_first_start_on_a_terminal_prints_a_token_that_works_and_a_link() {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

    let rivetd = Rivetd::default();
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
    rustix::io::ioctl_fionbio(&terminal, true).unwrap();
    let screen = std::fs::File::options().write(true).open(ptsname(&terminal, []).unwrap().to_str().unwrap());
    let mut serve = tokio::process::Command::from(rivetd.command(&["serve", "--listen", "127.0.0.1:0"]));
    let _server = serve.stderr(screen.unwrap()).kill_on_drop(true).spawn().unwrap();

    let mut shown = String::new();
    eventually("the link is shown", async || {
        let mut bytes = [0; 4096];
        let read = rustix::io::read(&terminal, &mut bytes).unwrap_or_default();
        shown += &String::from_utf8_lossy(&bytes[..read]);
        shown.contains("/sign-in/link?secret=").then_some(())
    })
    .await;
    let word = |start| shown.split([' ', ',', '\r', '\n']).find(|word| word.starts_with(start)).unwrap();
    let client = Client::new(word("http://"), word("rvp_"));
    client.call("list_repos", json!({})).await;
    assert!(shown.contains(&format!("claude mcp add --transport http rivets {} --header", client.url)));
}

#[tokio::test]
async fn the_demo_goes_from_a_prompt_to_a_merge() {
    let Some(model) = testkit::needs("RIVETD_TEST_SCRIPTED_MODEL") else { return };
    let rivetd = Rivetd::default();
    symlink(env!("CARGO_BIN_EXE_rivetd"), rivetd.root().join("rivetd")).unwrap();
    symlink(model, rivetd.root().join("scripted-model")).unwrap();
    let mut demo = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/demo"));
    demo.env_clear()
        .env("PATH", &rivetd.env["PATH"])
        .env("DEMO_PROGRAMS", rivetd.root())
        .env("TMPDIR", rivetd.root());
    let ran = Ran::of(demo).await;
    assert_eq!(ran.status, 0, "{}\n{}", ran.stdout, ran.stderr);
    assert!(ran.stdout.contains("is scripted") && ran.stdout.contains("\nHello, world\n"), "{}", ran.stdout);
}
