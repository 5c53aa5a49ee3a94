//! The real binary, in a directory and an environment of its own.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Client, PATIENCE, SHELL_AGENT, eventually, postgres::Database, processes};

/// When dropped, it ends what it started and checks that the chain verifies and that a replay changes nothing.
///
/// With `RIVETD_TEST_DATABASE=postgres` the log is on PostgreSQL, so that every scenario runs on both.
pub struct Rivetd {
    pub env: BTreeMap<String, String>,
    /// Of the server, once it has been started. It stays the same across restarts.
    pub url: String,
    /// Switch it off in a test that damages the store on purpose.
    pub audited: bool,
    pub database: Option<Database>,
    program: PathBuf,
    config: toml::Table,
    server: Option<Child>,
    root: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Default for Rivetd {
    fn default() -> Self {
        Self::at(std::env::var_os("CARGO_BIN_EXE_rivetd").expect("run this through cargo test"))
    }
}

impl Rivetd {
    /// Limits are raised, and the only agent is [`SHELL_AGENT`], as the provider `shell`.
    pub fn at(program: impl Into<PathBuf>) -> Self {
        let root = tempfile::Builder::new().prefix("rivetd-").tempdir().unwrap();
        let within = |name: &str| {
            fs::create_dir(root.path().join(name)).unwrap();
            root.path().join(name).display().to_string()
        };
        let env = [
            ("PATH", std::env::var("PATH").unwrap_or_default()),
            ("HOME", within("home")),
            ("RIVETD_DATA", within("data")),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ];
        let mut rivetd = Self {
            env: env.map(|(name, value)| (name.into(), value)).into(),
            url: String::new(),
            audited: true,
            database: None,
            program: program.into(),
            config: toml::Table::new(),
            server: None,
            root,
        };
        rivetd.configure(&format!(
            "limits = {{ calls_per_minute = 100_000_000, task_creations_per_hour = 100_000_000 }}
             worker.default_provider = 'shell'
             providers.shell = {{ kind = 'rpc', command = [{SHELL_AGENT:?}] }}"
        ));
        for name in ["claude", "codex", "opencode", "gemini"] {
            // An agent that happens to be installed here must never be run.
            rivetd.configure(&format!("providers.{name}.command = ['/nonexistent/{name}']"));
        }
        if std::env::var("RIVETD_TEST_DATABASE").as_deref() == Ok("postgres") {
            rivetd.use_database(Database::create().expect("PostgreSQL is running"));
        }
        rivetd
    }

    pub fn use_database(&mut self, database: Database) {
        self.env.insert("RIVETD_DATABASE_URL".into(), database.url().to_string());
        self.database = Some(database);
    }

    /// Merges TOML into the configuration file. A server reads that when it starts.
    pub fn configure(&mut self, toml: &str) -> &mut Self {
        merge(&mut self.config, toml.parse().unwrap());
        fs::write(self.data().join("rivetd.toml"), self.config.to_string()).unwrap();
        self
    }

    /// For the test's own files. Agents are not kept out of it.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn data(&self) -> PathBuf {
        self.root().join("data")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).env_clear().envs(&self.env).current_dir(self.root()).stdin(Stdio::null());
        command
    }

    pub async fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.command(args)).await
    }

    /// Runs a command that must succeed, with `--json`.
    pub async fn json(&self, args: &[&str]) -> Value {
        let ran = self.run(&[&["--json"], args].concat()).await;
        assert_eq!(ran.status, 0, "rivetd {args:?}: {}", ran.stderr);
        serde_json::from_str(&ran.stdout)
            .unwrap_or_else(|error| panic!("rivetd {args:?}: {error} in {ran:?}"))
    }

    /// Runs a command that must fail, and returns its stderr.
    pub async fn fails(&self, args: &[&str]) -> String {
        let ran = self.run(args).await;
        assert_eq!(ran.status, 1, "rivetd {args:?}: {ran:?}");
        ran.stderr
    }

    /// The organisation's whole log.
    pub async fn events(&self) -> Vec<Value> {
        let ran = self.run(&["audit", "export"]).await;
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// A client with a new token, made with these further arguments of `token create`.
    pub async fn client(&self, args: &[&str]) -> Client {
        let made = self.json(&[&["token", "create", "--name", "test"], args].concat()).await;
        Client::new(&self.url, made["token"].as_str().unwrap())
    }

    pub async fn start(&mut self) {
        self.start_with(&[]).await;
    }

    /// Starts `serve` with further arguments, and waits until it is ready.
    pub async fn start_with(&mut self, args: &[&str]) {
        self.launch_server(args);
        self.url = self.until_ready().await["url"].as_str().unwrap().into();
    }

    /// Starts `worker run` in the server's place, and waits until a gateway has accepted it.
    pub async fn start_worker(&mut self) {
        self.launch(&["worker", "run"]);
        self.until_ready().await;
    }

    pub fn launch_server(&mut self, args: &[&str]) {
        let address = self.url.strip_prefix("http://").map_or_else(processes::own_address, Into::into);
        self.launch(&[&["serve", "--listen", &address], args].concat());
    }

    /// Starts a command that keeps running, and does not wait for it.
    pub fn launch(&mut self, args: &[&str]) {
        assert!(!self.is_running(), "the server is running already");
        let mut command = self.command(&[args, &["--json"]].concat());
        command.stdout(File::create(self.root().join("serve.json")).unwrap());
        command
            .stderr(File::options().create(true).append(true).open(self.root().join("serve.log")).unwrap());
        self.server = Some(command.spawn().unwrap());
    }

    async fn until_ready(&mut self) -> Value {
        eventually("the server is ready", async || {
            assert_eq!(self.exited(), None, "the server exited: {}", self.log());
            self.announcement()
        })
        .await
    }

    fn announcement(&self) -> Option<Value> {
        let printed: Value =
            serde_json::from_slice(&fs::read(self.root().join("serve.json")).unwrap()).ok()?;
        // One that could not start prints its error there.
        printed.get("code").is_none().then_some(printed)
    }

    pub fn is_running(&self) -> bool {
        self.server.is_some()
    }

    /// Whether what was launched last has said that it is ready.
    pub fn is_ready(&self) -> bool {
        self.announcement().is_some()
    }

    /// How it ended, the first time that this finds it has.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.server.as_mut()?.try_wait().unwrap().inspect(|_| self.server = None)
    }

    /// Does nothing if it is not running.
    pub fn signal(&self, signal: Signal) {
        self.server.iter().for_each(|server| kill_process(Pid::from_child(server), signal).unwrap());
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.server.as_ref().expect("the server is running"))
    }

    /// SIGTERM, after which it must exit cleanly.
    pub fn stop(&mut self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
        let status = self.server.take().unwrap().wait().unwrap();
        assert!(status.success(), "the server exited with {status}");
    }

    /// `kill -9`, of the server alone.
    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    /// All that the server has written to stderr.
    pub fn log(&self) -> String {
        fs::read_to_string(self.root().join("serve.log")).unwrap_or_default()
    }

    /// The sessions, agents and commands that it has started, with their command lines.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let server = self.server.as_ref().map(Pid::from_child);
        processes::within(self.root()).into_iter().filter(|(pid, _)| Some(*pid) != server).collect()
    }

    fn audit(&self) {
        let json = |args: &[&str]| -> Value {
            let output = self.command(args).arg("--json").output().unwrap();
            assert!(output.status.success(), "rivetd {args:?}: {output:?}");
            serde_json::from_slice(&output.stdout).unwrap()
        };
        for org in json(&["org", "list"])["organizations"].as_array().unwrap() {
            assert_eq!(json(&["audit", "verify", "--org", org["id"].as_str().unwrap()])["ok"], true);
        }
        assert_eq!(json(&["replay"])["changed"], serde_json::json!([]), "a replay changed projections");
    }
}

impl Drop for Rivetd {
    fn drop(&mut self) {
        self.kill();
        processes::end_all_within(self.root());
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        } else if self.audited {
            assert!(!self.log().contains("panicked at"), "{}", self.log());
            self.audit();
        }
    }
}

impl Ran {
    pub async fn of(command: Command) -> Self {
        let described = format!("{:?}", command.get_args());
        let output = tokio::process::Command::from(command).kill_on_drop(true).output();
        let output = tokio::time::timeout(PATIENCE, output)
            .await
            .unwrap_or_else(|_| panic!("{described} hangs"))
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

fn merge(into: &mut toml::Table, more: toml::Table) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(more)) => merge(inner, more),
            (_, value) => _ = into.insert(key, value),
        }
    }
}
