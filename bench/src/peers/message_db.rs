//! Message DB's `write_message`, driven by pgbench on the PostgreSQL server that rivetd uses.

use std::{
    process::Command,
    sync::{LazyLock, Once},
};

use crate::{measure::median, provided, seed::succeed};

/// It takes a lock for each category, so this is its usual case: many streams of one kind.
pub static ONE_CATEGORY: LazyLock<f64> = LazyLock::new(|| best("'draft-' || :client_id"));
/// Its best case.
pub static CATEGORY_EACH: LazyLock<f64> = LazyLock::new(|| best("'output' || :client_id || '-1'"));

/// The median of three rounds, with the number of clients that suits it best.
fn best(stream: &str) -> f64 {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        _ = succeed(client("bash").arg(provided("RIVETD_BENCH_MESSAGE_DB")).env("PGUSER", "postgres"));
    });
    let script = tempfile::NamedTempFile::new().unwrap();
    let data = format!(r#"'{{"text": "{}"}}'"#, "word ".repeat(50));
    let sql = format!("SELECT write_message(gen_random_uuid()::varchar, {stream}, 'Saved', {data});");
    std::fs::write(script.path(), sql).unwrap();
    let round = |clients: &str| -> f64 {
        let mut pgbench = client("pgbench");
        pgbench.args(["-n", "-M", "prepared", "-T", "2", "-c", clients, "-U", "message_store", "-f"]);
        let printed = succeed(pgbench.arg(script.path()).arg("message_store"));
        assert!(printed.contains("failed transactions: 0 "), "{printed}");
        printed.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    };
    let tried = ["1", "16", "64"].map(|clients| (round(clients), clients));
    let (first, clients) = tried.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).unwrap();
    median(vec![first, round(clients), round(clients)])
}

fn client(program: &str) -> Command {
    let port = reqwest::Url::parse(&provided("RIVETD_TEST_POSTGRES")).unwrap().port().unwrap();
    let mut command = Command::new(program);
    command.env("PATH", format!("{}:{}", provided("RIVETD_TEST_POSTGRES_BIN"), provided("PATH")));
    command.env("PGHOST", "127.0.0.1").env("PGPORT", port.to_string());
    command
}
