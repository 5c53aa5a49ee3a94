//! Line counts and patches: git's for the files that it knows, and ours for new ones.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
use domain::{
    Failure,
    checkout::{Extent, FileChange, FileStatus},
};

use super::files::{open_file, seems_binary};
use crate::git::{self, BIG_FILE, Git};

/// How much of git's output is read. It has room for the names of some 100,000 files.
const MAX_OUTPUT: usize = 32 << 20;
/// Patches beyond this, or beyond what is wanted if that is more, are not read in order to be left out.
const MAX_PATCHES: usize = 1 << 20;
/// Up to so many files can be named to git as a page of their own.
const MAX_PAGE: usize = 1000;
/// Two NULs in a row end the lists, and the patches follow.
const END_OF_LISTS: &[u8] = b"\0\0";

/// The files that git knows and finds changed.
pub(super) struct Tracked {
    pub files: BTreeMap<OsString, FileChange>,
    /// Whether they have their counts and patches. If not, [`fill_in`] gets those of a page.
    pub filled_in: bool,
}

/// Runs a `git diff` whose revisions are given. Of a long list, no file is read that is not on the page.
pub(super) async fn tracked(
    diff: impl Fn() -> Git,
    paths: &[PathBuf],
    extent: Extent,
) -> Result<Tracked, Failure> {
    let is_page = extent.max_files <= MAX_PAGE;
    // git prints every name before it reads a file, so it can be stopped in time.
    let room = if is_page { 256 * extent.max_files.max(64) } else { MAX_OUTPUT };
    if (extent.skip == 0 || !is_page)
        && let Some(files) = run(diff().arg("--numstat"), paths, extent.diff_bytes, room).await?
    {
        return Ok(Tracked { files, filled_in: true });
    }
    let files = run(diff(), paths, None, MAX_OUTPUT).await?.filter(|_| is_page).ok_or_else(too_many)?;
    Ok(Tracked { files, filled_in: false })
}

pub(super) async fn fill_in(
    diff: Git,
    page: &mut [(OsString, Option<FileChange>)],
    diff_bytes: Option<usize>,
) -> Result<(), Failure> {
    let known = page.iter().filter_map(|(path, file)| Some((path, file.as_ref()?)));
    let names = known.flat_map(|(path, file)| file.old_path.iter().map(PathBuf::from).chain([path.into()]));
    let names: Vec<PathBuf> = names.collect();
    if names.is_empty() {
        return Ok(());
    }
    let mut whole = run(diff.arg("--numstat"), &names, diff_bytes, MAX_OUTPUT).await?.ok_or_else(too_many)?;
    for (path, file) in page {
        if let Some((file, whole)) = file.as_mut().zip(whole.remove(path)) {
            *file = FileChange { uncommitted: file.uncommitted, ..whole };
        }
    }
    Ok(())
}

/// `None` if the lists need more `room`. A patch that was not read, or not to its end, lacks its final line break.
async fn run(
    diff: Git,
    paths: &[PathBuf],
    diff_bytes: Option<usize>,
    room: usize,
) -> Result<Option<BTreeMap<OsString, FileChange>>, Failure> {
    let options = ["-z", "--raw", "-M", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty"];
    // The empty path is the whole checkout.
    let whole = paths.iter().any(|path| path.as_os_str().is_empty());
    let diff = diff.args(options).args(diff_bytes.map(|_| "--patch")).paths(paths.iter().filter(|_| !whole));
    let diff = diff.limit(room).limit_after(END_OF_LISTS, MAX_PATCHES.max(diff_bytes.unwrap_or(0)));
    let output = diff.output().await?.checked()?;
    if output.cut && memchr::memmem::find(&output.stdout, END_OF_LISTS).is_none() {
        return Ok(None);
    }
    let files = parse(&output.stdout, diff_bytes.is_some(), output.cut);
    files.map(Some).ok_or_else(|| git::failed("git diff's output makes no sense"))
}

fn too_many() -> Failure {
    git::failed("too many files have changed to list them").hint("Name some folders in `paths`.")
}

pub(crate) fn parse(output: &[u8], patches: bool, cut: bool) -> Option<BTreeMap<OsString, FileChange>> {
    let end = memchr::memmem::find(output, END_OF_LISTS);
    let (lists, patch) = end.map_or((output, &[][..]), |end| (&output[..=end], &output[end + 2..]));
    let mut sections = sections(patch).peekable();
    let mut fields = git::fields(lists);
    let mut files = BTreeMap::new();
    while let Some(field) = fields.next() {
        if field.starts_with(b":") {
            let letter = *field.rsplit(|&byte| byte == b' ').next()?.first()?;
            let old_path =
                if letter == b'R' { Some(String::from_utf8_lossy(fields.next()?).into()) } else { None };
            let path = git::path(fields.next()?);
            let status = match letter {
                b'A' => FileStatus::Added,
                b'D' => FileStatus::Deleted,
                b'R' => FileStatus::Renamed,
                _ => FileStatus::Modified,
            };
            // A file that became a link, or the other way round, has two sections.
            let own: Vec<_> = sections.by_ref().take(if letter == b'T' { 2 } else { 1 }).collect();
            let mut diff = String::from_utf8_lossy(&own.concat()).into_owned();
            if cut && sections.peek().is_none() {
                diff.pop();
            }
            let diff = patches.then_some(diff);
            files.insert(path.clone(), FileChange { old_path, diff, ..blank(path.as_ref(), status) });
        } else {
            let mut columns = field.splitn(3, |&byte| byte == b'\t');
            let mut count = || str::from_utf8(columns.next()?).ok()?.parse().ok();
            let counts = count().zip(count());
            let path = columns.next().filter(|path| !path.is_empty()).or_else(|| fields.nth(1))?;
            let file = files.get_mut(&git::path(path))?;
            (file.binary, (file.additions, file.deletions)) = (counts.is_none(), counts.unwrap_or_default());
        }
    }
    Some(files)
}

/// Each line of a file's content has a prefix in a patch, so only a header can begin like this.
fn sections(mut patch: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = memchr::memmem::find(patch, b"\ndiff --git ").map_or(patch.len(), |end| end + 1);
        patch.split_off(..end).filter(|section| !section.is_empty())
    })
}

/// Describes a new file as git would, keeping at most about `patch_bytes` of it in memory.
pub(super) fn added(root: &Dir, path: &Path, patch_bytes: Option<usize>) -> io::Result<FileChange> {
    let mut change = blank(path, FileStatus::Added);
    let (mode, size, content): (_, _, Box<dyn Read>) = match root.read_link_contents(path) {
        Ok(target) => ("120000", 0, Box::new(io::Cursor::new(target.as_os_str().as_bytes().to_vec()))),
        Err(_) => {
            let file = open_file(root, path)?;
            let found = file.metadata()?;
            let mode = if found.permissions().mode() & 0o100 == 0 { "100644" } else { "100755" };
            (mode, found.len(), Box::new(file.take(BIG_FILE)))
        }
    };
    let mut content = BufReader::with_capacity(64 << 10, content);
    change.binary = size > BIG_FILE || seems_binary(content.fill_buf()?);
    let (mut start, mut last) = (vec![], b'\n');
    while let (false, chunk @ [.., end]) = (change.binary, content.fill_buf()?) {
        change.additions += memchr::memchr_iter(b'\n', chunk).count() as u64;
        start.extend(&chunk[..chunk.len().min(patch_bytes.unwrap_or(0) - start.len())]);
        let length = chunk.len();
        last = *end;
        content.consume(length);
    }
    change.additions += u64::from(last != b'\n');
    change.diff = patch_bytes.map(|_| {
        let (old, new) = (quoted("a/", &change.path), quoted("b/", &change.path));
        let mut patch = format!("diff --git {old} {new}\nnew file mode {mode}\n");
        if change.binary {
            patch += &format!("Binary files /dev/null and {new} differ\n");
        } else if change.additions > 0 {
            let tab = if new.contains(' ') { "\t" } else { "" };
            let range = if change.additions == 1 { "1".into() } else { format!("1,{}", change.additions) };
            patch += &format!("--- /dev/null\n+++ {new}{tab}\n@@ -0,0 +{range} @@\n");
            patch.extend(String::from_utf8_lossy(&start).split_inclusive('\n').flat_map(|line| ["+", line]));
            patch += if last == b'\n' { "" } else { "\n\\ No newline at end of file\n" };
        }
        patch
    });
    Ok(change)
}

pub(super) fn blank(path: &Path, status: FileStatus) -> FileChange {
    let path = path.to_string_lossy().into();
    FileChange {
        path,
        status,
        old_path: None,
        additions: 0,
        deletions: 0,
        binary: false,
        uncommitted: true,
        diff: None,
    }
}

/// A name in a patch's header. Without quotes, one with a line break could forge the lines after it.
fn quoted(prefix: &str, path: &str) -> String {
    let special = |c: char| c.is_ascii_control() || c == '"' || c == '\\';
    if !path.contains(special) {
        return format!("{prefix}{path}");
    }
    let escape = |c: char| if special(c) { format!("\\{:03o}", u32::from(c)) } else { c.into() };
    format!("\"{prefix}{}\"", path.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &[u8] = b":100644 100644 a b R090\0old\0new\0:100644 120000 a b T\0link\0\
        1\t2\t\0old\0new\0-\t-\tlink\0\0diff --git a/old b/new\n+x\ndiff --git a/link b/link\n-y\n\
        diff --git a/link b/link\n+z\n";

    #[test]
    fn each_file_gets_its_own_counts_and_sections() {
        let files: Vec<_> = parse(SAMPLE, true, false).unwrap().into_values().collect();
        assert_eq!((files[0].binary, files[0].diff.as_deref().unwrap().lines().count()), (true, 4));
        assert_eq!(
            (files[1].old_path.as_deref(), files[1].additions, files[1].deletions),
            (Some("old"), 1, 2)
        );
        assert_eq!(files[1].diff.as_deref(), Some("diff --git a/old b/new\n+x\n"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damaged_output_never_yields_more_files(end in 0..SAMPLE.len(), at in 0..SAMPLE.len(), byte: u8) {
            let mut output = SAMPLE.to_vec();
            output[at] = byte;
            prop_assert!(parse(&output[..end], true, true).is_none_or(|files| files.len() <= 3));
        }
    }
}
