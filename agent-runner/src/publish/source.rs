//! Pushing to a branch that a local source has checked out. Its files follow as they would in a `git pull`: work in
//! other files stays as it is, and work that is in the way stops the push.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use domain::{Failure, Sha, bus::Remote};

use super::{Publisher, trees::obstacle};
use crate::{
    disk::{self, At},
    git::{self, failed},
};

/// git's own way refuses any uncommitted change. `read-tree` refuses only those that it would overwrite.
const UPDATE_THE_FILES: &str = r#"git update-index -q --ignore-submodules --refresh
exec git read-tree -u -m --no-recurse-submodules HEAD "$1""#;

impl Publisher {
    /// The option with which a push updates the source's checkout of `branch`, if it has one.
    pub(super) async fn receiver(
        &self,
        remote: &Remote,
        branch: &str,
        commit: Sha,
    ) -> Result<Option<String>, Failure> {
        let Some(folder) = checked_out(Path::new(&remote.source), branch).await? else { return Ok(None) };
        let changes = self.differences(self.fetch_existing(remote, branch).await?, commit).await?;
        let edited = uncommitted(&folder).await?;
        let clash = changes.iter().map(|change| &change.path).find(|path| edited.contains(*path));
        if let Some(path) = clash.map(PathBuf::from).or_else(|| obstacle(&folder, &changes)) {
            let place = folder.display();
            let message = format!(
                "{branch} is checked out in {place}, where uncommitted work in {path:?} would be overwritten"
            );
            return Err(failed(message).hint(
                "Commit, stash or move that work, or switch that checkout to another branch. Then try again.",
            ));
        }
        // Always named, so that no hook is taken from the files that the push is about to write.
        let hooks = if edited.is_empty() { "hooks".into() } else { quoted(&self.hooks_for(&folder).await?)? };
        let settings = format!("-c receive.denyCurrentBranch=updateInstead -c core.hooksPath={hooks}");
        Ok(Some(format!("--receive-pack=git {settings} receive-pack")))
    }

    /// A folder of hooks that run the source's own, and update the files unless one of those does.
    async fn hooks_for(&self, source: &Path) -> Result<PathBuf, Failure> {
        let common = git::in_source(source, "rev-parse").args(["--path-format=absolute", "--git-common-dir"]);
        let theirs = Path::new(&common.text().await?).join("hooks");
        let ours = self.worktree.home.join("hooks");
        disk::remove(&ours)?;
        fs::create_dir(&ours).at(&ours)?;
        let add = |name: OsString, script: &str| {
            let path = ours.join(name);
            fs::write(&path, format!("#!/bin/sh\n{script}\n")).at(&path)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).at(&path)
        };
        add("push-to-checkout".into(), UPDATE_THE_FILES)?;
        for hook in fs::read_dir(&theirs).into_iter().flatten().flatten() {
            if rustix::fs::access(hook.path(), rustix::fs::Access::EXEC_OK).is_ok() {
                add(hook.file_name(), &format!(r#"exec {} "$@""#, quoted(&hook.path())?))?;
            }
        }
        Ok(ours)
    }
}

fn quoted(path: &Path) -> Result<String, Failure> {
    shlex::try_quote(&path.to_string_lossy()).map(String::from).map_err(|error| failed(error.to_string()))
}

/// The tracked files that have changed, staged or not.
async fn uncommitted(folder: &Path) -> Result<BTreeSet<OsString>, Failure> {
    let options = ["--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules"];
    let status = git::in_source(folder, "status").args(options).run().await?;
    Ok(git::fields(&status).filter_map(|entry| entry.get(3..)).map(git::path).collect())
}

/// The folder in which a local source has `branch` checked out.
async fn checked_out(source: &Path, branch: &str) -> Result<Option<PathBuf>, Failure> {
    if !source.is_absolute() {
        return Ok(None);
    }
    let listing = git::in_source(source, "worktree").args(["list", "--porcelain", "-z"]).run().await?;
    let (wanted, mut folder) = (format!("branch refs/heads/{branch}"), None);
    for field in git::fields(&listing) {
        folder = field.strip_prefix(b"worktree ").or(folder);
        if field == wanted.as_bytes() {
            return Ok(folder.map(|folder| git::path(folder).into()));
        }
    }
    Ok(None)
}
