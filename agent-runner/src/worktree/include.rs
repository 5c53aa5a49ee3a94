//! Ignored files, such as `.env`, that a local source's `.worktreeinclude` asks to have in every worktree.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io,
    path::Path,
};

use cap_std::fs::{Dir, OpenOptions};
use domain::Failure;

use super::Worktree;
use crate::{
    disk::{self, At},
    git,
};

impl Worktree {
    /// The files that were copied in. They may hold secrets, so they are never shown, captured or published.
    pub fn included(&self) -> Result<BTreeSet<OsString>, Failure> {
        let list = disk::read(&self.home.join("included"))?.unwrap_or_default();
        Ok(git::fields(&list).map(git::path).collect())
    }

    /// Copies the files of the checkout `source` that are both named and ignored. None replaces one of the task's own.
    pub async fn include_from(&self, source: &Path) -> Result<(), Failure> {
        if !source.is_absolute() || !source.join(".worktreeinclude").is_file() {
            return Ok(());
        }
        let options = ["-z", "--others", "--ignored", "--exclude-from=.worktreeinclude"];
        let named = git::in_source(source, "ls-files").args(options).run().await?;
        // This command refuses the literal mode, and takes a leading colon for magic.
        let named = git::joined(git::fields(&named).map(|path| Path::new(".").join(git::path(path))));
        let check = git::in_source(source, "check-ignore").env("GIT_LITERAL_PATHSPECS", "0");
        let ignored = check.args(["-z", "--stdin"]).input(named).output().await?;
        let ignored = if ignored.code == Some(1) { vec![] } else { ignored.checked()?.stdout };

        let (worktree, source) = (self.clone(), source.to_owned());
        let list = disk::blocking(move || {
            let (root, mut list) = (worktree.root()?, worktree.included()?);
            let paths = git::fields(&ignored).map(|path| git::path(path.strip_prefix(b"./").unwrap_or(path)));
            let missing: Vec<_> = paths
                .filter(|path| source.join(path).is_file() && root.symlink_metadata(path).is_err())
                .collect();
            // They are hidden before they exist.
            list.extend(missing.iter().cloned());
            disk::write(&worktree.home.join("included"), git::joined(&list))?;
            for path in missing.iter().map(Path::new) {
                copy(&source.join(path), &root, path).at(path)?;
            }
            Ok::<_, Failure>(list)
        });
        self.ignore(&list.await?).await
    }

    /// Keeps them out of the agent's `git add -A` too, should the base branch not ignore them.
    async fn ignore(&self, files: &BTreeSet<OsString>) -> Result<(), Failure> {
        let empty = self.empty_index()?;
        let visible =
            self.git("ls-files").index(&empty).args(["-z", "--others", "--exclude-standard"]).run().await?;
        let visible = git::fields(&visible).map(git::path).filter(|path| files.contains(path));
        let escape = |c: char| if c.is_alphanumeric() || c == '/' { c.into() } else { format!("\\{c}") };
        let pattern =
            |path: OsString| format!("/{}", path.to_string_lossy().chars().map(escape).collect::<String>());
        let mut patterns: BTreeSet<_> = visible.map(pattern).filter(|line| !line.contains('\n')).collect();
        if patterns.is_empty() {
            return Ok(());
        }
        let (_lock, file) = (self.repository.lock().await?, self.repository.git_dir().join("info/exclude"));
        let earlier = fs::read_to_string(&file).unwrap_or_default();
        earlier.lines().for_each(|line| _ = patterns.remove(line));
        let lines = earlier.lines().chain(patterns.iter().map(String::as_str));
        disk::write(&file, lines.flat_map(|line| [line, "\n"]).collect::<String>())
    }
}

fn copy(source: &Path, root: &Dir, path: &Path) -> io::Result<()> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        root.create_dir_all(folder)?;
    }
    let mut from = File::open(source)?;
    let mut to = root.open_with(path, OpenOptions::new().write(true).create_new(true))?.into_std();
    to.set_permissions(from.metadata()?.permissions())?;
    io::copy(&mut from, &mut to).map(drop).inspect_err(|_| _ = root.remove_file(path))
}
