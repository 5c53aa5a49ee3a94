//! The cron line that brings back a session which nobody was watching.

use std::io::Write;

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Choice, Place};

/// Write a line to your crontab that starts a session again whenever it is down
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rivetd agent schedule review
  rivetd agent schedule triage --cron '0 7 * * 1-5' -p 'Look at what came in overnight'")]
pub struct Schedule {
    name: String,
    #[command(flatten)]
    choice: Choice,
    /// When, as cron's five fields or a word such as @hourly
    #[arg(long, default_value = "*/5 * * * *", value_parser = timing, value_name = "WHEN")]
    cron: String,
    /// Also send it this message each time
    #[arg(short = 'p', long, allow_hyphen_values = true)]
    message: Option<String>,
    /// Print the line, and leave the crontab alone
    #[arg(long)]
    dry_run: bool,
    /// Take the session's line out of the crontab
    #[arg(long, conflicts_with = "dry_run")]
    remove: bool,
}

impl Schedule {
    pub fn run(&self, place: &Place) -> anyhow::Result<ExitCode> {
        let session = place.session(&self.name)?;
        let marker = format!(" # rivetd agent {}", for_cron(&session.dir().display().to_string())?);
        if self.remove {
            let removed = replace_line(&marker, None)?;
            return place.tell(
                json!({"removed": removed}),
                if removed { "Removed." } else { "It was not scheduled." },
            );
        }
        self.choice.options(place, Some(&session))?;
        let line = format!("{} {}{marker}", self.cron, self.command(place)?);
        if !self.dry_run {
            replace_line(&marker, Some(&line))
                .with_context(|| format!("this line was not installed:\n{line}\n"))?;
            session.clear_stop();
        }
        place.tell(json!({"line": line, "installed": !self.dry_run}), &line)
    }

    fn command(&self, place: &Place) -> anyhow::Result<String> {
        // Cron's own environment would find neither the agents nor the sockets.
        let variables = ["PATH", "XDG_RUNTIME_DIR"].into_iter();
        let mut words = vec!["env".to_owned()];
        words.extend(variables.filter_map(|name| Some(format!("{name}={}", std::env::var(name).ok()?))));
        words.extend([
            std::env::current_exe()?.display().to_string(),
            format!("--data={}", place.data_dir.display()),
        ]);
        if place.config_file.exists() {
            words.push(format!("--config={}", place.config_file.display()));
        }
        words.extend(["agent", "detach", &self.name, "--unless-stopped"].map(String::from));
        words.extend(self.choice.arguments());
        words.extend(self.message.iter().map(|message| format!("--message={message}")));
        let words = words.iter().map(|word| for_cron(word)).collect::<anyhow::Result<Vec<_>>>()?;
        Ok(format!("cd {} && {} >/dev/null", for_cron(&place.cwd.display().to_string())?, words.join(" ")))
    }
}

/// One word for the shell, in a line of which cron takes a bare `%` for the end.
fn for_cron(word: &str) -> anyhow::Result<String> {
    ensure!(!word.contains(['\n', '\r']), "a crontab cannot hold a line break, as in {word:?}");
    let pieces = word.split('%').map(shlex::try_quote).collect::<Result<Vec<_>, _>>()?;
    Ok(pieces.join("\\%"))
}

fn timing(text: &str) -> Result<String, String> {
    let fields: Vec<_> = text.split_whitespace().collect();
    let plain = |field: &&str| field.chars().all(|c| c.is_ascii_alphanumeric() || "*/,-@".contains(c));
    let count = if text.trim_start().starts_with('@') { 1 } else { 5 };
    let valid = fields.len() == count && fields.iter().all(plain);
    valid
        .then(|| fields.join(" "))
        .ok_or("give five fields, such as '*/5 * * * *', or a word such as @hourly".into())
}

/// Replaces the line that ends in `marker`, and keeps all others. Says whether there was one.
fn replace_line(marker: &str, line: Option<&str>) -> anyhow::Result<bool> {
    let listed = Command::new("crontab").arg("-l").env("LC_ALL", "C").output();
    let listed = listed.context("cannot run `crontab`: is cron installed?")?;
    let complaint = String::from_utf8_lossy(&listed.stderr);
    // Taking any other failure for an empty table would wipe it.
    let is_empty = complaint.contains("no crontab") || complaint.contains("No such file");
    ensure!(listed.status.success() || is_empty, "cannot read your crontab: {}", complaint.trim());

    let lines = listed.stdout.split_inclusive(|&byte| byte == b'\n');
    let (old, kept): (Vec<_>, Vec<_>) =
        lines.partition(|line| line.trim_ascii_end().ends_with(marker.as_bytes()));
    let mut table = kept.concat();
    table.extend(table.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
    table.extend(line.iter().flat_map(|line| line.bytes().chain([b'\n'])));
    if table != listed.stdout {
        let mut crontab =
            Command::new("crontab").arg("-").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        crontab.stdin.take().context("no pipe to `crontab`")?.write_all(&table)?;
        ensure!(crontab.wait()?.success(), "`crontab` refused the new table");
    }
    Ok(!old.is_empty())
}
