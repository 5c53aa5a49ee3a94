//! Line counts and patches: git's for the files that it knows, and ours for new ones.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{self, BufRead, BufReader, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
};

use cap_std::fs::Dir;
use domain::{
    Failure,
    checkout::{FileChange, FileStatus},
};

use super::files::{open_file, seems_binary};
use crate::git::{self, BIG_FILE, Git};

/// How much of git's output is read. It has room for the names of some 100,000 files.
const MAX_OUTPUT: usize = 32 << 20;
/// Patches beyond this are not read in order to be left out.
const MAX_PATCHES: usize = 1 << 20;

/// Runs a `git diff` whose revisions are given. A patch that was not read, or not to its end, lacks its final line break.
pub(super) async fn tracked(
    diff: Git,
    paths: &[impl AsRef<Path>],
    patches: bool,
) -> Result<BTreeMap<OsString, FileChange>, Failure> {
    let options =
        ["-z", "--raw", "--numstat", "-M", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty"];
    // The empty path is the whole checkout.
    let whole = paths.iter().any(|path| path.as_ref().as_os_str().is_empty());
    let paths = paths.iter().map(AsRef::as_ref).filter(|_| !whole);
    let diff = diff.args(options).args(patches.then_some("--patch")).paths(paths);
    // Two NULs in a row end the lists, and the patches follow.
    let output = diff.limit(MAX_OUTPUT).limit_after(b"\0\0", MAX_PATCHES).output().await?.checked()?;
    if output.stdout.len() == MAX_OUTPUT {
        return Err(
            git::failed("too many files have changed to list them").hint("Name some folders in `paths`.")
        );
    }
    parse(&output.stdout, patches, output.cut).ok_or_else(|| git::failed("git diff's output makes no sense"))
}

pub(crate) fn parse(output: &[u8], patches: bool, cut: bool) -> Option<BTreeMap<OsString, FileChange>> {
    let end = memchr::memmem::find(output, b"\0\0");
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
