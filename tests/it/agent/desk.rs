//! A user's directory with `rivetd agent` set up in it, and a way to talk to what it starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use agent::session::{Attachment, Entry, Session};
use agent::{AgentEvent, Options, Request, Settings, TurnOutcome};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::{PATIENCE, SHELL_AGENT, eventually};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

pub const RIVETD: &str = env!("CARGO_BIN_EXE_rivetd");

pub struct Desk {
    root: TempDir,
    config: String,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Desk {
    /// With the shell agent as the provider `shell`.
    pub fn new() -> Self {
        Self::with("")
    }

    /// `more` continues the table of `shell`.
    pub fn with(more: &str) -> Self {
        Self::configured(&format!("[providers.shell]\nkind = 'rpc'\ncommand = [{SHELL_AGENT:?}]\n{more}"))
    }

    pub fn configured(config: &str) -> Self {
        let desk = Self { root: tempfile::tempdir().unwrap(), config: config.into() };
        for dir in ["data", "work", "run", "home", "bin"] {
            fs::create_dir(desk.path(dir)).unwrap();
        }
        fs::write(desk.path("data/rivetd.toml"), config).unwrap();
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    /// A program in `work`, with this desk's environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.path("home"))
            .env("XDG_RUNTIME_DIR", self.path("run"));
        command.current_dir(self.path("work")).kill_on_drop(true);
        command
    }

    pub fn agent(&self, args: &[&str]) -> Command {
        let mut command = self.program(RIVETD);
        command.arg("--data").arg(self.path("data")).arg("agent").args(args);
        command
    }

    pub async fn run(&self, args: &[&str], input: &str) -> Ran {
        finish(self.agent(args), input).await
    }

    /// The result of a command that must succeed.
    pub async fn json(&self, args: &[&str]) -> Value {
        let ran = self.run(&[args, &["--json"]].concat(), "").await;
        assert_eq!(ran.code, 0, "{}{}", ran.out, ran.err);
        serde_json::from_str(&ran.out).unwrap()
    }

    pub async fn agents(&self) -> Value {
        self.json(&["agents"]).await["sessions"].take()
    }

    pub fn talk(&self, args: &[&str]) -> Talk {
        Talk::to(self.agent(args))
    }

    /// A client of a detached session, and its snapshot.
    pub async fn attach(&self, name: &str) -> (Talk, Value) {
        let mut talk = self.talk(&["attach", name, "--rpc"]);
        assert_eq!(talk.next().await, json!({"event": "ready", "protocol": 25}));
        let snapshot = talk.next().await;
        assert_eq!(snapshot["event"], "snapshot");
        (talk, snapshot)
    }

    /// What a worker would start the provider with.
    pub fn options(&self, provider: &str) -> Options {
        let settings: Settings = toml::from_str(&self.config).unwrap();
        Options::new(&settings, provider, self.path("work")).unwrap()
    }

    /// A session in the data directory, started and attached to as a worker does.
    pub async fn session(&self, options: &Options, after: u64) -> (Session, Attachment) {
        let session = Session::at(self.path("data/session"));
        session.start(Path::new(RIVETD), options, Some(PATIENCE)).await.unwrap();
        let attachment = session.attach(after).await.unwrap();
        (session, attachment)
    }

    /// The process id that a script wrote to a file in `work`.
    pub async fn pid_in(&self, file: &str) -> u64 {
        let path = self.path("work").join(file);
        eventually(file, async || fs::read_to_string(&path).ok()?.strip_suffix('\n')?.parse().ok()).await
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        if self.path("data/agent-sessions").exists() {
            let _ = self.agent(&["stop", "--all"]).as_std_mut().output();
        }
        if let Some(pid) = Session::at(self.path("data/session")).record().and_then(|record| record.pid) {
            signal(pid.into(), Signal::TERM);
        }
    }
}

pub async fn finish(mut command: Command, input: &str) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_owned());
    tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
    let output = timeout(PATIENCE, child.wait_with_output()).await.expect("the command ends").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
}

/// A running command that speaks in lines.
pub struct Talk {
    pub child: Child,
    pub stdin: Option<ChildStdin>,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Talk {
    pub fn to(mut command: Command) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        Self { stdin: child.stdin.take(), lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub async fn send(&mut self, line: impl std::fmt::Display) {
        self.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    pub async fn say(&mut self, text: &str) {
        self.send(json!({"type": "user_message", "text": text})).await;
    }

    pub async fn line(&mut self) -> Option<String> {
        timeout(PATIENCE, self.lines.next_line()).await.expect("a line comes").unwrap()
    }

    pub async fn next(&mut self) -> Value {
        serde_json::from_str(&self.line().await.expect("more output")).unwrap()
    }

    /// Skips to the next event of this name.
    pub async fn until(&mut self, event: &str) -> Value {
        loop {
            let line = self.next().await;
            if line["event"] == event {
                return line;
            }
        }
    }

    /// The text of the rest of the turn, and its outcome.
    pub async fn turn(&mut self) -> (String, Value) {
        let (mut text, mut outcome) = (String::new(), Value::Null);
        loop {
            let line = self.next().await;
            match line["event"].as_str().unwrap() {
                "text_delta" => text += line["text"].as_str().unwrap(),
                "turn_outcome" => outcome = line,
                "turn_ended" => return (text, outcome),
                _ => {}
            }
        }
    }

    /// Waits for the output to end, and returns the exit status.
    pub async fn end(mut self) -> Option<i32> {
        while self.line().await.is_some() {}
        self.child.wait().await.unwrap().code()
    }
}

pub async fn send(attachment: &mut Attachment, id: &str, text: &str) {
    attachment.send(Request::UserMessage { text: text.into(), id: Some(id.into()) }).await.unwrap();
}

/// The entries up to and including the first that `last` accepts, or to the stream's end.
pub async fn read_until(attachment: &mut Attachment, last: impl Fn(&AgentEvent) -> bool) -> Vec<Entry> {
    let mut entries = Vec::<Entry>::new();
    while !entries.last().is_some_and(|entry| last(&entry.event)) {
        let Some(entry) = timeout(PATIENCE, attachment.next()).await.expect("an event comes").unwrap() else {
            break;
        };
        entries.push(entry);
    }
    entries
}

pub async fn read_turn(attachment: &mut Attachment) -> Vec<Entry> {
    read_until(attachment, |event| *event == AgentEvent::TurnEnded).await
}

pub fn text_of(entries: &[Entry]) -> String {
    entries
        .iter()
        .map(|entry| if let AgentEvent::TextDelta { text } = &entry.event { text.as_str() } else { "" })
        .collect()
}

pub fn outcome_of(entries: &[Entry]) -> &TurnOutcome {
    let found = entries
        .iter()
        .find_map(|entry| if let AgentEvent::TurnOutcome(turn) = &entry.event { Some(turn) } else { None });
    found.unwrap_or_else(|| panic!("no outcome in {entries:?}"))
}

pub fn signal(pid: u64, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

pub fn is_alive(pid: u64) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

/// A field of a process's status, in kB.
pub fn memory(pid: u64, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
