//! The options that every command takes, and opening what they name.

use std::{
    fs::Permissions,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context as _, Result};
use commands::{App, Caller, admin::organizations};
use domain::OrgId;
use store::{Location, Store};

use crate::{cli::Out, cluster::Links, config::Config, local::LocalBus};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// Where rivetd keeps its files [default: rivetd in your data directory]
    #[arg(long, global = true, env = "RIVETD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The configuration file [default: DIR/rivetd.toml]
    #[arg(long, global = true, env = "RIVETD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// postgres://... or sqlite:PATH [default: DIR/rivetd.db]
    #[arg(long, global = true, env = "RIVETD_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// The bus to workers on other machines: nats://HOST:4222, or tls://...
    #[arg(long, global = true, env = "RIVETD_NATS_URL", hide_env_values = true, value_name = "URL")]
    nats_url: Option<String>,
    /// How to write the log on stderr
    #[arg(long, global = true, env = "RIVETD_LOG_FORMAT", ignore_case = true, default_value = "text")]
    log_format: LogFormat,
    /// The organisation, once there is more than one
    #[arg(long, global = true, env = "RIVETD_ORG", value_name = "NAME")]
    org: Option<String>,
    /// Print one JSON value, and all else on stderr
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub struct Context {
    pub data: PathBuf,
    pub config_file: PathBuf,
    pub config: Config,
    pub location: Location,
    pub org: Option<String>,
    pub out: Out,
    pub log_format: LogFormat,
}

/// An open store, with the use cases over it.
pub struct Opened {
    pub app: App,
    pub bus: Arc<LocalBus>,
    pub links: Arc<Links>,
}

impl Context {
    /// Creates nothing yet.
    pub fn new(global: Global) -> Result<Self> {
        let data = global.data.or_else(default_data);
        let data = std::path::absolute(
            data.context("there is no home directory, so name a directory with --data")?,
        )?;
        let config_file =
            std::path::absolute(global.config.clone().unwrap_or_else(|| data.join("rivetd.toml")))?;
        let mut config = Config::load(&config_file, global.config.is_some())?;
        config.nats.url = global.nats_url.or(config.nats.url).filter(|url| !url.trim().is_empty());
        let folder =
            if global.database_url.is_some() { PathBuf::new() } else { config_file.with_file_name("") };
        let url = global.database_url.or(config.database_url.clone());
        let location = match url.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            None => Location::Sqlite(data.join("rivetd.db")),
            Some(url) => match url.split_once(':') {
                Some(("postgres" | "postgresql", _)) => Location::Postgres(url.into()),
                Some(("sqlite", path)) => Location::Sqlite(std::path::absolute(
                    folder.join(path.strip_prefix("//").unwrap_or(path)),
                )?),
                _ => anyhow::bail!("the database URL must start with postgres:// or sqlite:"),
            },
        };
        Ok(Self {
            data,
            config_file,
            config,
            location,
            org: global.org,
            out: Out { json: global.json },
            log_format: global.log_format,
        })
    }

    /// How to run this program on this data directory, for hints that can be pasted.
    pub fn program(&self) -> String {
        let program = std::env::args_os().next().unwrap_or_default();
        let mut words = vec![program.to_string_lossy()];
        if default_data().as_ref() != Some(&self.data) {
            words.extend(["--data".into(), self.data.to_string_lossy()]);
        }
        shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_else(|_| "rivetd".into())
    }

    /// Makes the data directory, and keeps others out of what a `mkdir` or a copy has left open to them.
    pub fn secure_data(&self) -> Result<()> {
        private_dir(&self.data)?;
        let mut paths = vec![self.data.clone()];
        paths.extend(["rivetd.toml", "serve.lock", "workers"].map(|name| self.data.join(name)));
        paths.extend(self.database_files());
        paths.iter().for_each(|path| shut_others_out(path));
        Ok(())
    }

    /// None if the log is on PostgreSQL.
    pub fn database_files(&self) -> Vec<PathBuf> {
        let Location::Sqlite(file) = &self.location else { return vec![] };
        ["", "-wal", "-shm"].map(|suffix| format!("{}{suffix}", file.display()).into()).into()
    }

    /// Opens the store as it is, even if it is empty.
    pub async fn store(&self) -> Result<Store> {
        self.secure_data()?;
        Ok(Store::open(self.location.clone(), projections::projectors()).await?)
    }

    /// Opens the store, giving an empty one its first organisation. `instance` names this process in leases.
    pub async fn open_as(&self, instance: String) -> Result<Opened> {
        let opened = self.connect(instance).await?;
        organizations::bootstrap(&opened.app, operator_email).await?;
        Ok(opened)
    }

    /// For a command. An empty store stays empty.
    pub async fn open_bare(&self) -> Result<Opened> {
        self.connect(uuid::Uuid::new_v4().to_string()).await
    }

    async fn connect(&self, instance: String) -> Result<Opened> {
        let bus = Arc::new(LocalBus::new(self)?);
        let links = Arc::new(Links::new(bus.clone(), self.config.nats.clone()));
        let app = App::new(
            self.store().await?,
            links.clone(),
            commands::Settings {
                pull_requests: crate::forges::settings(self),
                limits: self.config.limits,
                retention: self.config.retention,
                instance,
                linear: integrations::linear::Connections::new(&self.config.linear),
            },
        );
        app.mint_after_log().await?;
        bus.connect(&app);
        Ok(Opened { app, bus, links })
    }

    pub async fn open(&self) -> Result<Opened> {
        let opened = self.open_bare().await?;
        if organizations::bootstrap(&opened.app, operator_email).await? {
            eprintln!(
                "note: {} had no log, so this is a new one, with the organisation `default`",
                self.place()
            );
        }
        Ok(opened)
    }

    /// For a check or a copy, which after a mistyped `--data` would succeed on a new store.
    pub async fn open_existing(&self) -> Result<Opened> {
        let no_log = || anyhow::anyhow!("{} holds no log; check --data and --database-url", self.place());
        if self.database_files().first().is_some_and(|file| matches!(file.try_exists(), Ok(false))) {
            return Err(no_log());
        }
        let opened = self.open_bare().await?;
        if opened.app.organization_ids().await?.is_empty() { Err(no_log()) } else { Ok(opened) }
    }

    fn place(&self) -> String {
        self.database_files().first().map_or("the database".into(), |file| file.display().to_string())
    }

    pub async fn organization(&self, app: &App) -> Result<OrgId> {
        Ok(organizations::resolve(app, self.org.as_deref()).await?)
    }

    /// The command line's caller: the member who is named, or else the organisation's owner.
    pub async fn operator(&self, member: Option<&str>) -> Result<Caller> {
        let app = self.open().await?.app;
        Ok(organizations::operator(&app, self.organization(&app).await?, member).await?)
    }
}

fn default_data() -> Option<PathBuf> {
    Some(dirs::data_dir()?.join("rivetd"))
}

pub fn private_dir(path: &Path) -> Result<()> {
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Leaves alone what is another user's, such as a mounted volume, and what is everyone's, such as `/tmp`.
fn shut_others_out(path: &Path) {
    const STICKY: u32 = 0o1000;
    let Ok(found) = path.metadata() else { return };
    let mode = found.permissions().mode();
    let is_ours = std::os::unix::fs::MetadataExt::uid(&found) == rustix::process::geteuid().as_raw();
    if is_ours
        && mode & 0o077 != 0
        && mode & STICKY == 0
        && let Err(error) = std::fs::set_permissions(path, Permissions::from_mode(mode & 0o700))
        && error.kind() != std::io::ErrorKind::ReadOnlyFilesystem
    {
        tracing::warn!(%error, "other users can read {}", path.display());
    }
}

/// Commits are authored as the member, so the first owner takes the address that git knows them by.
pub fn operator_email() -> String {
    let asked = std::process::Command::new("git").args(["config", "--global", "user.email"]).output();
    let email =
        asked.ok().and_then(|output| commands::input::email(&String::from_utf8_lossy(&output.stdout)).ok());
    email.unwrap_or_else(|| "owner@localhost".into())
}
