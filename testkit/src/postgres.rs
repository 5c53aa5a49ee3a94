//! Real PostgreSQL for tests: a database each on the shared server, or a server of a test's own.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::needs;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// An empty database, dropped with this value.
pub struct Database {
    admin: String,
    name: String,
}

impl Database {
    /// `None` without `RIVETD_TEST_POSTGRES`.
    pub fn create() -> Option<Database> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let admin = needs("RIVETD_TEST_POSTGRES")?;
        let name = format!("rivetd_test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        // A language's collation, as most servers have, shows any query that counts on byte order.
        let locale = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'";
        run(&mut psql(&admin, &format!("CREATE DATABASE {name} {locale}")));
        Some(Database { admin, name })
    }

    pub fn url(&self) -> String {
        let mut url = reqwest::Url::parse(&self.admin).expect("RIVETD_TEST_POSTGRES is a URL");
        url.set_path(&self.name);
        url.into()
    }

    /// Runs SQL behind rivetd's back, and gives what it prints.
    pub fn sql(&self, sql: &str) -> String {
        run(&mut psql(&self.url(), sql))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = psql(&self.admin, &format!("DROP DATABASE {} WITH (FORCE)", self.name)).output();
    }
}

/// A server that a test may stop, crash and start again. It ends with this value. Every method blocks.
pub struct Server {
    bin: PathBuf,
    dir: TempDir,
    port: u16,
}

impl Server {
    /// `None` without `RIVETD_TEST_POSTGRES_BIN`.
    pub fn create() -> Option<Server> {
        let bin = needs("RIVETD_TEST_POSTGRES_BIN")?.into();
        let server = Server { bin, dir: TempDir::new().unwrap(), port: crate::processes::own_port() };
        give_away(server.dir.path());
        run(server.program("initdb").args("-N -A trust -U postgres -E UTF8 --locale C data".split(' ')));
        server.start();
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn start(&self) {
        let options = format!("-h 127.0.0.1 -p {} -k ''", self.port);
        run(self.program("pg_ctl").args(["start", "-D", "data", "-l", "log", "-o", &options]));
    }

    pub fn stop(&self) {
        run(&mut self.stopping("fast"));
    }

    /// Ends it without a checkpoint, so that the next start has to recover.
    pub fn crash(&self) {
        run(&mut self.stopping("immediate"));
    }

    /// Crashes it, copies its files and starts it again.
    pub fn take_snapshot(&self) {
        self.crash();
        run(Command::new("cp").args(["-a", "data", "snapshot"]).current_dir(self.dir.path()));
        self.start();
    }

    /// Makes it forget every commit since [`Self::take_snapshot`].
    pub fn roll_back_to_snapshot(&self) {
        self.crash();
        let [data, snapshot] = ["data", "snapshot"].map(|name| self.dir.path().join(name));
        std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(snapshot, data)).unwrap();
        self.start();
    }

    /// Restarts it so that it refuses connections without TLS. Gives its certificate, made for 127.0.0.1.
    pub fn require_tls(&self) -> PathBuf {
        self.stop();
        let data = self.dir.path().join("data");
        crate::certificate::make(&data);
        std::fs::set_permissions(data.join("server.key"), PermissionsExt::from_mode(0o600)).unwrap();
        give_away(&data.join("server.key"));
        give_away(&data.join("server.crt"));
        std::fs::write(data.join("postgresql.auto.conf"), "ssl = on\n").unwrap();
        std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 trust\n").unwrap();
        self.start();
        data.join("server.crt")
    }

    fn stopping(&self, mode: &str) -> Command {
        let mut command = self.program("pg_ctl");
        command.args(["stop", "-D", "data", "-m", mode]);
        command
    }

    fn program(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command.current_dir(self.dir.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stopping("immediate").output();
    }
}

fn give_away(path: &Path) {
    if rustix::process::geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn psql(url: &str, sql: &str) -> Command {
    let bin = PathBuf::from(std::env::var_os("RIVETD_TEST_POSTGRES_BIN").unwrap_or_default());
    let mut command = Command::new(bin.join("psql"));
    command.args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", url, "-c", sql]);
    command
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}
