//! One server for each data directory.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io::Write,
    os::unix::fs::OpenOptionsExt,
};

use anyhow::{Context as _, Result, bail};
use store::Location;

use crate::context::Context;

/// The lock, which ends with the process, and the name by which this directory's server holds leases.
pub fn take(context: &Context, no_worker: bool) -> Result<(Option<File>, String)> {
    let fresh_name = uuid::Uuid::new_v4().to_string();
    if no_worker && matches!(context.location, Location::Postgres(_)) {
        // Such a gateway keeps nothing in the directory.
        return Ok((None, fresh_name));
    }
    context.secure_data()?;
    let path = context.data.join("serve.lock");
    let opened = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path);
    let mut file = opened.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            bail!(
                "another `rivetd serve` is running on {}; stop it, or use another --data",
                context.data.display()
            )
        }
        locked => locked?,
    }
    let mut name = std::io::read_to_string(&file)?;
    if name.is_empty() {
        file.write_all(fresh_name.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        name = fresh_name;
    }
    Ok((Some(file), name))
}
