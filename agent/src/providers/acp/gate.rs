//! The shell that opencode is given.
//!
//! opencode does not ask about a command that names no program, such as `> file`. So its shell is a script that
//! runs only the commands that were allowed, each of them once, and without the models' keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Acp;
use crate::providers::shared::utf8;
use crate::{Context, Error, Provider, Result, process};

#[derive(Clone)]
pub struct Gate(PathBuf);

impl Gate {
    pub fn new(context: &Context, dir: &Path) -> Result<Self> {
        let options = context.options();
        let shell =
            context.confined_shell()?.or_else(|| process::find("bash", options)).unwrap_or("/bin/sh".into());
        let is_secret = |name: &&String| {
            Acp.env_prefixes().iter().any(|prefix| name.starts_with(prefix))
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let secrets: Vec<&str> = options.env.keys().filter(is_secret).map(String::as_str).collect();
        let quote = |path| shlex::try_quote(utf8(path)?).map_err(Error::new);
        let (passes, shell, secrets) = (quote(dir)?, quote(&shell)?, secrets.join(" "));
        // Commands get the user's own again, which outlasts the conversation.
        let data = options.env.get("XDG_DATA_HOME").map(|dir| quote(Path::new(dir))).transpose()?;
        let data = data.map_or("unset XDG_DATA_HOME".into(), |dir| format!("XDG_DATA_HOME={dir}"));
        let script = format!(
            r#"#!/bin/sh
unset OPENCODE_SERVER_PASSWORD OPENCODE_CONFIG_CONTENT {secrets}
{data}
for pass in {passes}/pass-*; do
  [ -f "$pass" ] && [ "$(cat "$pass" && echo .)" = "$2." ] && rm "$pass" && exec {shell} -c -- "$2"
done
echo "Not run, since no permission was asked for it. Use a command that names a program." >&2
exit 126
"#
        );
        let gate = Self(dir.to_owned());
        fs::write(gate.shell(), script)?;
        fs::set_permissions(gate.shell(), PermissionsExt::from_mode(0o700))?;
        Ok(gate)
    }

    pub fn shell(&self) -> PathBuf {
        self.0.join("bash")
    }

    pub fn admit(&self, command: &str) -> std::io::Result<()> {
        fs::write(self.0.join(format!("pass-{}", uuid::Uuid::new_v4().simple())), command)
    }
}
