//! TLS for a test's own servers.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

/// Makes `server.crt`, self-signed for 127.0.0.1, and `server.key`.
pub fn make(dir: &Path) -> [PathBuf; 2] {
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
                   -keyout server.key -out server.crt";
    let output = Command::new("openssl").args(request.split_whitespace()).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "openssl: {output:?}");
    ["server.crt", "server.key"].map(|name| dir.join(name))
}
