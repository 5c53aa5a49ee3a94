//! A conversation's own copy of a folder in its user's home, in which only some entries are the user's.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use crate::error::Doing;
use crate::{Options, Result};

/// The folder that `variable` names, or else the one at `usual` in the home directory.
pub fn users_folder(options: &Options, variable: &str, usual: &str) -> Option<PathBuf> {
    let path = |name: &str| options.env.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path(variable).or_else(|| Some(path("HOME")?.join(usual)))?.canonicalize().ok()
}

/// What `folder` holds under the names that are `wanted`.
pub fn entries(folder: Option<&Path>, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = PathBuf> {
    let all = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    all.filter(move |entry| wanted(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
}

/// Makes the folder `own`, with a link to each target and no other. Links and not copies, so that a refreshed login
/// reaches the user's own file.
pub fn share(own: &Path, targets: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let link = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(own)?;
        // The user's home may have changed since the last start.
        for entry in fs::read_dir(own)?.flatten().filter(|entry| entry.path().is_symlink()) {
            fs::remove_file(entry.path())?;
        }
        for target in targets {
            match symlink(&target, own.join(target.file_name().unwrap_or_default())) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    };
    link().doing(|| format!("cannot set up {}", own.display()))
}
