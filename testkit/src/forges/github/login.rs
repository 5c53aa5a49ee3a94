//! Who is let in: the holder of the personal token, the App, and the tokens made for it.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::{
    encoding::AsDer,
    hmac,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::World;

pub const TOKEN: &str = "personal-token-of-the-stand-in";
pub const APP_ID: u64 = 4711;

impl World {
    /// Installs the App, and returns its private key as PEM.
    pub fn install_app(&mut self) -> String {
        let key = self.app_key.insert(KeyPair::generate(KeySize::Rsa2048).unwrap());
        let text = BASE64_STANDARD.encode(key.as_der().unwrap().as_ref());
        format!("-----BEGIN PRIVATE KEY-----\n{text}\n-----END PRIVATE KEY-----\n")
    }

    pub(super) fn knows(&self, token: &str) -> bool {
        token == TOKEN || self.issued.iter().any(|issued| issued == token)
    }

    pub(super) fn is_the_app(&self, jwt: &str) -> bool {
        let verified = || {
            let (signed, signature) = jwt.rsplit_once('.')?;
            let key = UnparsedPublicKey::new(
                &RSA_PKCS1_2048_8192_SHA256,
                self.app_key.as_ref()?.public_key().as_ref(),
            );
            key.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
            let part =
                |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
            let (header, claims) = signed.split_once('.')?;
            let (header, claims) = (part(header)?, part(claims)?);
            let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
            let timely =
                claims["iat"].as_u64()? <= now && (now..=now + 600).contains(&claims["exp"].as_u64()?);
            Some(timely && header["alg"] == "RS256" && claims["iss"].as_str()?.parse() == Ok(APP_ID))
        };
        verified() == Some(true)
    }
}

/// The `X-Hub-Signature-256` of a webhook delivery.
pub fn signature(secret: &str, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes());
    format!("sha256={}", String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}"))))
}
