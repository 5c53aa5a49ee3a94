//! Talking to a repository's source.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use domain::{
    Failure, Sha,
    bus::{Credentials, Remote},
};
use url::Url;

use super::{Git, failed, refs};

/// What `repo add` was pointed at.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// The URL, or the absolute path of the main checkout or bare repository.
    pub source: String,
    pub name: String,
    /// Absent while the repository is empty.
    pub default_branch: Option<String>,
    pub local: bool,
}

/// Where a branch of the source is.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Tip {
    pub branch: String,
    pub commit: Sha,
}

pub async fn inspect(source: &str, credentials: Option<&Credentials>) -> Result<Source, Failure> {
    let given = source.trim();
    if given.is_empty() || given.starts_with('-') || given.contains(char::is_control) {
        return Err(Failure::invalid("expected the path or URL of a git repository"));
    }
    let (source, default_branch, local) = match local_path(given)? {
        Some(path) => {
            let top = top_level(&path).await?;
            require_whole(&top).await?;
            let default_branch = local_default(&top).await?;
            (top, default_branch, true)
        }
        None => {
            let remote = Remote { source: given.into(), credentials: credentials.cloned() };
            let default_branch = look_up(&remote, None).await?.map(|tip| tip.branch);
            (remote.source, default_branch, false)
        }
    };
    let name = source.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
    let name = name.rsplit(['/', ':']).next().filter(|name| !name.is_empty()).unwrap_or("repository").into();
    Ok(Source { source, name, default_branch, local })
}

/// Asks the source for a branch, or for its default one. `None` if it has no such branch.
pub async fn look_up(remote: &Remote, branch: Option<&str>) -> Result<Option<Tip>, Failure> {
    let list = async |options: &[&str], pattern: &str| {
        let git = Git::new(&[], "ls-remote").remote(remote).patience(Duration::from_secs(20));
        let listing = git.args(options).args(["--", &remote.source, pattern]).text().await;
        listing.map_err(|failure| match failure.message.contains("terminal prompts disabled") {
            true => failure.hint("It wants a password. Give the forge a token, or the worker an SSH key."),
            false => failure,
        })
    };
    if let Some(branch) = branch {
        let source = Path::new(&remote.source);
        for git_dir in [source.join(".git"), source.into()].iter().filter(|dir| dir.is_absolute()) {
            if git_dir.join("objects").is_dir()
                && let refs::Found::Commit(commit) = refs::read(git_dir, &format!("refs/heads/{branch}"))
            {
                return Ok(Some(Tip { branch: branch.into(), commit }));
            }
        }
        let listing = list(&["--heads"], &format!("refs/heads/{branch}")).await?;
        return Ok(tips(&listing).find(|tip| tip.branch == branch));
    }
    // A checkout that was empty when it was added has no default on record, and its `HEAD` wanders with its user.
    if remote.source.starts_with('/') && Path::new(&remote.source).join(".git").exists() {
        let mut tips: Vec<_> = tips(&list(&["--heads"], "refs/heads/*").await?).collect();
        if let Some(index) = usual(&tips) {
            return Ok(Some(tips.swap_remove(index)));
        }
    }
    let listing = list(&["--symref"], "HEAD").await?;
    let mut head = listing.lines().filter_map(|line| line.strip_suffix("\tHEAD"));
    let branch = head.clone().find_map(|line| line.strip_prefix("ref: refs/heads/"));
    if let Some((branch, commit)) = branch.zip(head.find_map(|line| line.parse().ok())) {
        return Ok(Some(Tip { branch: branch.into(), commit }));
    }
    // `HEAD` is detached, or names a branch that was never pushed.
    let mut tips: Vec<_> = tips(&list(&["--heads"], "refs/heads/*").await?).collect();
    match usual(&tips).or((tips.len() == 1).then_some(0)) {
        None if !tips.is_empty() => Err(failed("the repository does not say which branch is its default")
            .hint("Point its HEAD at one, or name a base branch.")),
        found => Ok(found.map(|index| tips.swap_remove(index))),
    }
}

impl Git {
    /// Lets the command reach a remote as the worker's user would, with that user's SSH keys, proxies and git
    /// configuration. Credentials go to the source's own host alone, and no helper gets to store them.
    pub fn remote(mut self, remote: &Remote) -> Self {
        self.command.env_remove("GIT_CONFIG_GLOBAL").env_remove("GIT_CONFIG_NOSYSTEM");
        self.command.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_for_remotes)));
        let git = self.env("GIT_ASKPASS", "").env("SSH_ASKPASS", "").env("SSH_ASKPASS_REQUIRE", "force");
        let git = git.env("GCM_INTERACTIVE", "never").patience(Duration::from_secs(120));
        let origin = Url::parse(&remote.source).ok().map(|url| url.origin()).filter(|it| it.is_tuple());
        let Some((origin, credentials)) = origin.zip(remote.credentials.as_ref()) else { return git };
        let helper =
            r#"!f() { printf 'username=%s\npassword=%s\n' "$FORGE_USERNAME" "$FORGE_PASSWORD"; }; f"#;
        let key = format!("credential.{}.helper", origin.ascii_serialization());
        git.config(&key, "")
            .config(&key, helper)
            .env("FORGE_USERNAME", &credentials.username)
            .env("FORGE_PASSWORD", &credentials.password)
    }
}

fn is_for_remotes(variable: &str) -> bool {
    const PREFIXES: [&str; 21] = [
        "GIT_SSH",
        "GIT_SSL_",
        "GIT_HTTP_",
        "GIT_PROXY_",
        "GIT_CONFIG_GLOBAL",
        "GIT_CONFIG_SYSTEM",
        "GIT_CONFIG_NOSYSTEM",
        "SSH_A",
        "SSL_CERT_",
        "CURL_CA_",
        "XDG_",
        "DBUS_",
        "KRB5",
        "GH_",
        "GCM_",
        "GNUPGHOME",
        "GPG_",
        "PASSWORD_STORE_",
        "AWS_",
        "USER",
        "LOGNAME",
    ];
    PREFIXES.iter().any(|prefix| variable.starts_with(prefix)) || variable.to_lowercase().ends_with("_proxy")
}

/// The folder that `source` names, or `None` if it is a URL that we accept.
fn local_path(source: &str) -> Result<Option<PathBuf>, Failure> {
    if Path::new(source).exists() {
        return Ok(Some(source.into()));
    }
    let secret = || {
        Failure::invalid("the URL holds a password or token, which would be stored")
            .hint("Take it out, and configure the forge's credentials or an SSH key instead.")
    };
    if source.contains("://") {
        let url = Url::parse(source).map_err(|error| Failure::invalid(format!("this is no URL: {error}")))?;
        let is_token = |user: &str| user.len() >= 32 || user.starts_with("glpat-");
        return match url.scheme() {
            _ if url.password().is_some() || url.query().is_some() || is_token(url.username()) => {
                Err(secret())
            }
            "file" => url.to_file_path().map(Some).map_err(|()| Failure::invalid("a file URL has no host")),
            "https" | "http" | "ssh" | "git" => Ok(None),
            other => Err(Failure::invalid(format!("{other} URLs are not supported: use https or ssh"))),
        };
    }
    // git reads `user@host:path` as SSH, and `helper::address` as a program to run.
    match source.split_once(':').filter(|(host, _)| !host.contains('/')) {
        Some((_, path)) if path.starts_with(':') => Err(Failure::invalid("remote helpers are not supported")),
        Some((host, path)) if !host.contains('@') && path.contains('@') => Err(secret()),
        Some(_) => Ok(None),
        None => Ok(Some(match source.strip_prefix("~/").zip(env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => source.into(),
        })),
    }
}

/// A command in the user's own repository, under the user's own configuration.
pub(crate) fn in_source(folder: &Path, name: &'static str) -> Git {
    let git = Git::new(&[], name).remote(&Remote { source: String::new(), credentials: None });
    git.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0")
}

/// git does not let others fetch what a partial clone would itself have to download.
async fn require_whole(folder: &str) -> Result<(), Failure> {
    let settings = r"^(remote\..*\.partialclonefilter|extensions\.partialclone)$";
    let partial = in_source(Path::new(folder), "config").args(["--local", "--get-regexp", settings]);
    match partial.maybe().await? {
        Some(_) => {
            Err(Failure::invalid(format!("{folder} is a partial clone, which cannot be cloned again"))
                .hint("Add the URL that it came from instead."))
        }
        None => Ok(()),
    }
}

async fn top_level(path: &Path) -> Result<String, Failure> {
    let invalid =
        |why: String| Failure::invalid(format!("{} is not a git repository: {why}", path.display()));
    let folder = path.canonicalize().map_err(|error| invalid(error.to_string()))?;
    if !folder.is_dir() {
        return Err(invalid("it is a file".into()));
    }
    let locate = |what: &str| in_source(&folder, "rev-parse").args(["--path-format=absolute", what]).text();
    let common = locate("--git-common-dir").await.map_err(|failure| invalid(failure.message))?;
    if let Some(main) = common.strip_suffix("/.git") {
        return Ok(main.into());
    }
    // A submodule keeps its git folder elsewhere. A bare repository has no top level, or only linked ones.
    match locate("--show-toplevel").await {
        Ok(top) if locate("--git-dir").await? == common => Ok(top),
        _ => Ok(common),
    }
}

/// A checkout's `HEAD` may be only what its user is working on, so the default of its own origin comes first.
async fn local_default(top: &str) -> Result<Option<String>, Failure> {
    let git = |name| in_source(Path::new(top), name);
    let listing =
        git("for-each-ref").args(["--format=%(objectname)%09%(refname)", "refs/heads"]).text().await?;
    let tips: Vec<_> = tips(&listing).collect();
    for (name, prefix) in [("refs/remotes/origin/HEAD", "refs/remotes/origin/"), ("HEAD", "refs/heads/")] {
        let target = git("symbolic-ref").args(["-q", name]).maybe().await?;
        let branch = target.as_deref().and_then(|target| target.strip_prefix(prefix));
        if tips.iter().any(|tip| Some(&*tip.branch) == branch) {
            return Ok(branch.map(Into::into));
        }
    }
    Ok(tips.get(usual(&tips).unwrap_or(0)).map(|tip| tip.branch.clone()))
}

pub(crate) fn tips(listing: &str) -> impl Iterator<Item = Tip> {
    listing.lines().filter_map(|line| {
        let (commit, branch) = line.split_once("\trefs/heads/")?;
        Some(Tip { branch: branch.into(), commit: commit.parse().ok()? })
    })
}

fn usual(tips: &[Tip]) -> Option<usize> {
    ["main", "master", "trunk"].iter().find_map(|name| tips.iter().position(|tip| tip.branch == *name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_with_secrets_or_programs_are_refused_and_not_echoed() {
        let token = format!("https://ghp_{}@example.com/x", "hunter2".repeat(6));
        for source in ["https://me:hunter2@example.com/x", "me:hunter2@example.com:x", "ext::hunter2", &token]
        {
            assert!(!local_path(source).unwrap_err().message.contains("hunter2"), "{source}");
        }
        for source in ["https://me@example.com/x.git", "git@example.com:o/x.git", "ssh://git@example.com/x"] {
            assert_eq!(local_path(source), Ok(None));
        }
        assert_eq!(local_path("file:///a%20b"), Ok(Some("/a b".into())));
    }
}
