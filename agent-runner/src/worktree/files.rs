//! Reading files of the checkout, and nothing else.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind},
    path::{Component, Path, PathBuf},
};

use cap_std::fs::Dir;
use domain::{
    Code, Failure,
    checkout::{FileText, ReadFile},
};
use rustix::fs::{Mode, OFlags};

use super::Worktree;
use crate::{
    disk::{self, At},
    text,
};

const NO_LINKS: OFlags =
    OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

impl Worktree {
    pub async fn read_file(&self, request: ReadFile) -> Result<FileText, Failure> {
        let worktree = self.clone();
        disk::blocking(move || {
            let ReadFile { path, offset, max_characters, .. } = request;
            let file = worktree.open_for_caller(&path)?;
            let size = file.metadata().at(path.as_ref())?.len();
            let mut reader = BufReader::with_capacity(64 << 10, file);
            if seems_binary(reader.fill_buf().at(path.as_ref())?) {
                return Err(Failure::new(
                    Code::BinaryFile,
                    format!("{path:?} is a binary file of {size} bytes"),
                ));
            }
            let (content, truncated) = characters(reader, offset, max_characters).at(path.as_ref())?;
            Ok(FileText { path, content, size, truncated })
        })
        .await
    }

    /// Opens a regular file. Links are followed while they stay in the checkout and lead to a file that may be read.
    pub fn open_for_caller(&self, given: &str) -> Result<File, Failure> {
        let (path, root) = (relative(given)?, self.root()?);
        let refused = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => {
                Failure::not_found(format!("the file {given:?}"))
            }
            // cap-std's own refusal, unlike the system's, has no number.
            ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
                Failure::invalid(format!("the path {given:?} leads out of the checkout"))
            }
            _ => Failure::invalid(format!("the path {given:?} cannot be read: {error}")),
        };
        let real = root.canonicalize(Path::new(".").join(path)).map_err(refused)?;
        if real.components().any(is_git) {
            return Err(Failure::invalid(format!("the path {given:?} leads into .git")));
        }
        if self.included()?.iter().any(|included| included.eq_ignore_ascii_case(&real)) {
            return Err(Failure::invalid(format!(
                "the path {given:?} is private: .worktreeinclude copied it"
            )));
        }
        open_file(&root, &real).map_err(refused)
    }

    /// The checkout as a handle through which no path leads out.
    pub fn root(&self) -> Result<Dir, Failure> {
        self.require()?;
        let folder = rustix::fs::open(self.path(), NO_LINKS | OFlags::DIRECTORY, Mode::empty());
        Ok(Dir::from_std_file(folder.map_err(io::Error::from).at(&self.path())?.into()))
    }
}

/// A caller's path as git would write it. It is empty for the checkout itself.
pub fn relative(given: &str) -> Result<PathBuf, Failure> {
    if given.len() > 4096 || given.contains('\0') {
        return Err(Failure::invalid("a path has at most 4096 bytes, and no NUL"));
    }
    let parts = Path::new(given).components().filter(|part| *part != Component::CurDir);
    let problem = parts.clone().find_map(|part| match part {
        Component::ParentDir => Some("must not hold `..`"),
        Component::Normal(_) => is_git(part).then_some("leads into .git"),
        _ => Some("must be relative to the checkout"),
    });
    match problem {
        Some(problem) => Err(Failure::invalid(format!("the path {given:?} {problem}"))),
        None => Ok(parts.collect()),
    }
}

fn is_git(part: Component) -> bool {
    part.as_os_str().eq_ignore_ascii_case(".git")
}

/// Follows no link at any step, so the agent cannot swap one in after the path was checked, and never waits on a pipe.
pub(super) fn open_file(root: &Dir, path: &Path) -> io::Result<File> {
    let mut file = root.try_clone()?.into_std_file();
    for part in path {
        file = rustix::fs::openat(&file, part, NO_LINKS, Mode::empty())?.into();
    }
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// git's rule.
pub(super) fn seems_binary(start: &[u8]) -> bool {
    start[..start.len().min(8000)].contains(&0)
}

/// Up to `wanted` characters after the first `skip`, and whether more follow.
fn characters(mut reader: impl BufRead, mut skip: u64, mut wanted: usize) -> io::Result<(String, bool)> {
    let (mut content, mut bytes) = (String::new(), vec![]);
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        bytes.extend_from_slice(chunk);
        reader.consume(length);
        let rest = bytes.split_off(if length == 0 { bytes.len() } else { text::whole_characters(&bytes) });
        let text = String::from_utf8_lossy(&bytes);
        let count = text.chars().count() as u64;
        if count > skip {
            let mut after = text.chars().skip(skip as usize);
            content.extend(after.by_ref().take(wanted));
            if after.next().is_some() {
                return Ok((content, true));
            }
            wanted -= (count - skip) as usize;
        }
        if length == 0 {
            return Ok((content, false));
        }
        (skip, bytes) = (skip.saturating_sub(count), rest);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_page_is_the_same_however_the_file_is_chunked(
            pieces in prop::collection::vec(prop::sample::select(
                vec![&b"a"[..], b"\xc3\xa9", b"\xf0\x9f\xa6\x80", b"\xff", b"\xf0\x9f", b"\x80"]), 0..30),
            chunk in 1..9usize, skip in 0..20usize, wanted in 0..20usize,
        ) {
            let bytes = pieces.concat();
            let all: Vec<_> = String::from_utf8_lossy(&bytes).chars().collect();
            let page = characters(BufReader::with_capacity(chunk, &bytes[..]), skip as u64, wanted).unwrap();
            prop_assert_eq!(page, (all.iter().skip(skip).take(wanted).collect(), all.len() > skip + wanted));
        }
    }
}
