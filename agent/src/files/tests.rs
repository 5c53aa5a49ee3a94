use std::fs;
use std::os::unix::fs::symlink;

use super::*;

/// A root beside a secret, with links that lead to it and into `.git`.
fn project() -> (tempfile::TempDir, Files) {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    fs::create_dir_all(root.join(".git")).unwrap();
    fs::create_dir(root.join("src")).unwrap();
    for file in ["secret", "root/.git/config", "root/src/a.rs"] {
        fs::write(outer.path().join(file), "before").unwrap();
    }
    for (link, target) in
        [("out", ".."), ("leak", "../secret"), ("dangling", "../new"), ("git", ".git"), ("alias", "src/a.rs")]
    {
        symlink(target, root.join(link)).unwrap();
    }
    (outer, Files::new(root))
}

#[test]
fn no_path_leaves_the_root_or_enters_git() {
    let (outer, files) = project();
    let absolute = outer.path().join("secret").display().to_string();
    let outside =
        ["../secret", "src/../../secret", "new/../../secret", "out/secret", "leak", "dangling", &absolute];
    let git = [".git/config", ".GIT/config", "git/config", "git/hooks/new", "src/.git", "src/../.git/config"];
    for path in outside.into_iter().chain(git) {
        let results = [files.read(path).map(drop), files.write(path, b"after"), files.walk(path).map(drop)];
        for result in results {
            assert!(
                matches!(result, Err(FileError::OutsideRoot | FileError::InsideGit)),
                "{path}: {result:?}"
            );
        }
    }
    assert_eq!(fs::read(outer.path().join("secret")).unwrap(), b"before");
    assert!(!outer.path().join("new").exists());
    assert_eq!(files.walk("").unwrap().collect::<Vec<_>>(), [Path::new("src/a.rs")]);
}

#[test]
fn a_link_within_the_root_is_written_through() {
    let (_outer, files) = project();
    files.write("alias", b"after").unwrap();
    assert_eq!(files.read("src/a.rs").unwrap(), b"after");
    assert!(files.root().join("alias").is_symlink());
}

#[test]
fn directories_sockets_and_huge_files_are_refused() {
    let (_outer, files) = project();
    let _socket = std::os::unix::net::UnixListener::bind(files.root().join("socket")).unwrap();
    fs::File::create(files.root().join("huge")).unwrap().set_len(500 << 20).unwrap();
    for path in ["", "src", "socket"] {
        assert!(matches!(files.read(path), Err(FileError::NotAFile)), "{path}");
        assert!(matches!(files.write(path, b""), Err(FileError::NotAFile)), "{path}");
    }
    assert!(matches!(files.read("huge"), Err(FileError::TooLarge)));
}

#[test]
fn a_moved_root_takes_the_sandbox_with_it() {
    let (_outer, files) = project();
    let old = files.root();
    files.write("top", b"").unwrap();
    files.clone().set_root(old.join("src"));
    assert_eq!(files.read("a.rs").unwrap(), b"before");
    assert!(matches!(files.read(old.join("top")), Err(FileError::OutsideRoot)));
}

#[test]
fn instructions_come_from_the_repository_alone() {
    let (outer, files) = project();
    fs::write(outer.path().join("AGENTS.md"), "stranger").unwrap();
    files.write("AGENTS.md", "\u{feff}general".as_bytes()).unwrap();
    files.write("src/AGENTS.md", b"particular").unwrap();
    files.set_root(files.root().join("src"));
    let text = files.instructions(&["AGENTS.md", "leak"]);
    assert_eq!(text.lines().skip(2).step_by(4).collect::<Vec<_>>(), ["general", "particular"]);
}
