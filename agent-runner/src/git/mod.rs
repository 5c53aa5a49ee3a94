//! Running git.
//!
//! A command reads no configuration but what it is given, runs no hook, never prompts, takes paths literally, and
//! is ended, with all that it started, when its future is dropped or it stays silent for too long.

pub(crate) mod refs;
pub(crate) mod remote;

use std::{
    env,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
    time::Duration,
};

use domain::{Code, Failure, Sha};
pub(crate) use remote::in_source;
pub use remote::{Source, Tip, inspect, look_up};
use rustix::process::{Pid, Signal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

/// Files above this size are never loaded to be compared, and count as binary.
pub const BIG_FILE: u64 = 32 << 20;

/// With an absolute path the standard library can start git without copying this process's page tables.
static GIT: LazyLock<PathBuf> = LazyLock::new(|| on_path("git").unwrap_or_else(|| "git".into()));
pub static HAS_LFS: LazyLock<bool> = LazyLock::new(|| on_path("git-lfs").is_some());

const SETTINGS: [(&str, &str); 10] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("core.quotePath", "false"),
    ("core.fsync", "loose-object,reference"),
    ("core.compression", "1"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("submodule.recurse", "false"),
    ("fetch.recurseSubmodules", "false"),
    ("push.recurseSubmodules", "no"),
];

/// One git command. Get it from a [`Repository`](crate::repository::Repository) or a
/// [`Worktree`](crate::worktree::Worktree). A caller's text goes after `--`, behind a prefix such as `refs/heads/`,
/// or into [`Git::input`].
#[must_use]
pub struct Git {
    command: Command,
    name: &'static str,
    settings: usize,
    input: Option<Vec<u8>>,
    patience: Duration,
    limit: usize,
    limit_after: Option<(&'static [u8], usize)>,
}

pub struct Output {
    /// -1 if git was killed, and absent if it was stopped at the limit.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    /// Whether git was stopped at [`Git::limit`].
    pub cut: bool,
    stderr: Vec<u8>,
    name: &'static str,
}

impl Git {
    /// `git OPTIONS NAME`, outside any repository unless the options name one.
    pub fn new(options: &[&OsStr], name: &'static str) -> Self {
        let mut command = Command::new(&*GIT);
        command.args(options).arg(name).current_dir("/").process_group(0).env_clear();
        for name in ["PATH", "HOME", "XDG_CONFIG_HOME", "TMPDIR"] {
            command.envs(env::var_os(name).map(|value| (name, value)));
        }
        command.envs([
            ("LC_ALL", "C"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_EDITOR", "true"),
            ("GIT_LFS_SKIP_SMUDGE", "1"),
            ("GIT_COMMITTER_NAME", "rivetd"),
            ("GIT_COMMITTER_EMAIL", "rivetd@localhost"),
        ]);
        let patience = Duration::from_secs(600);
        let git =
            Self { command, name, settings: 0, input: None, patience, limit: usize::MAX, limit_after: None };
        let git =
            SETTINGS.into_iter().chain(lfs_filter()).fold(git, |git, (key, value)| git.config(key, value));
        git.config("core.bigFileThreshold", BIG_FILE.to_string()).author("rivetd", "rivetd@localhost")
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Ends the options, and names files or folders.
    pub fn paths(self, paths: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arg("--").args(paths)
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Overrides a setting. It travels in the environment, which other users cannot see.
    pub fn config(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let number = self.settings;
        self.settings += 1;
        self.env(format!("GIT_CONFIG_KEY_{number}"), key).env(format!("GIT_CONFIG_VALUE_{number}"), value)
    }

    pub fn author(self, name: &str, email: &str) -> Self {
        self.env("GIT_AUTHOR_NAME", name).env("GIT_AUTHOR_EMAIL", email)
    }

    /// Uses another index than the agent's.
    pub fn index(self, path: impl AsRef<Path>) -> Self {
        self.env("GIT_INDEX_FILE", path.as_ref())
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into()), ..self }
    }

    /// How long git may go without printing anything.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Stops git once it has printed this many bytes.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Once git has printed `mark`, the limit is this many bytes more.
    pub fn limit_after(self, mark: &'static [u8], limit: usize) -> Self {
        Self { limit_after: Some((mark, limit)), ..self }
    }

    /// What git printed, or its reason for failing.
    pub async fn run(self) -> Result<Vec<u8>, Failure> {
        Ok(self.output().await?.checked()?.stdout)
    }

    /// The same, as text without the final line break.
    pub async fn text(self) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.run().await?).trim_end_matches('\n').into())
    }

    pub async fn sha(self) -> Result<Sha, Failure> {
        self.text().await?.parse()
    }

    /// For commands that answer "no" with the status 1.
    pub async fn maybe(self) -> Result<Option<String>, Failure> {
        let output = self.output().await?;
        if output.code == Some(1) {
            return Ok(None);
        }
        Ok(Some(String::from_utf8_lossy(&output.checked()?.stdout).trim_end_matches('\n').into()))
    }

    /// Fails only if git cannot be started or goes silent.
    pub async fn output(mut self) -> Result<Output, Failure> {
        let name = self.name;
        self.command.env("GIT_CONFIG_COUNT", self.settings.to_string());
        self.command.stdin(if self.input.is_some() { Stdio::piped() } else { Stdio::null() });
        let child = self.command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(|error| {
            failed(format!("git {name} could not be started: {error}"))
                .hint("The worker needs git 2.36 or later.")
        })?;
        let mut group = Group(child);
        let (stdin, input) = (group.0.stdin.take(), self.input.take());
        let feed = async {
            if let Some((mut stdin, input)) = stdin.zip(input) {
                // If git stops reading, its status says why.
                _ = stdin.write_all(&input).await;
            }
            std::future::pending().await
        };
        let output = tokio::select! {
            output = self.collect(&mut group.0) => output,
            never = feed => never,
        };
        output.map_err(|error| failed(format!("git {name} failed: {error}")))
    }

    async fn collect(&self, child: &mut Child) -> io::Result<Output> {
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let mut output = Output { code: None, stdout: vec![], cut: false, stderr: vec![], name: self.name };
        let (mut printing, mut complaining) = (true, true);
        let (mut limit, mut limit_after) = (self.limit, self.limit_after);
        while printing || complaining || output.code.is_none() {
            let seen = output.stdout.len();
            output.stdout.reserve(16 << 10);
            // Once git has exited, a pipe is only open because a helper that outlives it (ssh's master) holds it.
            let exited = output.code.is_some();
            let patience = if exited && !printing { Duration::from_millis(200) } else { self.patience };
            tokio::select! {
                biased;
                read = stdout.read_buf(&mut output.stdout), if printing => printing = read? > 0,
                read = stderr.read_buf(&mut output.stderr), if complaining => complaining = read? > 0,
                status = child.wait(), if !exited => output.code = Some(status?.code().unwrap_or(-1)),
                () = tokio::time::sleep(patience) => match exited && !printing {
                    true => break,
                    false => return Err(io::Error::other(format!("no answer for {patience:?}"))),
                },
            }
            output.stderr.drain(..output.stderr.len().saturating_sub(16 << 10));
            if let Some((mark, more)) = limit_after {
                let from = seen.saturating_sub(mark.len());
                if let Some(at) = memchr::memmem::find(&output.stdout[from..], mark) {
                    (limit, limit_after) = (from + at + mark.len() + more, None);
                }
            }
            if output.stdout.len() > limit {
                output.stdout.truncate(limit);
                output.cut = true;
                break;
            }
        }
        Ok(output)
    }
}

impl Output {
    pub fn checked(self) -> Result<Self, Failure> {
        if self.code == Some(0) || self.cut { Ok(self) } else { Err(self.failure()) }
    }

    pub fn failure(&self) -> Failure {
        failed(format!("git {} failed: {}", self.name, self.reason()))
    }

    /// The end of what git said, without its progress meters.
    pub fn reason(&self) -> String {
        let said = String::from_utf8_lossy(&self.stderr);
        let lines = said.lines().filter(|line| !line.contains('\r') && !line.trim().is_empty());
        let lines: Vec<_> = lines.map(|line| &line[..line.floor_char_boundary(400)]).collect();
        match lines.len() {
            0 => format!("it exited with {}", self.code.unwrap_or(-1)),
            count => lines[count.saturating_sub(8)..].join("\n"),
        }
    }
}

/// git and its helpers.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // There is no id once git is reaped. On this signal, unlike SIGKILL, it removes its lock files.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            _ = rustix::process::kill_process_group(leader, Signal::TERM);
        }
    }
}

/// Without git-lfs, its files are left as pointers, whatever the user's configuration requires.
pub(crate) fn lfs_filter() -> [(&'static str, &'static str); 4] {
    let command = |command| if *HAS_LFS { command } else { "" };
    [
        ("filter.lfs.process", command("git-lfs filter-process")),
        ("filter.lfs.clean", command("git-lfs clean -- %f")),
        ("filter.lfs.smudge", command("git-lfs smudge -- %f")),
        ("filter.lfs.required", if *HAS_LFS { "true" } else { "false" }),
    ]
}

pub fn failed(message: impl Into<String>) -> Failure {
    Failure::new(Code::GitFailed, message)
}

/// The fields of `-z` output. One that was cut off is left out.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split_inclusive(|&byte| byte == 0).filter_map(|field| field.strip_suffix(b"\0"))
}

/// Input for `-z --stdin`.
pub fn joined(paths: impl IntoIterator<Item: AsRef<OsStr>>) -> Vec<u8> {
    paths.into_iter().fold(vec![], |mut input, path| {
        input.extend(path.as_ref().as_bytes().iter().chain(b"\0"));
        input
    })
}

/// A path that git printed. It need not be UTF-8.
pub fn path(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).into()
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    let runnable = |path: &PathBuf| {
        path.is_absolute() && path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(program)).find(runnable)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn script(text: &str) -> Git {
        Git::new(&[], "script").config("alias.script", format!("!{text}"))
    }

    #[tokio::test]
    async fn a_failure_gives_the_reason_without_progress() {
        let failure = script(r"printf '1%%\r2%%\nfatal: no\n' >&2; exit 3").run().await.unwrap_err();
        assert_eq!(failure.message, "git script failed: fatal: no");
    }

    #[tokio::test]
    async fn endless_output_stops_at_the_limit() {
        let output = script("yes").limit(100_000).output().await.unwrap();
        assert_eq!((output.cut, output.stdout.len()), (true, 100_000));
    }

    #[tokio::test]
    async fn input_larger_than_a_pipe_comes_back() {
        assert_eq!(script("cat").input(vec![7; 1 << 20]).run().await.unwrap(), vec![7; 1 << 20]);
    }

    #[tokio::test]
    async fn a_remote_that_never_answers_is_given_up() {
        let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("git://{}/x", mute.local_addr().unwrap());
        let git = Git::new(&[], "ls-remote").arg(url).patience(Duration::from_millis(200));
        assert_eq!(git.run().await.unwrap_err().message, "git ls-remote failed: no answer for 200ms");
    }
}
