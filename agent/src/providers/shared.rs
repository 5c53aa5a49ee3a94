//! What several providers do alike.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::error::Doing;
use crate::permissions::resolve;
use crate::process::{self, Family};
use crate::{AgentEvent, Context, Error, Options, Readiness, Result};

const ERRAND_LIMIT: Duration = Duration::from_secs(60);

/// Talks to a provider's program outside any conversation, and then ends all that it started.
pub async fn errand<T, F>(options: Options, run: impl FnOnce(Context) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let options = Options { attended: false, resume: None, ..options };
    let context = Context::new(options, Family::new(), mpsc::channel(1).0, mpsc::unbounded_channel().0);
    let result = tokio::time::timeout(ERRAND_LIMIT, run(context.clone())).await;
    context.family().end_all().await;
    result.map_err(|_| Error::new(format!("{} did not answer", context.options().provider)))?
}

/// Readiness by way of an errand that yields the program's version, or says why it cannot work yet.
pub async fn probe_by<F>(options: Options, check: impl FnOnce(Context) -> F) -> Readiness
where
    F: Future<Output = Result<Option<String>>>,
{
    if let Err(error) = process::locate(&options) {
        return Readiness::NotInstalled(error.to_string());
    }
    match errand(options, check).await {
        Ok(version) => Readiness::Ready { version },
        Err(error) => Readiness::NotLoggedIn(error.to_string()),
    }
}

/// A command as the rules must see it: one that is allowed here is not thereby allowed in another directory.
pub fn command_in(dir: &str, command: &str, options: &Options) -> String {
    let places = resolve(&options.cwd.join(dir)).zip(resolve(&options.cwd));
    if places.is_some_and(|(dir, cwd)| dir.starts_with(cwd)) {
        return command.to_owned();
    }
    format!("cd {} && {command}", shlex::try_quote(dir).unwrap_or_default())
}

/// A directory for the settings that a program is started with, out of the checkout's reach.
pub fn private_dir(options: &Options) -> Result<TempDir> {
    // A temporary directory may be mounted so that nothing in it runs.
    let parent = options.state_dir.clone().filter(|dir| dir.is_dir()).unwrap_or_else(std::env::temp_dir);
    let mut builder = tempfile::Builder::new();
    builder.prefix("settings-").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.tempdir_in(&parent).doing(|| format!("cannot write to {}", parent.display()))
}

pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::new(format!("{} is not valid UTF-8", path.display())))
}

pub fn context_usage(used: u64, size: u64) -> AgentEvent {
    let percent = used.saturating_mul(100) / size.max(1);
    AgentEvent::ContextUsage { text: format!("context {}k/{}k ({percent}%)", used / 1000, size / 1000) }
}
