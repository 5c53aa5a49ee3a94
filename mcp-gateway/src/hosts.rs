//! Keeps web pages from reaching the server through a visitor's browser, by DNS rebinding or otherwise.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::Response,
};
use domain::{Code, Failure};

use crate::endpoint::refusal;

/// The names under which the server may be addressed, besides loopback.
#[derive(Clone, Debug, Default)]
pub struct Hosts {
    pub names: Vec<String>,
    /// For a server that listens beyond loopback. An address cannot be rebound, so any will do.
    pub any_address: bool,
}

impl Hosts {
    pub fn guard(self, router: Router) -> Router {
        let check = async |State(hosts): State<Arc<Self>>, request: Request, next: Next| match hosts
            .refusal(&request)
        {
            Some(refusal) => refusal,
            None => next.run(request).await,
        };
        router.layer(middleware::from_fn_with_state(Arc::new(self), check))
    }

    pub(crate) fn refusal(&self, request: &Request) -> Option<Response> {
        let [host, origin] = [header::HOST, header::ORIGIN]
            .map(|name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default()));
        let host = host.and_then(|host| host.parse().ok());
        let failure = self.admit(host.as_ref().or(request.uri().authority()), origin).err()?;
        Some(refusal(StatusCode::FORBIDDEN, &failure))
    }

    fn admit(&self, host: Option<&Authority>, origin: Option<&str>) -> Result<(), Failure> {
        let refuse = |header: &str| {
            Failure::new(Code::Forbidden, format!("the request's {header} is not a name of this server"))
                .hint("An operator can add it to `allowed_hosts` under [server].")
        };
        let host = host
            .filter(|host| self.knows(host.host()) || (self.any_address && address(host.host()).is_some()));
        let host = host.ok_or_else(|| refuse("Host"))?;
        let Some(origin) = origin else { return Ok(()) };
        let origin = origin.parse::<Uri>().ok().filter(|origin| origin.scheme().is_some());
        match origin.as_ref().and_then(Uri::authority) {
            Some(origin) if origin == host || self.knows(origin.host()) => Ok(()),
            _ => Err(refuse("Origin")),
        }
    }

    fn knows(&self, name: &str) -> bool {
        let mut names = self.names.iter().map(String::as_str).chain(["localhost"]);
        address(name).is_some_and(|address| address.is_loopback())
            || names.any(|known| known.eq_ignore_ascii_case(name))
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_names_pass() {
        let hosts = Hosts { names: vec!["rivetd.example.com".into()], any_address: true };
        let cases = [
            ("127.0.0.1:7420", None, true),
            ("[::1]:7420", Some("http://localhost:6274"), true),
            ("Rivetd.Example.com", Some("https://rivetd.example.com"), true),
            ("192.0.2.1:7420", Some("http://192.0.2.1:7420"), true),
            ("192.0.2.1:7420", Some("http://192.0.2.2:7420"), false),
            ("localhost.example.org", None, false),
            ("localhost:7420", Some("https://example.org"), false),
            ("localhost:7420", Some("null"), false),
        ];
        for (host, origin, passes) in cases {
            assert_eq!(
                hosts.admit(host.parse().ok().as_ref(), origin).is_ok(),
                passes,
                "{host} from {origin:?}"
            );
        }
        assert!(Hosts::default().admit("192.0.2.1".parse().ok().as_ref(), None).is_err());
    }
}
