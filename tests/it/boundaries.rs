//! What each crate must not know, as ARCHITECTURE.md has it.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

const DATABASE: &str = "rivetd-store sqlx rusqlite kurrentdb";
const HTTP_SERVER: &str = "axum rmcp";

/// The names of a crate's dependencies: the direct ones, or all that it links.
fn dependencies(package: &str, depth: &str) -> BTreeSet<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "tree",
        "--offline",
        "--edges=normal",
        "--prefix=none",
        "--depth",
        depth,
        "--package",
        package,
    ]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(Into::into).collect()
}

#[test]
fn crates_depend_on_each_other_in_one_direction() {
    let allowed = [
        ("domain", ""),
        ("store", ""),
        ("agent", ""),
        ("projections", "domain store"),
        ("integrations", "domain"),
        ("commands", "bus domain integrations projections store"),
        ("mcp-gateway", "commands domain"),
        ("console", "commands domain"),
        ("bus", "domain"),
        ("agent-runner", "agent domain"),
    ];
    for (name, allowed) in allowed {
        let direct = dependencies(&format!("rivetd-{name}"), "1");
        let ours: Vec<_> = direct.iter().filter_map(|name| name.strip_prefix("rivetd-")).collect();
        assert_eq!(ours.join(" "), allowed, "{name}");
    }
}

#[test]
fn no_crate_uses_a_library_from_another_layer() {
    let terminal = "ratatui crossterm termion console indicatif rustyline reedline clap";
    let (directly, at_all) = ("1", "99");
    let forbidden = [
        ("agent", at_all, [DATABASE, HTTP_SERVER, terminal, "async-nats tonic libsqlite3-sys"].join(" ")),
        ("agent-runner", at_all, [DATABASE, HTTP_SERVER].join(" ")),
        ("bus", at_all, [DATABASE, HTTP_SERVER].join(" ")),
        ("integrations", at_all, [DATABASE, HTTP_SERVER].join(" ")),
        ("domain", at_all, [DATABASE, "tokio"].join(" ")),
        ("projections", directly, "tokio reqwest".into()),
        ("commands", directly, [HTTP_SERVER, "reqwest sqlx rusqlite"].join(" ")),
        ("mcp-gateway", directly, DATABASE.into()),
        ("console", directly, DATABASE.into()),
    ];
    for (name, depth, forbidden) in forbidden {
        let used = dependencies(&format!("rivetd-{name}"), depth);
        assert!(used.contains("serde"), "{name}: {used:?}");
        assert_eq!(forbidden.split(' ').find(|library| used.contains(*library)), None, "{name}");
    }
}

#[test]
fn the_domain_reads_no_clock_and_does_no_io() {
    fn sources(dir: &Path) -> String {
        let read =
            |path: &Path| if path.is_dir() { sources(path) } else { fs::read_to_string(path).unwrap() };
        fs::read_dir(dir).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
    }

    let code = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("domain/src"));
    assert!(code.contains("pub trait Aggregate"));
    for forbidden in
        ["::now(", "now_v7", "new_v4", "rand::", "std::fs", "std::env", "std::net", "std::process"]
    {
        assert!(!code.contains(forbidden), "the domain uses {forbidden}");
    }
}
