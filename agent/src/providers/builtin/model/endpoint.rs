//! Which model to ask, where, and with what key. There is no default model: code goes only where it was sent.

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};

use super::Dialect;
use super::anthropic::Anthropic;
use super::openai::OpenAi;
use crate::{Error, Options, Result};

pub struct Endpoint {
    pub(super) name: String,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) dialect: &'static dyn Dialect,
    keys: Vec<String>,
    window: u64,
}

/// What a vendor's own SDK reads from the environment.
struct Vendor {
    name: &'static str,
    dialect: &'static dyn Dialect,
    base_variable: &'static str,
    base: &'static str,
    path: &'static str,
    /// A variable, its header, and what goes before the value.
    keys: &'static [(&'static str, &'static str, &'static str)],
    fixed_headers: &'static [(&'static str, &'static str)],
    window: u64,
}

const VENDORS: [Vendor; 2] = [
    Vendor {
        name: "anthropic",
        dialect: &Anthropic,
        base_variable: "ANTHROPIC_BASE_URL",
        base: "https://api.anthropic.com",
        path: "v1/messages",
        keys: &[("ANTHROPIC_API_KEY", "x-api-key", ""), ("ANTHROPIC_AUTH_TOKEN", "authorization", "Bearer ")],
        fixed_headers: &[("anthropic-version", "2023-06-01")],
        window: 200_000,
    },
    Vendor {
        name: "openai",
        dialect: &OpenAi,
        base_variable: "OPENAI_BASE_URL",
        base: "https://api.openai.com/v1",
        path: "chat/completions",
        keys: &[("OPENAI_API_KEY", "authorization", "Bearer ")],
        fixed_headers: &[],
        window: 128_000,
    },
];

impl Endpoint {
    pub fn of(options: &Options) -> Result<Self> {
        let variable =
            |name: &str| options.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        let (vendor, name) = choice(options)?;
        let base = variable(vendor.base_variable);
        let mut url = Url::parse(base.unwrap_or(vendor.base))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| {
                Error::new(format!("{} must be an http:// or https:// URL", vendor.base_variable))
            })?;
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), vendor.path));

        let mut headers = HeaderMap::new();
        for &(header, value) in vendor.fixed_headers {
            headers.insert(header, HeaderValue::from_static(value));
        }
        let mut keys = Vec::new();
        for &(source, header, scheme) in vendor.keys {
            let Some(key) = variable(source) else { continue };
            let mut value = HeaderValue::try_from(format!("{scheme}{key}"))
                .map_err(|_| Error::new(format!("{source} holds a character that no key has")))?;
            value.set_sensitive(true);
            headers.insert(header, value);
            keys.push(key.to_owned());
        }
        // A server of one's own often wants no key.
        if keys.is_empty() && base.is_none() {
            let (key, base) = (vendor.keys[0].0, vendor.base_variable);
            return Err(Error::new(format!("set {key}, or {base} for a server that needs no key")));
        }
        Ok(Self { name: name.to_owned(), url, headers, dialect: vendor.dialect, keys, window: vendor.window })
    }

    /// The context size to assume when none is configured.
    pub fn usual_window(&self) -> u64 {
        self.window
    }

    pub(super) fn redact(&self, text: &str) -> String {
        // A short one is a placeholder, which would match ordinary words.
        self.keys
            .iter()
            .filter(|key| key.len() >= 8)
            .fold(text.to_owned(), |text, key| text.replace(key, "[key]"))
    }
}

/// Whether a model's name is one of the built-in agent's, such as `openai:NAME`.
pub fn is_builtin_model(model: &str) -> bool {
    split(model).is_some()
}

fn split(model: &str) -> Option<(&'static Vendor, &str)> {
    let (prefix, name) = model.split_once(':')?;
    let vendor = VENDORS.iter().find(|vendor| vendor.name.eq_ignore_ascii_case(prefix.trim()))?;
    Some((vendor, name.trim())).filter(|(_, name)| !name.is_empty())
}

fn choice(options: &Options) -> Result<(&'static Vendor, &str)> {
    let model = options.model.as_deref().unwrap_or_default().trim();
    split(model).ok_or_else(|| {
        let problem = if model.is_empty() { "no model is chosen".into() } else { format!("`{model}` is not a model") };
        let name = &options.provider;
        Error::new(format!("{problem}: give `anthropic:NAME` or `openai:NAME` as --model, or as `model` under [providers.{name}]"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(model: &str, env: &[(&str, &str)]) -> String {
        let mut options = Options::new(&Default::default(), "builtin", "/").unwrap();
        options.model = Some(model.into());
        options.env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Endpoint::of(&options)
            .map_or_else(|error| error.to_string(), |to| format!("{} at {}", to.name, to.url))
    }

    #[test]
    fn models_and_addresses_are_read_as_people_write_them() {
        let local = [("OPENAI_BASE_URL", " http://localhost:11434/v1/\r\n")];
        assert_eq!(
            outcome("OpenAI: qwen3:8b", &local),
            "qwen3:8b at http://localhost:11434/v1/chat/completions"
        );
        assert_eq!(
            outcome("anthropic:m", &[("ANTHROPIC_API_KEY", "k\n")]),
            "m at https://api.anthropic.com/v1/messages"
        );
        assert!(outcome("anthropic:m", &local).starts_with("set ANTHROPIC_API_KEY"));
        assert!(outcome("", &local).starts_with("no model is chosen"));
        assert!(outcome("qwen3:8b", &local).starts_with("`qwen3:8b` is not a model"));
        assert!(outcome("openai:m", &[("OPENAI_BASE_URL", "localhost:8080")]).contains("must be an http"));
    }
}
