//! The console over plain HTTP, as a browser without scripts sees it.

use reqwest::{header, redirect::Policy};

use crate::{PATIENCE, Rivetd};

#[derive(Clone)]
pub struct Visitor {
    pub url: String,
    pub cookie: String,
    pub csrf: String,
    pub http: reqwest::Client,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub headers: header::HeaderMap,
    pub html: String,
}

impl Visitor {
    pub fn signed_out(rivetd: &Rivetd) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(Policy::none())
            .timeout(PATIENCE);
        Self {
            url: rivetd.url.clone(),
            cookie: String::new(),
            csrf: String::new(),
            http: http.build().unwrap(),
        }
    }

    /// By a link, made with these further arguments of `member login-link`.
    pub async fn signed_in(rivetd: &Rivetd, args: &[&str]) -> Self {
        let link = rivetd.json(&[&["member", "login-link"], args].concat()).await;
        let secret = link["url"].as_str().unwrap().split_once("secret=").unwrap().1;
        let mut visitor = Self::signed_out(rivetd);
        assert_eq!(visitor.sign_in("/sign-in/link", &[("secret", secret)]).await.status, 303);
        visitor
    }

    /// Sends a form, and takes over the session that comes back, if one does.
    pub async fn sign_in(&mut self, path: &str, fields: &[(&str, &str)]) -> Page {
        let page = self.post(path, fields).await;
        if let Some(cookie) = page.headers.get(header::SET_COOKIE) {
            self.cookie = cookie.to_str().unwrap().split(';').next().unwrap().into();
            self.csrf = self.get("/").await.field("csrf");
        }
        page
    }

    pub async fn get(&self, path: &str) -> Page {
        self.send(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        self.send(self.form(path, fields)).await
    }

    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> reqwest::RequestBuilder {
        self.http.post(format!("{}{path}", self.url)).form(&[fields, &[("csrf", &self.csrf)]].concat())
    }

    /// The body of an event stream is left unread.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Page {
        let response = request.header(header::COOKIE, &self.cookie).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let streams = headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream");
        Page { status, headers, html: if streams { String::new() } else { response.text().await.unwrap() } }
    }
}

impl Page {
    /// What stands between the first `start` and the next `end`, with entities decoded.
    #[track_caller]
    pub fn between(&self, start: &str, end: &str) -> String {
        let (_, rest) = self.html.split_once(start).unwrap_or_else(|| panic!("no {start} in {}", self.html));
        let entities = [("&quot;", "\""), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
        entities
            .iter()
            .fold(rest.split_once(end).unwrap().0.into(), |text: String, (from, to)| text.replace(from, to))
    }

    /// The value of the first input of that name.
    #[track_caller]
    pub fn field(&self, name: &str) -> String {
        self.between(&format!("name=\"{name}\" value=\""), "\"")
    }
}
