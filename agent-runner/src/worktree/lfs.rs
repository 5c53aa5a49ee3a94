//! Giving a checkout's Git LFS files their content.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use domain::{Failure, bus::Remote};

use super::Worktree;
use crate::{
    disk::{self, At},
    git::{self, Git, HAS_LFS},
    repository::LFS_CONFIG,
};

/// By the specification of Git LFS.
const MAX_POINTER: u64 = 1024;

impl Worktree {
    pub(super) async fn fetch_lfs(&self, remote: &Remote) -> Result<(), Failure> {
        // The index names every file, so without this name in it there is no need to ask git.
        let index = disk::read(&self.git_dir().join("index"))?.unwrap_or_default();
        if memchr::memmem::find(&index, b".gitattributes").is_none() {
            return Ok(());
        }
        if self.lfs_files(&[]).limit(1).run().await?.is_empty() {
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
        let fetch = self.git("lfs").remote(remote).env("GIT_LFS_FORCE_PROGRESS", "1");
        let fetched = fetch.args(["fetch", "origin"]).run().await;
        self.fill_lfs_files().await.and(fetched.map(drop))
    }

    /// Replaces each pointer whose content the clone holds. `git lfs checkout` would also bring back deleted
    /// files, and older versions of it write through a link that the agent has put in a folder's place.
    pub async fn fill_lfs_files(&self) -> Result<(), Failure> {
        if !self.holds_lfs_files() {
            return Ok(());
        }
        let listing = self.lfs_files(&["--cached", "--others", "--exclude-standard"]).run().await?;
        let (root, objects, home) = (self.root()?, self.lfs_objects(), self.home.clone());
        let filled = disk::blocking(move || {
            let mut filled = BTreeSet::<OsString>::new();
            for path in git::fields(&listing).map(git::path) {
                if let Some(object) = object_of(&root, path.as_ref(), &objects) {
                    fill(&root, path.as_ref(), object, &home).at(path.as_ref())?;
                    filled.insert(path);
                }
            }
            Ok::<_, Failure>(filled)
        })
        .await?;
        if filled.is_empty() {
            return Ok(());
        }
        // The files have other sizes now, which git takes for a change without reading them.
        self.forget_indexes();
        let entries = self.lfs_files(&["--stage"]).run().await?;
        let is_filled = |entry: &&[u8]| {
            entry
                .splitn(2, |&byte| byte == b'\t')
                .nth(1)
                .is_some_and(|path| filled.contains(&git::path(path)))
        };
        let afresh = git::joined(git::fields(&entries).filter(is_filled).map(git::path));
        self.git("update-index").args(["-z", "--index-info"]).input(afresh).run().await?;
        self.git("update-index").args(["-q", "--unmerged", "--refresh"]).run().await.map(drop)
    }

    pub fn holds_lfs_files(&self) -> bool {
        *HAS_LFS && fs::read_dir(self.lfs_objects()).is_ok_and(|mut entries| entries.next().is_some())
    }

    fn lfs_objects(&self) -> PathBuf {
        self.repository.git_dir().join("lfs/objects")
    }

    fn lfs_files(&self, options: &[&str]) -> Git {
        let list = self.git("ls-files").arg("-z").args(options).env("GIT_LITERAL_PATHSPECS", "0");
        list.paths([":(attr:filter=lfs)"])
    }
}

/// The content of the file at `path`, if that is a pointer.
fn object_of(root: &Dir, path: &Path, objects: &Path) -> Option<File> {
    root.symlink_metadata(path).ok().filter(|found| found.is_file() && found.len() <= MAX_POINTER)?;
    let pointer = root.read_to_string(path).ok()?;
    let rest = pointer.strip_prefix("version https://git-lfs.github.com/spec/v1")?.trim_start();
    let oid = rest.strip_prefix("oid sha256:")?.get(..64)?;
    oid.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(())?;
    File::open(objects.join(&oid[..2]).join(&oid[2..4]).join(oid)).ok()
}

/// By way of `home`, so that a crash leaves the pointer or the whole content.
fn fill(root: &Dir, path: &Path, mut object: File, home: &Path) -> io::Result<()> {
    const COPY: &str = "lfs-file";
    let home = Dir::open_ambient_dir(home, cap_std::ambient_authority())?;
    let mut copy = home.create(COPY)?;
    copy.set_permissions(root.symlink_metadata(path)?.permissions())?;
    io::copy(&mut object, &mut copy)?;
    home.rename(COPY, root, path)
}
