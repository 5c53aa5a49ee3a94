//! What a checkout needs from other places: submodules and LFS files.
//!
//! A task can often do without them, so trouble here is a note for the transcript and not a failure.

use std::path::Path;

use domain::{Failure, bus::Remote, checkout::Checkout};

use super::Worktree;
use crate::{disk, git, repository::tracking};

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

    /// `touched` is the checkout if an agent may have worked in it.
    pub async fn fetch_extras(
        &self,
        remote: &Remote,
        touched: Option<&Checkout>,
    ) -> Result<Vec<String>, Failure> {
        let mut notes = vec![];
        if let Some(checkout) = touched
            && let Some(name) = self.own_addresses(checkout).await?
        {
            notes.push(format!(
                "Submodules and LFS files are not fetched, since {name} is not the base branch's."
            ));
        } else {
            self.fetch_all(remote, &mut notes).await;
        }
        disk::remove(&self.home.join(WANTED)).map(|()| notes)
    }

    /// A file with addresses that the base branch did not write, which the worker's credentials must not follow. git
    /// takes each from the checkout, ignored or not, and failing that from the index or the last commit.
    async fn own_addresses(&self, checkout: &Checkout) -> Result<Option<&'static str>, Failure> {
        let head = self.head().await?;
        let tip = self.repository.resolve(&tracking(&checkout.base_branch)).await?.unwrap_or(checkout.base);
        let base = self.merge_base(head, checkout).await?;
        for name in [".gitmodules", ".lfsconfig"] {
            let blob = |commit: String| {
                self.git("rev-parse").args(["-q", "--verify", &format!("{commit}:{name}")]).maybe()
            };
            let commits = [tip.to_string(), base.to_string(), head.to_string(), String::new()];
            let mut blobs = futures::future::try_join_all(commits.map(blob)).await?;
            match self.root()?.symlink_metadata(name) {
                Ok(found) if found.is_file() => {
                    blobs.push(Some(self.git("hash-object").paths([name]).text().await?))
                }
                Ok(_) => return Ok(Some(name)),
                Err(_) => {}
            }
            let (trusted, ours) = blobs.split_at(2);
            if ours.iter().any(|blob| blob.is_some() && !trusted.contains(blob)) {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    async fn fetch_all(&self, remote: &Remote, notes: &mut Vec<String>) {
        if let Err(failure) = self.fetch_lfs(remote).await {
            notes.push(format!("Files in Git LFS are only pointers in this checkout: {failure}"));
        }
        if let Err(failure) = self.fetch_submodules(remote, notes).await {
            notes.push(format!("Submodules are not checked out: {failure}"));
        }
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
