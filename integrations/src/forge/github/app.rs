//! Signing in as a GitHub App.

use std::collections::HashMap;

use aws_lc_rs::{rand::SystemRandom, rsa::KeyPair, signature::RSA_PKCS1_SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chrono::{DateTime, TimeDelta, Utc};
use domain::{Code, Failure};
use reqwest::Method;
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::{Secret, forge::http::Api};

/// A token lasts an hour, but one from before the App was installed anew or granted more should not be used so long.
const REUSE: TimeDelta = TimeDelta::minutes(5);

pub struct App {
    id: u64,
    key: KeyPair,
    /// By repository. Held while one is fetched, so that a burst of calls makes one token.
    tokens: Mutex<HashMap<String, Token>>,
}

#[derive(Clone, Deserialize)]
struct Token {
    token: Secret,
    #[serde(skip, default = "Utc::now")]
    made: DateTime<Utc>,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

impl App {
    pub fn new(id: u64, pem: &Secret) -> Result<Self, String> {
        // In an environment variable, a key's line ends are often written as `\n`.
        let key = match PrivateKeyDer::from_pem_slice(pem.expose().replace("\\n", "\n").as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => KeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => KeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let key =
            key.ok_or(r#"private_key is not an RSA key in PEM form; name a file as { file = "PATH" }"#)?;
        Ok(Self { id, key, tokens: Mutex::default() })
    }

    /// A token for that one repository, so that a worker which gets it can reach no other.
    pub async fn token(&self, api: &Api, owner: &str, name: &str) -> Result<Secret, Failure> {
        let repository = format!("{owner}/{name}");
        let mut tokens = self.tokens.lock().await;
        if let Some(kept) = tokens.get(&repository).filter(|kept| (Utc::now() - kept.made).abs() < REUSE) {
            return Ok(kept.token.clone());
        }
        let jwt = self.jwt()?;
        let installed = api.at(&["repos", owner, name, "installation"], jwt.clone()).get().await?.found()?;
        let Some(Installation { id }) = installed else {
            let message = format!("the GitHub App is not installed on {repository}");
            return Err(Failure::new(Code::ForgeNotConnected, message));
        };
        let endpoint = api.at(&["app", "installations", &id.to_string(), "access_tokens"], jwt);
        let new: Token = endpoint.send(Method::POST, json!({"repositories": [name]})).await?.json()?;
        tokens.insert(repository, new.clone());
        Ok(new.token)
    }

    fn jwt(&self) -> Result<Secret, Failure> {
        // Both times allow for a clock that is a minute off.
        let now = Utc::now().timestamp();
        let claims = json!({"iat": now - 60, "exp": now + 8 * 60, "iss": self.id.to_string()});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Failure::new(Code::ForgeNotConnected, "the GitHub App's key cannot sign"))?;
        Ok(Secret::new(&format!("{signed}.{}", BASE64.encode(signature))))
    }
}
