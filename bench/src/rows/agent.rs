//! `rivetd agent` beside Claude Code and Codex, all on one scripted model.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use testkit::{
    Rivetd,
    agents::AgentKind,
    model::{Model, Step, script},
};

use crate::{
    measure::{median, memory, millis, repeat, spent},
    report::{
        Amount::{self, Megabytes, Millis},
        Figure, Goal,
    },
    site::{self, Engine},
};

const SETTLING: Duration = Duration::from_millis(300);

pub async fn run() -> Vec<Figure> {
    crate::peers::isolated("agent")
}

pub async fn inside() -> Vec<Figure> {
    let (model, mut rivetd) = (Model::start(), site::install(Engine::Sqlite));
    let builtin = AgentKind::Builtin.set_up(&model).unwrap();
    rivetd.configure(&builtin.config()).configure("worker.default_provider = 'builtin'");
    let mut figures = idle(&rivetd).await;

    let dir = site::repository(&rivetd.root().join("shop"), 200).path;
    let ours = turn(&mut rivetd.command(&["agent", "--allow-all", "-p"]), &dir).await;
    let claude =
        ["--permission-mode", "acceptEdits", "--allowedTools=Bash", "--model", "claude-sonnet-4-5", "-p"];
    // It is spared its sandbox, as `rivetd agent` has none.
    let codex = ["exec", "--sandbox", "danger-full-access"];
    for (kind, name, arguments) in [
        (AgentKind::Claude, "Claude Code 2.1.358", &claude[..]),
        (AgentKind::Codex, "Codex 0.177.4", &codex[..]),
    ] {
        let agent = kind.set_up(&model).expect("scripts/bench installs it");
        let theirs = turn(agent.program().args(arguments).as_std_mut(), &dir).await;
        for (what, (ours, theirs)) in ["time", "peak memory"].into_iter().zip(ours.into_iter().zip(theirs)) {
            figures.push(
                Figure::new(format!("One scripted turn: {what}"), ours, Goal::Ratio(5.0))
                    .beside(name, theirs),
            );
        }
    }
    figures
}

/// The agent writes a file, runs a command and answers.
async fn turn(command: &mut Command, dir: &Path) -> [Amount; 2] {
    command.current_dir(dir).arg(script([
        Step::write("a.txt", "hello\n"),
        Step::run("cp a.txt b.txt"),
        Step::say("Copied."),
    ]));
    let runs = repeat(3, async |_| {
        let ran = spent(command).await;
        assert!(ran.stdout.contains("Copied."), "{}", ran.stdout);
        assert_eq!(fs::read_to_string(dir.join("b.txt")).unwrap(), "hello\n");
        ["a.txt", "b.txt"].iter().for_each(|file| fs::remove_file(dir.join(file)).unwrap());
        (ran.millis, ran.megabytes)
    });
    let (times, peaks) = runs.await.into_iter().unzip();
    [Millis(median(times)), Megabytes(median(peaks))]
}

async fn idle(rivetd: &Rivetd) -> Vec<Figure> {
    let starts = repeat(5, async |_| {
        let began = Instant::now();
        let mut agent =
            rivetd.command(&["agent", "--rpc"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(agent.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let ready = millis(began);
        assert!(first.contains(r#""event":"ready""#), "{first}");
        tokio::time::sleep(SETTLING).await;
        let idle = memory(agent.id() as i32, "VmRSS");
        assert!(agent.wait().unwrap().success());
        (ready, idle)
    });
    let (ready, attached) = starts.await.into_iter().unzip();

    rivetd.json(&["agent", "detach", "idle"]).await;
    tokio::time::sleep(SETTLING).await;
    let detached: f64 = rivetd.processes().iter().map(|(pid, _)| memory(pid.as_raw_pid(), "VmRSS")).sum();
    assert!(detached > 0.0);
    vec![
        Figure::new("`rivetd agent --rpc` until `ready`", Millis(median(ready)), Goal::Under(20.0)),
        Figure::new("An idle `--rpc` session", Megabytes(median(attached)), Goal::Under(15.0)),
        Figure::new("An idle detached session", Megabytes(detached), Goal::Under(15.0)),
    ]
}
