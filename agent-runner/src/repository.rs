//! The worker's own clone of a repository.
//!
//! Agents reach the clone through their worktrees, so its configuration may be theirs: a filter, a credential helper,
//! a rewritten URL. The worker therefore looks at it through a second git folder, the view, which links to the same
//! objects and refs but has a configuration of its own.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use domain::{Failure, RepoId, Sha, bus::Remote};

use crate::{
    disk::{self, At, Lock},
    git::{
        self, Git, Tip, failed,
        refs::{self, Found},
    },
};

/// In the clone: whether agents' git uses LFS. It is written anew for each checkout that has such files.
pub(crate) const LFS_CONFIG: &str = "lfs.config";
const ALL_BRANCHES: &str = "+refs/heads/*:refs/remotes/origin/*";

#[derive(Clone, Debug)]
pub struct Repository {
    dir: PathBuf,
}

impl Repository {
    pub fn at(worker_dir: &Path, repo: RepoId) -> Self {
        Self { dir: worker_dir.join("repos").join(repo.as_str()) }
    }

    pub fn all(worker_dir: &Path) -> Vec<Self> {
        let dirs = fs::read_dir(worker_dir.join("repos")).into_iter().flatten().flatten();
        dirs.map(|entry| Self { dir: entry.path() }).filter(Self::exists).collect()
    }

    /// The bare clone, which worktrees belong to.
    pub fn git_dir(&self) -> PathBuf {
        self.dir.join("git")
    }

    pub fn exists(&self) -> bool {
        self.view().exists()
    }

    pub(crate) fn view(&self) -> PathBuf {
        self.dir.join("view")
    }

    /// A command that needs no worktree.
    pub fn git(&self, name: &'static str) -> Git {
        Git::new(&["--git-dir".as_ref(), self.view().as_ref()], name)
    }

    /// To be held for steps that concern the whole clone. [`Self::fetch`] takes it itself.
    pub async fn lock(&self) -> Result<Lock, Failure> {
        disk::make_dir(&self.dir)?;
        Lock::take(&self.dir.join("lock")).await
    }

    /// Where a new task starts: the source's branch, or its default one, as it is now.
    pub async fn base(&self, remote: &Remote, branch: Option<&str>) -> Result<Tip, Failure> {
        if let Some(tip) = self.fetch(remote, branch).await? {
            return Ok(tip);
        }
        let has_commits = git::look_up(remote, None).await.map_or(true, |tip| tip.is_some());
        Err(match branch.filter(|_| has_commits) {
            Some(branch) => failed(format!("the repository has no branch {branch:?}")),
            None => failed("the repository is empty").hint("Make a first commit, then send a message."),
        })
    }

    /// Brings a branch up to date under [`tracking`], cloning first if need be. `None` if the source lacks it.
    pub async fn fetch(&self, remote: &Remote, branch: Option<&str>) -> Result<Option<Tip>, Failure> {
        let Some(tip) = git::look_up(remote, branch).await? else { return Ok(None) };
        let name = tracking(&tip.branch);
        let current = async || self.exists() && self.resolve(&name).await == Ok(Some(tip.commit));
        if current().await {
            return Ok(Some(tip));
        }
        let _lock = self.lock().await?;
        if !self.exists() {
            self.create(remote, tip.commit).await?;
        } else if current().await {
            return Ok(Some(tip));
        }
        // Pruning comes first, which makes room for a branch `x/y` where there was an `x`.
        let options = ["--progress", "--prune", "--update-shallow", "--no-write-fetch-head", "--"];
        let fetch = self.git("fetch").remote(remote).config("fetch.pruneTags", "false").args(options);
        fetch.args([&remote.source, ALL_BRANCHES]).run().await?;
        Ok(self.resolve(&name).await?.map(|commit| Tip { commit, ..tip }))
    }

    /// What a full ref name such as `refs/heads/x` points to.
    pub async fn resolve(&self, name: &str) -> Result<Option<Sha>, Failure> {
        match refs::read(&self.git_dir(), name) {
            Found::Commit(commit) => Ok(Some(commit)),
            Found::Absent => Ok(None),
            Found::AskGit => {
                let found = self.git("rev-parse").args(["-q", "--verify", name]).maybe().await?;
                found.map(|commit| commit.parse()).transpose()
            }
        }
    }

    pub async fn is_ancestor(&self, older: Sha, newer: Sha) -> Result<bool, Failure> {
        let ask = || self.git("merge-base").args(["--is-ancestor", older.as_str(), newer.as_str()]).maybe();
        Ok(older == newer || ask().await?.is_some())
    }

    /// Packs the clone if git finds that it has grown untidy. Safe beside any other work, and keeps every checkpoint.
    pub async fn tidy(&self) -> Result<(), Failure> {
        let gc = self.git("gc").config("gc.auto", "6700").config("gc.autoDetach", "false");
        gc.args(["--auto", "--quiet"]).patience(Duration::from_secs(3600)).run().await.map(drop)
    }

    /// Makes a view in the empty folder `dir`.
    pub(crate) fn make_view(&self, dir: &Path, config: &Path) -> Result<(), Failure> {
        for name in ["objects", "refs", "packed-refs", "shallow", "logs", "worktrees", "lfs"] {
            symlink(Path::new("../git").join(name), dir.join(name)).at(dir)?;
        }
        fs::write(dir.join("HEAD"), "ref: refs/heads/rivetd\n").at(dir)?;
        fs::copy(config, dir.join("config")).map(drop).at(config)
    }

    /// A folder beside the clone that is removed when dropped.
    pub(crate) fn scratch(&self) -> Result<tempfile::TempDir, Failure> {
        tempfile::tempdir_in(&self.dir).at(&self.dir)
    }

    /// The view comes last, so a clone that has one is whole.
    async fn create(&self, remote: &Remote, any_commit: Sha) -> Result<(), Failure> {
        let (clone, config) = (self.git_dir(), self.git_dir().join("config"));
        let format = if any_commit.as_str().len() == 64 { "sha256" } else { "sha1" };
        // It may be left from an attempt that was cut off.
        disk::remove(&config)?;
        let init = Git::new(&[], "init").env("GIT_DEFAULT_REF_FORMAT", "files");
        init.args(["-q", "--bare", "--template=", "--object-format", format]).arg(&clone).run().await?;
        for name in ["logs", "worktrees", "lfs", "info"] {
            disk::make_dir(&clone.join(name))?;
        }
        let users = |key: &str| git::in_source(Path::new("/"), "config").args(["--path", key]).maybe();
        let (ignores, email) = tokio::try_join!(users("core.excludesFile"), users("user.email"))?;
        let quoted = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut text = fs::read_to_string(&config).at(&config)?;
        text +=
            &format!("[remote \"origin\"]\nurl = \"{}\"\nfetch = {ALL_BRANCHES}\n", quoted(&remote.source));
        // An agent's commit must not start work on the whole clone, which is killed when its turn ends.
        text += "[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        text.extend(ignores.map(|file| format!("[core]\nexcludesFile = \"{}\"\n", quoted(&file))));
        text.extend(email.is_none().then_some("[user]\nname = rivetd agent\nemail = rivetd@localhost\n"));
        text += &format!("[include]\npath = {LFS_CONFIG}\n");
        disk::write(&config, text)?;
        let view = self.scratch()?;
        self.make_view(view.path(), &config)?;
        fs::rename(view.keep(), self.view()).at(&self.dir)
    }
}

/// The ref that holds the source's branch as last fetched.
pub fn tracking(branch: &str) -> String {
    format!("refs/remotes/origin/{branch}")
}
