use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use super::*;
use crate::files::{FileError, FileHost};

struct Project {
    dir: tempfile::TempDir,
    desk: Desk,
}

impl Project {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let desk = Desk {
            files: Files::new(dir.path()),
            seen: Seen::default(),
            max_bytes: 200,
            abandoned: Default::default(),
        };
        fs::create_dir(dir.path().join(".git")).unwrap();
        files.iter().for_each(|(path, content)| desk.files.write(path, content).unwrap());
        Self { dir, desk }
    }

    fn call(&self, name: &str, input: Value) -> String {
        let call = Call { id: String::new(), name: name.into(), input, extra: None };
        self.desk.run(&call).unwrap_or_else(|error| error.to_string())
    }

    fn read(&self) -> String {
        self.call("Read", json!({"file_path": "f"}))
    }

    fn edit(&self, old: &str, new: &str) -> String {
        self.call("Edit", json!({"file_path": "./f", "old_string": old, "new_string": new}))
    }

    fn disk(&self) -> Vec<u8> {
        fs::read(self.dir.path().join("f")).unwrap()
    }
}

#[test]
fn edit_keeps_endings_marks_foreign_bytes_and_mode() {
    let cases: [(&[u8], &str, &str, &[u8]); 7] = [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\nb\r\nc\n", "b", "x\ny", b"a\nx\r\ny\r\nc\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa.*\n", "a.*", "$0", b"\xef\xbb\xbf$0\n"),
        (b"caf\xe9 a\n", " a", " b", b"caf\xe9 b\n"),
    ];
    for (before, old, new, after) in cases {
        let project = Project::with(&[("f", before)]);
        let path = project.dir.path().join("f");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o750)).unwrap();
        project.read();
        assert_eq!(project.edit(old, new), "Changed ./f");
        assert_eq!(project.disk(), after, "{old:?}");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o750);
    }
}

#[test]
fn a_file_is_changed_only_as_it_was_last_seen() {
    let project = Project::with(&[("f", b"a a\r\n")]);
    let write = || project.call("Write", json!({"file_path": "f", "content": "new\n"}));
    assert!(project.edit("a a", "b").ends_with("read it first"));
    assert!(write().ends_with("read it first"));
    project.read();
    assert!(project.edit("a", "b").contains("occurs 2 times"));
    assert!(project.edit("z", "b").contains("does not occur"));

    fs::write(project.dir.path().join("f"), "a b\r\n").unwrap();
    assert!(project.edit("a", "b").contains("changed since you read it"));
    assert!(write().contains("changed since you read it"));
    assert_eq!(project.disk(), b"a b\r\n");

    project.read();
    assert_eq!(write(), "Changed f");
    assert_eq!(project.edit("new", "newer"), "Changed ./f");
    assert_eq!(project.disk(), b"newer\r\n");
}

#[test]
fn long_output_is_paged() {
    let project = Project::with(&[("f", "é line\n".repeat(1000).as_bytes()), ("bin", b"line\0")]);
    assert!(project.read().ends_with("19\té line\n[1000 lines in all; go on with offset 20]"));
    assert_eq!(
        project.call("Read", json!({"file_path": "f", "offset": 1000, "limit": null})),
        "1000\té line"
    );
    assert!(project.call("Grep", json!({"pattern": "line"})).ends_with("narrow the search]"));
    assert_eq!(project.call("Read", json!({"file_path": "bin"})), "cannot read bin: it is binary");
    assert!(
        project.call("Read", json!({"file_path": "f", "offset": "x"})).starts_with("invalid input: offset")
    );
}

#[test]
fn searches_skip_what_git_ignores() {
    let project = Project::with(&[
        (".gitignore", b"target\n"),
        ("target/c.rs", b"Needle"),
        ("src/deep/b.rs", b"x\r\nNeedle\r\n"),
        ("src/a.rs", b""),
        ("notes.md", b"needle"),
    ]);
    let absolute = project.dir.path().join("src/*.rs");
    for (tool, input, expected) in [
        ("Glob", json!({"pattern": "*.rs"}), "src/a.rs\nsrc/deep/b.rs"),
        ("Glob", json!({"pattern": "src/*.rs"}), "src/a.rs"),
        ("Glob", json!({"pattern": absolute}), "src/a.rs"),
        ("Glob", json!({"pattern": "deep/*", "path": "src"}), "src/deep/b.rs"),
        ("Glob", json!({"pattern": "../*"}), "No match."),
        ("Grep", json!({"pattern": "Needle$"}), "src/deep/b.rs:2:Needle"),
        (
            "Grep",
            json!({"pattern": "NEEDLE", "ignore_case": true, "glob": "*.{md,txt}"}),
            "notes.md:1:needle",
        ),
        ("Grep", json!({"pattern": "n", "path": "notes.md"}), "notes.md:1:needle"),
    ] {
        assert_eq!(project.call(tool, input.clone()), expected, "{input}");
    }
}

/// Holds the file `f`, and nothing else.
struct Editor(Mutex<String>);

impl FileHost for Editor {
    fn read(&self, path: &Path) -> Option<String> {
        path.ends_with("f").then(|| self.0.lock().clone())
    }

    fn write(&self, path: &Path, content: &str) -> Option<Result<(), FileError>> {
        path.ends_with("f").then(|| {
            *self.0.lock() = content.into();
            Ok(fs::write(path, content)?)
        })
    }
}

#[test]
fn reads_writes_the_guard_and_the_walk_go_through_a_host() {
    let project = Project::with(&[("f", b"saved"), ("g", b"saved")]);
    let editor = Arc::new(Editor(Mutex::new("unsaved".into())));
    project.desk.files.set_host(editor.clone());

    assert_eq!(project.read(), "1\tunsaved");
    assert_eq!(project.call("Grep", json!({"pattern": "saved"})), "f:1:unsaved\ng:1:saved");
    *editor.0.lock() += ", and typed";
    assert!(project.edit("unsaved", "edited").contains("changed since you read it"));
    project.read();
    project.edit("unsaved", "edited");
    assert_eq!(*editor.0.lock(), "edited, and typed");
    assert_eq!(project.call("EditorInfo", json!({})), "there is no tool `EditorInfo`");
}
