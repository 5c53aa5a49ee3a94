//! What a checkout needs from other places: submodules and LFS files.
//!
//! A task can often do without them, so trouble here is a note for the transcript and not a failure.

use std::path::Path;

use domain::{Failure, bus::Remote};

use super::Worktree;
use crate::{
    disk,
    git::{self, HAS_LFS},
    repository::LFS_CONFIG,
};

/// In the task's folder.
const WANTED: &str = "extras-wanted";

impl Worktree {
    /// Has the next run fetch them again, since files have come from other commits.
    pub fn want_extras(&self) -> Result<(), Failure> {
        disk::write(&self.home.join(WANTED), "")
    }

    pub fn wants_extras(&self) -> bool {
        self.home.join(WANTED).exists()
    }

    /// Only for a checkout whose `.gitmodules` and `.lfsconfig` no agent has touched.
    pub async fn fetch_extras(&self, remote: &Remote) -> Vec<String> {
        let mut notes = vec![];
        if let Err(failure) = self.fetch_lfs(remote).await {
            notes.push(format!("Files in Git LFS are only pointers in this checkout: {failure}"));
        }
        if let Err(failure) = self.fetch_submodules(remote, &mut notes).await {
            notes.push(format!("Submodules are not checked out: {failure}"));
        }
        _ = disk::remove(&self.home.join(WANTED));
        notes
    }

    async fn fetch_lfs(&self, remote: &Remote) -> Result<(), Failure> {
        // The index names every file, so without this name in it there is no need to ask git.
        let index = disk::read(&self.git_dir().join("index"))?.unwrap_or_default();
        if memchr::memmem::find(&index, b".gitattributes").is_none() {
            return Ok(());
        }
        let list = self.git("ls-files").env("GIT_LITERAL_PATHSPECS", "0").paths([":(attr:filter=lfs)"]);
        if list.limit(1).run().await?.is_empty() {
            return Ok(());
        }
        let settings =
            git::lfs_filter().map(|(key, value)| format!("{} = {value}\n", key.replace("filter.lfs.", "")));
        disk::write(
            &self.repository.git_dir().join(LFS_CONFIG),
            format!("[filter \"lfs\"]\n{}", settings.concat()),
        )?;
        if !*HAS_LFS {
            return Err(git::failed("git-lfs is not installed on the worker"));
        }
        let pull = self.git("lfs").remote(remote).env("GIT_LFS_FORCE_PROGRESS", "1");
        pull.args(["pull", "origin"]).run().await?;
        // The files have other sizes now, which git takes for a change without reading them.
        self.forget_indexes();
        Ok(())
    }

    async fn fetch_submodules(&self, remote: &Remote, notes: &mut Vec<String>) -> Result<(), Failure> {
        if !self.root()?.symlink_metadata(".gitmodules").is_ok_and(|found| found.is_file()) {
            return Ok(());
        }
        let list =
            self.git("config").args(["-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$"]);
        // `--init` writes to the configuration, which must not outlast this checkout's `.gitmodules`.
        let view = self.repository.scratch()?;
        self.repository.make_view(view.path(), &self.repository.view().join("config"))?;
        for entry in list.maybe().await?.unwrap_or_default().split('\0') {
            let Some((section, path)) = entry.split_once(".path\n") else { continue };
            // Its edits would be at risk, and git would obey a configuration that the setup command can write.
            if self.root()?.read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) {
                continue;
            }
            let mut update = self.git("submodule").remote(remote).env("GIT_COMMON_DIR", view.path());
            // A committed file could name any folder of this machine. The operator's own checkout vouches for one.
            let (source, key) = (Path::new(&remote.source), format!("{section}.url"));
            if source.is_absolute()
                && let Some(url) = git::in_source(source, "config").args(["--local", &key]).maybe().await?
            {
                let own = source.join(path);
                let url = if own.join(".git").exists() && url.starts_with('/') { own } else { url.into() };
                update = update.config(&key, &url).config(format!("{section}.active"), "true");
                if url.is_absolute() {
                    update = update.config("protocol.file.allow", "always");
                }
            }
            let update = update.args(["update", "--init", "--checkout", "--recursive", "--progress"]);
            if let Err(failure) = update.paths([path]).run().await {
                notes.push(format!("The submodule {path} is not checked out: {failure}"));
            }
        }
        Ok(())
    }
}
