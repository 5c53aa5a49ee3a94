//! A real NATS server of a test's own, configured as the deployment guide says.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{eventually, needs, processes};

/// The gateways' user and password.
pub const LOGIN: (&str, &str) = ("gateway", "throwaway");

/// It ends with this value.
pub struct Server {
    pub address: String,
    program: String,
    config: Value,
    dir: TempDir,
    child: Option<Child>,
}

impl Server {
    /// Not yet started. `None` without `RIVETD_TEST_NATS`.
    pub fn create() -> Option<Self> {
        let (program, dir, address) =
            (needs("RIVETD_TEST_NATS")?, TempDir::new().unwrap(), processes::own_address());
        let config = json!({
            "listen": address,
            "jetstream": { "store_dir": dir.path().join("store") },
            "authorization": { "users": [{ "user": LOGIN.0, "password": LOGIN.1 }] },
        });
        Some(Self { address, program, config, dir, child: None })
    }

    /// For a gateway that reaches it at `address`.
    pub fn gateway_url(address: &str) -> String {
        format!("nats://{}:{}@{address}", LOGIN.0, LOGIN.1)
    }

    pub async fn start(&mut self) {
        let mut command = Command::new(&self.program);
        command.arg("-c").arg(self.write_config()).stderr(File::create(self.dir.path().join("log")).unwrap());
        self.child = Some(command.spawn().unwrap());
        self.until_logged("Server is ready", 1).await;
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Kills it, and deletes all that JetStream has stored.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(self.dir.path().join("store")).unwrap();
    }

    /// Adds what `worker register` yields, and reloads the configuration.
    pub async fn add_user(&mut self, user: &Value) {
        const RELOADED: &str = "Reloaded server configuration";
        self.config["authorization"]["users"].as_array_mut().unwrap().push(user.clone());
        self.write_config();
        let before = self.log().matches(RELOADED).count();
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::HUP).unwrap();
        self.until_logged(RELOADED, before + 1).await;
    }

    /// From its next start it wants TLS, with a certificate from the client too. Gives the one certificate that it
    /// shows and trusts, and its key.
    pub fn require_tls(&mut self) -> [PathBuf; 2] {
        let [cert, key] = crate::certificate::make(self.dir.path());
        self.config["tls"] = json!({ "cert_file": cert, "key_file": key, "ca_file": cert, "verify": true });
        [cert, key]
    }

    /// Since its last start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub async fn until_logged(&self, words: &str, times: usize) {
        let logged = async || (self.log().matches(words).count() >= times).then_some(());
        eventually(&format!("NATS logs {words:?}"), logged).await;
    }

    fn write_config(&self) -> PathBuf {
        let file = self.dir.path().join("nats.conf");
        let lines = self.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n"));
        fs::write(&file, lines.collect::<String>()).unwrap();
        file
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!(
                "The log of NATS:\n{}",
                fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
            );
        }
    }
}
