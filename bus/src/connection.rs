//! Connecting to NATS, and staying connected.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_nats::{
    Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, Subscriber, connection::State, jetstream,
};
use domain::{Code, Failure};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio::sync::watch;

use crate::{Result, WorkerToken, unavailable};

/// A connection that has gone silent is given up after three of these.
const PING: Duration = Duration::from_secs(3);

/// The `[nats]` section.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// One server, or several with commas between them.
    pub url: Option<String>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Nats {
    pub(crate) client: Client,
    pub(crate) jetstream: jetstream::Context,
    /// Changes with each new connection, before which anything may have been lost.
    pub(crate) connections: watch::Receiver<()>,
}

impl Nats {
    /// A server that refuses us is an error. One that is away is tried until it is back.
    /// A worker signs in with its token's key, unless `config` has credentials.
    pub async fn connect(config: &Config, worker: Option<&WorkerToken>) -> Result<Self> {
        let (servers, options) = options(config, worker).await?;
        let (connected, connections) = watch::channel(());
        let warned = Arc::new(AtomicBool::new(false));
        let options = options.event_callback(move |event| {
            report(&event, &connected, &warned);
            std::future::ready(())
        });
        let client = match options.clone().connect(&servers).await {
            Ok(client) => client,
            Err(error) => match error.kind() {
                ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut
                    if !is_tls_refusal(&error) =>
                {
                    options.retry_on_initial_connect().connect(&servers).await.map_err(unavailable)?
                }
                ConnectErrorKind::AuthorizationViolation => return Err(refused(worker.is_some())),
                _ => return Err(Failure::invalid(format!("cannot connect to NATS: {error}"))),
            },
        };
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(Duration::from_secs(3));
        Ok(Self { client, jetstream, connections })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// Keeps messages from piling up for a connection that is not there.
    pub(crate) fn ensure_connected(&self) -> Result<()> {
        self.is_connected().then_some(()).ok_or_else(|| unavailable("not connected"))
    }

    pub(crate) async fn publish(&self, subject: String, payload: Vec<u8>) -> Result<()> {
        self.ensure_connected()?;
        self.client.publish(subject, payload.into()).await.map_err(unavailable)
    }

    /// It lasts across reconnections.
    pub(crate) async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.client.subscribe(subject).await.map_err(unavailable)
    }
}

/// The client files a certificate that either side does not trust under I/O errors.
fn is_tls_refusal(error: &dyn std::error::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::InvalidData)
}

/// Warns once for each outage.
fn report(event: &Event, connected: &watch::Sender<()>, warned: &AtomicBool) {
    match event {
        Event::Connected => {
            warned.store(false, Ordering::Relaxed);
            connected.send_replace(());
            tracing::info!("connected to NATS");
        }
        Event::ClientError(error) if !warned.swap(true, Ordering::Relaxed) => {
            tracing::warn!(%error, "NATS cannot be reached; trying until it can");
        }
        Event::ServerError(error) => tracing::warn!(%error, "NATS reports an error"),
        _ => {}
    }
}

fn refused(worker: bool) -> Failure {
    Failure::new(Code::Unauthenticated, "the NATS server refused these credentials").hint(match worker {
        true => "Add the user that `rivetd worker register` printed to its configuration, and reload it.",
        false => "Give them as nats://USER:PASSWORD@HOST, or set credentials_file in [nats].",
    })
}

async fn options(config: &Config, worker: Option<&WorkerToken>) -> Result<(Vec<ServerAddr>, ConnectOptions)> {
    let (servers, login) = servers(config.url.as_deref().unwrap_or_default())?;
    let mut options = ConnectOptions::new()
        .name(worker.map_or("rivetd".into(), |token| format!("rivetd {}", token.address.worker)))
        .no_echo()
        .ping_interval(PING)
        .connection_timeout(Duration::from_secs(3))
        .reconnect_delay_callback(|attempt| {
            Duration::from_millis(100 * attempt.saturating_sub(1).min(10) as u64)
        });
    for file in [&config.ca_file, &config.cert_file, &config.key_file].into_iter().flatten() {
        std::fs::File::open(file).map_err(|error| unreadable(file, &error))?;
    }
    if let Some(file) = &config.ca_file {
        options = options.add_root_certificates(file.clone()).require_tls(true);
    }
    match (config.cert_file.clone(), config.key_file.clone()) {
        (Some(cert), Some(key)) => options = options.add_client_certificate(cert, key).require_tls(true),
        (None, None) => {}
        _ => return Err(Failure::invalid("[nats] needs cert_file and key_file together")),
    }
    let options = match (&config.credentials_file, login, worker) {
        (Some(file), ..) => options.credentials_file(file).await.map_err(|error| unreadable(file, &error))?,
        (_, Some((user, Some(password))), _) => options.user_and_password(user, password),
        (_, Some((token, None)), _) => options.token(token),
        (.., Some(worker)) => options.nkey(worker.key().seed().expect("it was made from a seed")),
        _ => options,
    };
    Ok((servers, options))
}

fn unreadable(file: &std::path::Path, error: &std::io::Error) -> Failure {
    Failure::invalid(format!("cannot read {}: {error}", file.display()))
}

/// A user and a password, or a token alone.
type Login = (String, Option<String>);

/// The addresses come without credentials, so that no error or log line can quote those.
fn servers(urls: &str) -> Result<(Vec<ServerAddr>, Option<Login>)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut login = None;
    let server = |text: &str| {
        let scheme = if text.contains("://") { "" } else { "nats://" };
        let mut url = url::Url::parse(&format!("{scheme}{}", text.trim())).ok()?;
        if !url.username().is_empty() {
            login.get_or_insert((decoded(url.username()), url.password().map(decoded)));
        }
        url.set_username("").and(url.set_password(None)).ok()?;
        let plain = matches!(url.scheme(), "nats" | "tls") && matches!(url.path(), "" | "/");
        ServerAddr::from_url(url).ok().filter(|_| plain)
    };
    let servers = urls.split(',').map(server).collect::<Option<_>>().ok_or_else(|| {
        Failure::invalid(
            "the NATS URL is not valid; it looks like nats://HOST:4222 or tls://USER:PASSWORD@HOST",
        )
        .hint("Percent-encode any of , / ? # in a password.")
    })?;
    Ok((servers, login))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_gives_its_servers_and_its_login_apart() {
        let (servers, login) = servers(" TLS://gate:p%2Fw@one:4333 , two\n").unwrap();
        let found: Vec<_> = servers.iter().map(|one| (one.host(), one.port(), one.tls_required())).collect();
        assert_eq!(found, [("one", 4333, true), ("two", 4222, false)]);
        assert_eq!(login, Some(("gate".into(), Some("p/w".into()))));
        assert!(!format!("{servers:?}").contains("gate"));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in ["", "http://gate:hunter2@one", "nats://gate:hunter2/x@one", "nats://gate:hunter2@"] {
            assert!(!servers(url).unwrap_err().message.contains("hunter2"), "{url}");
        }
    }
}
