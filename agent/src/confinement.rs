//! Keeping a task's processes away from the server's files, with bubblewrap.
//!
//! There are two layers. A *command* runs with a read-only view of the machine, an empty home, no other
//! process in sight and perhaps no network. A *provider* must reach its model and its own files, so it only has
//! the hidden paths covered: that is what stops the reads and hooks which it runs without asking.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::error::Doing;
use crate::permissions::resolve;
use crate::session::{Roster, private_dir};
use crate::{Error, Kind, Options, Result, basic_env, process};

/// What the server's user keeps in its home directory to reach forges and databases.
const CREDENTIALS: &str = ".ssh .gnupg .netrc .git-credentials .config/git/credentials .config/gh .config/tea \
    .pgpass .docker .kube .cargo/credentials.toml";
/// What commands see of the home directory, besides the directories on `PATH`.
const TOOLCHAINS: &str = ".rustup .cargo/bin .cargo/config.toml .pyenv .nvm .volta .bun/bin .deno/bin .rbenv .asdf \
    .sdkman .ghcup .nix-profile miniconda3 miniforge3 anaconda3 .local/bin .local/lib .local/share/mise .local/share/uv/python .local/share/uv/tools \
    .local/pipx .local/share/pipx .local/share/pypoetry .local/share/fnm";
/// What the programs in a `bin` on `PATH` need of the folders beside it.
const BESIDE_BIN: &str = "lib lib64 libexec pyvenv.cfg";
/// Package caches. Without the network commands read the user's; with it they fill their own.
const CACHES: &str = ".cargo/registry .cargo/git .npm .m2/repository .gradle/caches go/pkg/mod";
const PASSWD: &str = "/etc/passwd";
/// Where sockets and other people's files lie.
const EMPTIED: [&str; 7] = ["/run", "/var/run", "/tmp", "/var/tmp", "/home", "/root", "/Users"];

/// What one checkout's processes may not touch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    /// Files and directories that are out of sight, except for the working directory, `scratch` and `git_dirs`.
    pub hidden: Vec<PathBuf>,
    /// The checkout's git directories, which commands may read.
    pub git_dirs: Vec<PathBuf>,
    /// Holds temporary files and caches between commands. Created on demand; the caller deletes it.
    pub scratch: PathBuf,
    /// Whether commands have the network.
    pub network: bool,
    /// `None` where bubblewrap does not work. Then only the permission rules keep to `hidden`.
    bwrap: Option<PathBuf>,
}

impl Confinement {
    /// Hides sessions' sockets and the user's credentials as well as `hidden`. No network.
    pub fn new(mut hidden: Vec<PathBuf>, git_dirs: Vec<PathBuf>, scratch: PathBuf) -> Self {
        hidden.extend(Roster::user_sockets().filter(|dir| private_dir(dir).is_ok()));
        hidden.extend(std::env::home_dir().iter().flat_map(|home| under(home, CREDENTIALS)));
        Self { hidden, git_dirs, scratch, network: false, bwrap: Self::check().ok() }
    }

    /// Where bubblewrap is, or why it cannot be used and how to fix that. Tried once for each process.
    pub fn check() -> Result<PathBuf> {
        static CHECKED: LazyLock<Result<PathBuf, String>> = LazyLock::new(try_bubblewrap);
        CHECKED.clone().map_err(Error::new)
    }

    /// Leaves only the permission rules to keep to `hidden`, as where bubblewrap does not work.
    pub fn unenforced(self) -> Self {
        Self { bwrap: None, ..self }
    }

    /// Whether processes really are confined.
    pub fn is_enforced(&self) -> bool {
        self.bwrap.is_some()
    }

    /// What a model has to know, or it spends its turn on finding out. `None` unless enforced.
    pub(crate) fn briefing(&self) -> Option<String> {
        let network = if self.network { "" } else { " They have no network." };
        self.is_enforced().then(|| format!(
            "Your shell commands run in a sandbox. Each starts in the working directory, and can write only there \
             and to $TMPDIR.{network} Whatever a command starts ends with it, so start a server and use it in one \
             command. Git is read-only: do not commit, since that is done for you later."
        ))
    }

    /// Where commands keep temporary files, which the file tools may use as freely as the checkout.
    pub(crate) fn temp_dir(&self) -> PathBuf {
        self.scratch.join("tmp")
    }

    /// `program` as a command that may write only to `cwd` and the scratch space, or as it is where bubblewrap
    /// does not work. The caller adds arguments, and sets a clean environment.
    pub fn command(&self, cwd: &Path, program: impl Into<OsString>) -> Result<Command> {
        Ok(command_of(self.command_prefix(cwd)?.into_iter().chain([program.into()]), cwd))
    }

    /// The provider's program with the hidden paths covered.
    pub(crate) fn provider(&self, options: &Options, program: PathBuf) -> Result<Command> {
        let mut words = Vec::new();
        if let Some(bwrap) = &self.bwrap {
            let mut mounts = Mounts::default();
            self.hidden.iter().for_each(|path| mounts.cover(path));
            self.own_files(options, &program).for_each(|file| mounts.show_again(file));
            private_dir(&self.scratch)?;
            let own =
                [&options.cwd, &self.scratch].into_iter().chain(&options.state_dir).chain(&self.git_dirs);
            own.for_each(|path| mounts.bind("--bind", path, path));
            // Codex has no setting for its shell, but takes the login shell.
            if options.kind == Kind::Codex
                && let Some(users) = self.users(options)?
            {
                mounts.bind("--ro-bind", &users, Path::new(PASSWD));
            }
            words = [bwrap.into()].into_iter().chain(provider_flags()).chain(mounts.into_words()).collect();
            words.push("--".into());
        }
        Ok(command_of(words.into_iter().chain([program.into()]), &options.cwd))
    }

    /// The program and the files that its `command` names, such as a script kept in the data directory.
    /// Credentials, and files that are hidden by name, are not among them.
    fn own_files<'a>(&self, options: &'a Options, program: &'a Path) -> impl Iterator<Item = &'a Path> {
        let mut secrets: Vec<_> = self.hidden.iter().filter(|path| path.is_file()).cloned().collect();
        secrets.extend(std::env::home_dir().iter().flat_map(|home| under(home, CREDENTIALS)));
        let secrets: Vec<_> = secrets.iter().filter_map(|path| resolve(path)).collect();
        let is_open = move |file: PathBuf| !secrets.iter().any(|secret| file.starts_with(secret));
        let named = options.config.command.iter().skip(1).map(Path::new).chain([program]);
        named.filter(move |file| file.is_absolute() && file.is_file() && resolve(file).is_some_and(&is_open))
    }

    /// Writes a stand-in for `bash` that confines what it runs and passes on only the basic variables.
    pub(crate) fn shell(&self, options: &Options) -> Result<Option<PathBuf>> {
        let Some(bash) = self.bash(options) else { return Ok(None) };
        let words = self.command_prefix(&options.cwd)?.into_iter().chain([bash.clone().into()]);
        let words: Vec<String> = words.map(|word| word.to_string_lossy().into()).collect();
        let run = shlex::try_join(words.iter().map(String::as_str)).map_err(Error::new)?;
        let kept: Vec<_> =
            options.env.keys().filter(|name| crate::settings::is_basic(name)).cloned().collect();
        let kept = kept.join(" ").replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != ' ', "");
        // Unset before bubblewrap starts, since the sandbox can read its environment in /proc.
        let script = format!(
            "#!{}\nfor name in $(compgen -e); do [[ ' {kept} ' == *\" $name \"* ]] || unset \"$name\"; done\n\
             exec {run} \"$@\"\n",
            bash.display()
        );
        install(&self.shell_path(), &script)?;
        Ok(Some(self.shell_path()))
    }

    /// What the stand-in runs. Without it there is no stand-in, and an agent's commands are not confined.
    pub(crate) fn bash(&self, options: &Options) -> Option<PathBuf> {
        process::find("bash", options).filter(|_| self.is_enforced())
    }

    /// Whether `program` is the stand-in for `bash`.
    pub(crate) fn is_shell(&self, program: &str) -> bool {
        self.is_enforced() && self.shell_path().as_os_str() == program
    }

    fn shell_path(&self) -> PathBuf {
        self.scratch.join("bin/bash")
    }

    /// Writes a list of users in which this one's login shell is the stand-in.
    fn users(&self, options: &Options) -> Result<Option<PathBuf>> {
        let Some(shell) = self.shell(options)? else { return Ok(None) };
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let variable = |name| options.env.get(name).map_or("agent", String::as_str);
        let first = format!("{}:x:{uid}:{gid}::{}:{}\n", variable("USER"), variable("HOME"), shell.display());
        let path = shell.with_file_name("passwd");
        install(&path, &(first + &std::fs::read_to_string(PASSWD).unwrap_or_default()))?;
        Ok(Some(path))
    }

    /// Whether a path, with its links already resolved, is one that an agent in `cwd` may not touch at all.
    pub(crate) fn hides(&self, cwd: &Path, path: &Path) -> bool {
        let holds = |dir: &Path| resolve(dir).is_some_and(|dir| path.starts_with(dir));
        let secret = self.hidden.iter().any(|dir| holds(dir)) || path.starts_with("/proc");
        secret && !holds(cwd) && !holds(&self.temp_dir())
    }

    fn command_prefix(&self, cwd: &Path) -> Result<Vec<OsString>> {
        let Some(bwrap) = &self.bwrap else { return Ok(Vec::new()) };
        // Commands get the scratch space's parts but not its root, so they cannot swap a part for a link.
        let part = |name: &str| -> Result<PathBuf> {
            let dir = self.scratch.join(name);
            private_dir(&dir)?;
            Ok(dir.canonicalize()?)
        };
        let mut mounts = Mounts::default();
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok()).filter(|home| home != "/");
        let emptied =
            EMPTIED.map(PathBuf::from).into_iter().chain(home.clone()).chain([std::env::temp_dir()]);
        emptied.chain(self.hidden.clone()).for_each(|path| mounts.cover(&path));

        let mut tools = installed_tools(home.as_deref());
        if let Some(home) = &home {
            mounts.bind("--bind", &part("cache")?, &home.join(".cache"));
            for cache in CACHES.split(' ') {
                if self.network {
                    mounts.bind("--bind", &part(&cache.replace('/', "-"))?, &home.join(cache));
                } else {
                    tools.push(home.join(cache));
                }
            }
        }
        tools.retain(|tool| {
            tool.canonicalize().is_ok_and(|tool| !tool.starts_with(cwd) && !self.hides(cwd, &tool))
        });
        tools.sort();
        tools.dedup_by(|inner, outer| inner.starts_with(outer));
        tools.iter().for_each(|tool| mounts.show_again(tool));

        let mut shown = self.git_dirs.clone();
        // Git follows this file, so it must keep pointing where it does.
        shown.extend(Some(cwd.join(".git")).filter(|git| !git.is_symlink()));
        shown.iter().for_each(|path| mounts.bind("--ro-bind", path, path));
        // git-lfs writes there even for a `git status`.
        self.git_dirs.iter().for_each(|dir| mounts.cover(&dir.join("lfs")));
        let tmp = part("tmp")?;
        mounts.bind("--bind", cwd, cwd);
        mounts.bind("--bind", &tmp, &tmp);
        // A mount point inside a directory that commands keep could be swapped for a link as well.
        if !mounts.any_below(Path::new("/tmp")) {
            mounts.bind("--bind", &tmp, Path::new("/tmp"));
        }

        let mut words: Vec<OsString> = [bwrap.into()].into_iter().chain(command_flags()).collect();
        words.extend(self.network.then(|| "--share-net".into()));
        words.extend(mounts.into_words());
        words.extend(["--setenv".into(), "TMPDIR".into(), tmp.into(), "--".into()]);
        Ok(words)
    }
}

/// Puts a script in place at once, since another of the task's sessions may be running the old one.
pub(crate) fn install(path: &Path, text: &str) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    private_dir(dir)?;
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(PermissionsExt::from_mode(0o700))?;
        Ok(file.into_temp_path().persist(path)?)
    };
    write().doing(|| format!("cannot write {}", path.display()))
}

/// Bubblewrap's mounts, by where they land.
#[derive(Default)]
struct Mounts(Vec<(PathBuf, Vec<OsString>)>);

impl Mounts {
    fn cover(&mut self, path: &Path) {
        let Some(path) = path.canonicalize().ok().filter(|path| path != "/") else { return };
        let words =
            if path.is_dir() { vec!["--tmpfs".into()] } else { words("--ro-bind /dev/null").collect() };
        self.0.push((path, words));
    }

    fn bind(&mut self, how: &str, source: &Path, target: &Path) {
        if let Some((source, target)) = source.canonicalize().ok().zip(resolve(target)) {
            self.0.push((target, vec![format!("{how}-try").into(), source.into()]));
        }
    }

    /// Makes a covered path readable, under its own name and, if that is a link, under its real one.
    fn show_again(&mut self, path: &Path) {
        let Ok(real) = path.canonicalize() else { return };
        for name in [path, &real] {
            let mut covers = self.0.iter().filter(|(_, how)| how[0] == "--tmpfs").map(|(cover, _)| cover);
            // Never a cover as a whole, as with a home directory that is on `PATH`.
            if covers.clone().any(|cover| name.starts_with(cover)) && !covers.any(|cover| *cover == real) {
                self.0.push((name.into(), vec!["--ro-bind-try".into(), real.clone().into()]));
            }
        }
    }

    fn any_below(&self, dir: &Path) -> bool {
        self.0.iter().any(|(target, _)| target.starts_with(dir) && target != dir)
    }

    /// Outer ones first, so that the most particular mount decides.
    fn into_words(mut self) -> impl Iterator<Item = OsString> {
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        self.0.dedup();
        self.0.into_iter().flat_map(|(target, words)| words.into_iter().chain([target.into()]))
    }
}

/// Where the programs that commands run may be installed, and the resolver's settings, which often lie in `/run`.
fn installed_tools(home: Option<&Path>) -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let mut tools: Vec<_> = std::env::split_paths(&variable("PATH")).collect();
    let prefixes = tools.iter().filter(|dir| dir.ends_with("bin")).filter_map(|dir| dir.parent());
    tools.extend(Vec::from_iter(prefixes.flat_map(|prefix| under(prefix, BESIDE_BIN))));
    tools.extend(
        ["RUSTUP_HOME", "GOROOT", "JAVA_HOME", "PYENV_ROOT", "NVM_DIR"].map(|name| variable(name).into()),
    );
    tools.extend(["/etc/resolv.conf", "/home/linuxbrew"].map(PathBuf::from));
    tools.extend(home.into_iter().flat_map(|home| under(home, TOOLCHAINS)));
    tools.retain(|tool| tool.is_absolute());
    tools
}

fn command_flags() -> impl Iterator<Item = OsString> {
    words(
        "--unshare-all --unshare-user --cap-drop ALL --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc",
    )
}

/// A user namespace of its own keeps it from the server's environment and files by way of `/proc`.
fn provider_flags() -> impl Iterator<Item = OsString> {
    // Root needs this one capability to make the commands' namespace inside the provider's.
    let nesting = rustix::process::geteuid().is_root().then_some("--cap-add CAP_SETFCAP");
    words("--unshare-user --cap-drop ALL --die-with-parent --dev-bind / /")
        .chain(nesting.into_iter().flat_map(words))
}

/// Runs one layer inside the other, as an outside agent's commands do.
fn try_bubblewrap() -> Result<PathBuf, String> {
    let path = std::env::var("PATH").unwrap_or_default();
    let bwrap = process::find_on(&path, "bwrap")
        .ok_or("bubblewrap is not installed: on Linux, install the package `bubblewrap`")?;
    let mut trial = std::process::Command::new(&bwrap);
    trial.args(provider_flags()).arg(&bwrap).args(command_flags()).args(["/bin/sh", "-c", ":"]);
    let output = trial.env_clear().envs(basic_env()).current_dir("/").stdin(Stdio::null()).output();
    match output.map_err(|error| format!("cannot run {}: {error}", bwrap.display()))? {
        output if output.status.success() => Ok(bwrap),
        output => Err(format!(
            "bubblewrap does not work here ({}): allow this user to make nested user namespaces",
            String::from_utf8_lossy(&output.stderr).trim()
        )),
    }
}

fn command_of(mut words: impl Iterator<Item = OsString>, cwd: &Path) -> Command {
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(cwd);
    command
}

fn words(text: &str) -> impl Iterator<Item = OsString> {
    text.split(' ').map(OsString::from)
}

fn under(dir: &Path, names: &str) -> impl Iterator<Item = PathBuf> {
    names.split(' ').map(move |name| dir.join(name))
}
