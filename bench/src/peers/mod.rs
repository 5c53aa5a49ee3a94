//! What rivetd is measured beside. `scripts/bench` installs them.

pub mod echo;
pub mod message_db;
pub mod vibe_kanban;

use std::process::{Command, Stdio};

use serde::{Serialize, de::DeserializeOwned};

use crate::seed::succeed;

/// Runs a part of this program with mounts of its own and no network but loopback, since some peers would call home.
pub fn isolated<T: DeserializeOwned>(part: &str) -> T {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "--mount",
        "sh",
        "-c",
        "ip link set lo up && exec \"$@\"",
        "sh",
    ]);
    let printed =
        succeed(command.arg(crate::program("bench")).args(["isolated", part]).stderr(Stdio::inherit()));
    serde_json::from_str(&printed).unwrap()
}

/// The other end of [`isolated`].
pub fn hand_back(result: impl Serialize) {
    println!("{}", serde_json::json!(result));
}
