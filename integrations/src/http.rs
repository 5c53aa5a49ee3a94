//! What the clients of all outside services share: one HTTP client each, and leaving a service alone when it asks.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use domain::{Code, Failure};
use parking_lot::Mutex;
use reqwest::{Client, redirect::Policy};
use url::Url;

pub struct Service {
    name: String,
    pub root: Url,
    /// Made at the first request, since it loads the system's certificates.
    client: OnceLock<Result<Client, String>>,
    paused_until: Mutex<Option<Instant>>,
}

impl Service {
    pub fn new(name: impl ToString, root: Url) -> Self {
        Self { name: name.to_string(), root, client: OnceLock::new(), paused_until: Mutex::default() }
    }

    /// Fails during a pause.
    pub fn client(&self) -> Result<&Client, Failure> {
        if let Some(wait) = self.rest_of_pause() {
            return Err(self.limited(wait));
        }
        let build = || {
            let origin = self.root.origin();
            // A renamed repository redirects. The token goes along, so nowhere but to this service.
            let redirects = Policy::custom(move |hop| {
                if hop.url().origin() == origin && hop.previous().len() < 5 {
                    hop.follow()
                } else {
                    hop.stop()
                }
            });
            let builder = Client::builder().user_agent(concat!("rivetd/", env!("CARGO_PKG_VERSION")));
            let builder = builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(60));
            builder.redirect(redirects).build().map_err(|error| error.to_string())
        };
        self.client.get_or_init(build).as_ref().map_err(|reason| self.unavailable(reason))
    }

    /// Sends nothing more for that long.
    pub fn pause(&self, wait: Duration) -> Failure {
        *self.paused_until.lock() = Some(Instant::now() + wait);
        self.limited(wait)
    }

    pub fn rest_of_pause(&self) -> Option<Duration> {
        self.paused_until.lock().and_then(|until| until.checked_duration_since(Instant::now()))
    }

    pub fn unavailable(&self, reason: impl std::fmt::Display) -> Failure {
        Failure::new(
            Code::Unavailable,
            format!("{} at {} failed: {reason}", self.name, self.root.authority()),
        )
    }

    /// For a request that got no answer.
    pub fn lost(&self, error: reqwest::Error) -> Failure {
        self.unavailable(root_cause(&error))
    }

    fn limited(&self, wait: Duration) -> Failure {
        Failure::new(Code::UpstreamRateLimited, format!("{} is limiting our requests", self.name))
            .hint(format!("Try again in {:.0} seconds.", wait.as_secs_f64().ceil()))
    }
}

/// An HTTP address that holds no credentials, and so may be shown.
pub fn address(text: &str) -> Option<Url> {
    let bare = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    Url::parse(text).ok().filter(|url| is_http(url) && bare(url))
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
