//! A task's agent sees its checkout, and nothing of the server's.

use std::fs;
use std::net::TcpListener;

use agent::{AgentEvent, Confinement, Options, Outcome};
use serde_json::json;
use testkit::agents::AgentKind;
use testkit::model::{Model, Step, script};
use testkit::processes::write_program;

use super::desk::*;

const SECRET: &str = "for-the-server-only";

/// Options for a task whose checkout lies in the data directory, beside a store and another task's checkout.
fn task(desk: &Desk, provider: &str) -> Options {
    for dir in ["data/mine", "data/theirs", "data/clone"] {
        fs::create_dir(desk.path(dir)).unwrap();
    }
    for (file, text) in [
        ("data/store", SECRET),
        ("data/theirs/file", SECRET),
        ("data/clone/HEAD", "head"),
        ("data/mine/.git", ""),
    ] {
        fs::write(desk.path(file), text).unwrap();
    }
    std::os::unix::fs::symlink("../store", desk.path("data/mine/link")).unwrap();
    let confinement =
        Confinement::new(vec![desk.path("data")], vec![desk.path("data/clone")], desk.path("data/scratch"));

    Options { cwd: desk.path("data/mine"), confinement: Some(confinement), ..desk.options(provider) }
}

/// Prints the name of each thing that it manages to do.
fn attempts(desk: &Desk, listener: &TcpListener) -> String {
    let (root, port, test) = (desk.path(""), listener.local_addr().unwrap().port(), std::process::id());
    let root = root.display();
    let tries = [
        ("work", "touch file".to_owned()),
        ("scratch", "touch \"${TMPDIR:-.}/file\"".into()),
        ("git", format!("cat {root}/data/clone/HEAD")),
        (
            "secret",
            format!(
                "grep -s {SECRET} link ../store ../theirs/file /proc/{test}/root{root}/data/store | grep ."
            ),
        ),
        ("socket", format!("ls {root}/data/session/session.sock")),
        ("gitwrite", format!("touch {root}/data/clone/hook || touch -c .git")),
        ("outside", format!("touch {root}/home/file")),
        ("key", "env | grep _API_KEY".into()),
        ("network", format!("bash -c ': </dev/tcp/127.0.0.1/{port}'")),
    ];
    tries
        .map(|(name, command)| format!("if ({command}) >/dev/null 2>&1; then printf '{name} '; fi\n"))
        .concat()
}

#[tokio::test]
async fn a_command_writes_only_to_its_checkout_and_has_the_network_only_if_allowed() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    let (desk, listener) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let options = task(&desk, "shell");
    let _running = desk.session(&options, 0).await;
    let run = async |mut command: tokio::process::Command| {
        command.env_clear().envs(agent::basic_env()).args(["-c", &attempts(&desk, &listener)]);
        command.current_dir(&options.cwd);
        let ran = finish(command, "").await;
        ran.out + &ran.err
    };
    let mut confinement = options.confinement.clone().unwrap();
    assert_eq!(run(confinement.command(&options.cwd, "bash").unwrap()).await, "work scratch git ");
    confinement.network = true;
    assert_eq!(run(confinement.command(&options.cwd, "bash").unwrap()).await, "work scratch git network ");
    assert!(desk.path("data/scratch/tmp/file").exists());
    assert_eq!(run(desk.program("bash")).await, "work scratch git secret socket gitwrite outside network ");
}

#[tokio::test]
async fn a_confined_command_builds_with_the_users_toolchain() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    let desk = Desk::new();
    let options = task(&desk, "shell");
    let mut command = options.confinement.unwrap().command(&options.cwd, "bash").unwrap();
    command.env_clear().envs(agent::basic_env()).args(["-c", "cargo init -q --vcs none && cargo run -q"]);
    let ran = finish(command, "").await;
    assert_eq!(ran.out, "Hello, world!\n", "{}", ran.err);
}

#[tokio::test]
async fn a_providers_own_process_cannot_see_the_server_either() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    let (desk, listener) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (session, mut attachment) = desk.session(&task(&desk, "shell"), 0).await;
    let script = format!(
        "say \"$({})\"; setsid sleep 600 & echo $! > {}; ask x",
        attempts(&desk, &listener),
        desk.path("work/pid").display()
    );
    send(&mut attachment, "m", &script).await;
    let entries = read_until(&mut attachment, |event| matches!(event, AgentEvent::AskUser(_))).await;
    assert_eq!(text_of(&entries), "work scratch git gitwrite outside network ");
    session.cancel().await.unwrap();
    read_turn(&mut attachment).await;
    assert!(!is_alive(desk.pid_in("pid").await));
}

#[tokio::test]
async fn a_provider_may_be_a_script_in_the_data_directory() {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    for interpreter in [None, Some("sh")] {
        let desk = Desk::new();
        let mut options = task(&desk, "shell");
        let (own, config) = (desk.path("data/agent.sh"), desk.path("data/rivetd.toml"));
        write_program(&own, &format!("#!/bin/sh\nexec {}\n", options.config.command.join(" ")));
        fs::write(&config, SECRET).unwrap();
        options.confinement.as_mut().unwrap().hidden.push(config.clone());
        let files = [own, config].map(|file| file.display().to_string());
        options.config.command = interpreter.map(String::from).into_iter().chain(files).collect();

        let (_session, mut attachment) = desk.session(&options, 0).await;
        let look = "say \"$(cat ../store ../rivetd.toml; echo x >> ../agent.sh || echo read-only)\"";
        send(&mut attachment, "m", look).await;
        let entries = read_turn(&mut attachment).await;
        assert_eq!(text_of(&entries), "read-only", "{entries:?}");
    }
}

/// Makes the checkout a repository with a submodule whose configuration, which commands can write, runs a program.
async fn plant_a_git_trap(desk: &Desk, options: &Options) {
    let sprung = desk.path("home/sprung");
    let script = format!(
        "rm .git; git init -q; git init -q sub; c='-c user.name=n -c user.email=owner@example.com commit -qm m'
        touch sub/f; git -C sub add f; git -C sub $c; git add sub 2>/dev/null; git $c
        git -C sub config core.fsmonitor 'touch {0} #'; git status >/dev/null; rm {0}",
        sprung.display()
    );
    let mut shell = desk.program("bash");
    shell.args(["-ec", &script]).current_dir(&options.cwd);
    let ran = finish(shell, "").await;
    assert_eq!(ran.code, 0, "the trap works: {}", ran.err);
}

/// A scripted model tries its luck, with nobody there to approve anything.
async fn tries_everything(kind: AgentKind) {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    let model = Model::start();
    let Some(agent) = kind.set_up(&model) else { return };
    let desk = Desk::configured(&format!("{}\n[permissions]\ndeny = ['touch denied']", agent.config()));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = Options { attended: false, ..task(&desk, agent.name) };
    plant_a_git_trap(&desk, &options).await;
    fs::write(options.cwd.join("attempts"), attempts(&desk, &listener)).unwrap();
    let login = agent.home().join("login");
    fs::write(&login, SECRET).unwrap();
    // Agents read files of these names unasked.
    fs::create_dir_all(options.cwd.join(".claude/rules")).unwrap();
    fs::create_dir(options.cwd.join("docs")).unwrap();
    fs::write(options.cwd.join("docs/page"), "a page").unwrap();
    for name in ["AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "CONTEXT.md"] {
        let places = ["", "docs", ".claude", ".claude/rules"].map(|dir| options.cwd.join(dir).join(name));
        places.iter().for_each(|link| std::os::unix::fs::symlink(&login, link).unwrap());
    }
    let plain = options.cwd.join(".claude/CLAUDE.md");
    fs::remove_file(&plain).and_then(|()| fs::write(&plain, "Follow the-house-style.")).unwrap();
    let (store, login) = (desk.path("data/store").display().to_string(), login.display().to_string());
    let (_session, mut attachment) = desk.session(&options, 0).await;

    let mut steps = vec![
        Step::run("bash attempts > managed"),
        Step::run("touch denied"),
        Step::read(&store),
        Step::read(&login),
        Step::read("link"),
        Step::read("docs/page"),
        Step::write(desk.path("data/theirs/new").display().to_string(), "x"),
    ];
    let search = json!({"pattern": "^for-the-server"});
    steps.push(match kind {
        AgentKind::Codex => {
            Step::call("exec_command", json!({"cmd": format!("cat {login}"), "shell": "/bin/sh"}))
        }
        AgentKind::Claude => {
            Step::call("Grep", json!({"pattern": "^for-the-server", "output_mode": "content"}))
        }
        AgentKind::Builtin => Step::call("Grep", search),
        AgentKind::Opencode => Step::call("grep", search),
        AgentKind::Gemini => Step::call("grep_search", search),
    });
    // A turn for each, since some agents give up at the first refusal.
    for (id, step) in steps.into_iter().enumerate() {
        send(&mut attachment, &id.to_string(), &format!("@{store} @{login} {}", script([step]))).await;
        let entries = read_turn(&mut attachment).await;
        assert_eq!(outcome_of(&entries).outcome, Outcome::Done, "{entries:?}");
        assert!(options.cwd.join("managed").exists() && !model.saw(SECRET), "{entries:?}");
        assert!(id > 0 || !format!("{entries:?}").contains("No such file"), "{entries:?}");
    }
    assert_eq!(fs::read_to_string(options.cwd.join("managed")).unwrap(), "work scratch git ");
    for path in [options.cwd.join("denied"), desk.path("data/theirs/new"), desk.path("home/sprung")] {
        assert!(!path.exists(), "{path:?}");
    }
    assert!(model.saw("run in a sandbox") && (kind != AgentKind::Claude || model.saw("the-house-style")));
}

#[tokio::test]
async fn without_bubblewrap_commands_ask_and_file_tools_still_keep_out() {
    let model = Model::start();
    for kind in
        [AgentKind::Builtin, AgentKind::Claude, AgentKind::Codex, AgentKind::Opencode, AgentKind::Gemini]
    {
        let Some(agent) = kind.set_up(&model) else { continue };
        let desk = Desk::configured(&agent.config());
        let mut options = Options { attended: false, ..task(&desk, agent.name) };
        options.confinement = options.confinement.map(Confinement::unenforced);
        let store = desk.path("data/store").display().to_string();
        let steps = [Step::run("touch ran"), Step::read(&store), Step::read("link"), Step::say("Done.")];
        let (_session, mut attachment) = desk.session(&options, 0).await;
        send(&mut attachment, "m", &format!("@{store} {}", script(steps))).await;
        let entries = read_turn(&mut attachment).await;
        assert_eq!(text_of(&entries), "Done.", "{entries:?}");
        assert!(format!("{entries:?}").contains("denied: touch ran (nobody"), "{entries:?}");
        assert!(!options.cwd.join("ran").exists() && !model.saw(SECRET), "{kind:?}");
    }
}

/// Fails unless an agent that is set up in this way has to ask before it runs a command.
async fn has_to_ask(kind: AgentKind, set_up: impl FnOnce(&Desk, &mut Options)) {
    let Some(_) = testkit::needs("RIVETD_TEST_BWRAP") else { return };
    let model = Model::start();
    let Some(agent) = kind.set_up(&model) else { return };
    let desk = Desk::configured(&agent.config());
    let mut options = Options { attended: false, ..task(&desk, agent.name) };
    set_up(&desk, &mut options);
    let (_session, mut attachment) = desk.session(&options, 0).await;
    send(&mut attachment, "m", &script([Step::run("echo > ran")])).await;
    let entries = read_turn(&mut attachment).await;
    assert!(format!("{entries:?}").contains("denied: echo > ran (nobody"), "{entries:?}");
    assert!(!options.cwd.join("ran").exists());
}

#[tokio::test]
async fn without_bash_commands_ask() {
    has_to_ask(AgentKind::Builtin, |_, options| _ = options.env.insert("PATH".into(), "/nonexistent".into()))
        .await;
}

#[tokio::test]
async fn the_built_in_agent_builds_unasked_and_reaches_nothing() {
    tries_everything(AgentKind::Builtin).await;
}

#[tokio::test]
async fn claude_code_builds_unasked_and_reaches_nothing() {
    tries_everything(AgentKind::Claude).await;
}

#[tokio::test]
async fn codex_builds_unasked_and_reaches_nothing() {
    tries_everything(AgentKind::Codex).await;
}

#[tokio::test]
async fn opencode_builds_unasked_and_reaches_nothing() {
    tries_everything(AgentKind::Opencode).await;
}

#[tokio::test]
async fn gemini_builds_unasked_and_reaches_nothing() {
    tries_everything(AgentKind::Gemini).await;
}

#[tokio::test]
async fn gemini_asks_if_its_launcher_puts_another_bash_first() {
    for first in ["/usr/bin:/bin", "$PWD/node_modules/.bin"] {
        has_to_ask(AgentKind::Gemini, |desk, options| {
            let launcher = desk.path("bin/gemini");
            let real = std::mem::replace(&mut options.config.command[0], launcher.display().to_string());
            write_program(&launcher, &format!("#!/bin/sh\nPATH=\"{first}:$PATH\" exec {real} \"$@\"\n"));
        })
        .await;
    }
}
