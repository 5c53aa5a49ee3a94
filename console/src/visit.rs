//! What a page is given: the request's fields, and who is signed in.

use std::{fmt::Display, ops::Deref, str::FromStr, sync::Arc};

use axum::response::{IntoResponse, Redirect, Response};
use commands::{App, Caller, Result, admin::sign_in::Session, input::present};
use domain::{Digest, Failure};
use maud::{Markup, html};
use url::form_urlencoded;

/// The parts of the path, then the fields of the query or the form.
pub struct Asked {
    pub app: App,
    pub path: String,
    fields: Vec<(String, String)>,
}

impl Asked {
    pub fn new<'a>(
        app: App,
        path: &str,
        params: impl Iterator<Item = (&'a str, &'a str)>,
        encoded: &[u8],
    ) -> Self {
        // Browsers send every line break as CRLF.
        let form =
            form_urlencoded::parse(encoded).map(|(name, value)| (name.into(), value.replace("\r\n", "\n")));
        Self {
            app,
            path: path.into(),
            fields: params.map(|(name, value)| (name.into(), value.into())).chain(form).collect(),
        }
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.fields.iter().filter(move |field| field.0 == name).map(|field| field.1.as_str())
    }

    /// Empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// `None` if it is absent or blank.
    pub fn text(&self, name: &str) -> Option<&str> {
        present(Some(self.get(name)))
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(|text| parse(name, text)).transpose()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Failure::invalid(format!("{name} is missing")))
    }

    /// This address with some of its fields kept and one set.
    pub fn link(&self, keep: &[&str], name: &str, value: impl ToString) -> String {
        let value = value.to_string();
        address(&self.path, keep.iter().map(|&kept| (kept, self.get(kept))).chain([(name, value.as_str())]))
    }
}

pub fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T> {
    text.trim().parse().map_err(|error| Failure::invalid(format!("{name}: {error}")))
}

/// A path with a query, in which empty fields are left out.
pub fn address<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub fn go_to(address: &str) -> Result<Response> {
    Ok(Redirect::to(address).into_response())
}

pub fn unknown_action(action: &str) -> Failure {
    Failure::invalid(format!("there is no action {action:?} here"))
}

#[derive(Clone)]
pub struct Visit {
    asked: Arc<Asked>,
    pub session: Arc<Session>,
    /// Of the session.
    pub secret: String,
    csrf: Digest,
}

impl Deref for Visit {
    type Target = Asked;

    fn deref(&self) -> &Asked {
        &self.asked
    }
}

impl Visit {
    pub fn new(asked: Asked, session: Session, secret: String, csrf: Digest) -> Self {
        Self { asked: asked.into(), session: session.into(), secret, csrf }
    }

    pub fn caller(&self) -> &Caller {
        &self.session.caller
    }

    /// Every form that changes something is made here, so that none lacks its token.
    pub fn form(&self, to: &str, class: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(to) class=(class) {
                input type="hidden" name="csrf" value=(self.csrf);
                (content)
            }
        }
    }

    /// A form of one button. With `confirm`, that question is asked first.
    pub fn button(&self, to: &str, action: &str, label: &str, confirm: Option<&str>) -> Markup {
        self.form(to, "inline", html! { button.danger[confirm.is_some()] name="do" value=(action) data-confirm=[confirm] { (label) } })
    }
}
