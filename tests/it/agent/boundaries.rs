//! A host that embeds the agent links nothing that it did not ask for.

#[test]
fn the_agent_crate_links_no_terminal_database_or_server_library() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--package=rivetd-agent", "--edges=normal", "--prefix=none"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    let linked: Vec<_> = tree.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    assert!(linked.contains(&"tokio"), "{}", String::from_utf8_lossy(&output.stderr));

    let terminal = "ratatui crossterm termion console indicatif rustyline reedline clap";
    let (database, server) =
        ("sqlx rusqlite libsqlite3 postgres kurrentdb", "axum rmcp async-nats tonic rivetd");
    for forbidden in [terminal, database, server].iter().flat_map(|names| names.split(' ')) {
        assert_eq!(linked.iter().find(|name| name.starts_with(forbidden)), None);
    }
}
