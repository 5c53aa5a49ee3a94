//! A repository of its own on the Gitea that `scripts/test` starts.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{needs, unique};

pub struct Gitea {
    pub url: String,
    pub token: String,
    /// As `owner/name`.
    pub repository: String,
    reviewer_token: String,
    http: reqwest::Client,
}

impl Gitea {
    /// An empty, private repository.
    pub async fn create() -> Option<Self> {
        let (url, token) = (needs("RIVETD_TEST_GITEA")?, needs("RIVETD_TEST_GITEA_TOKEN")?);
        let (name, reviewer_token) = (unique(), needs("RIVETD_TEST_GITEA_REVIEWER_TOKEN")?);
        let gitea =
            Self { url, token, repository: format!("owner/{name}"), reviewer_token, http: super::http() };
        let new = json!({ "name": name, "private": true, "default_branch": "main" });
        gitea.request(&gitea.token, Method::POST, "user/repos", new).await.unwrap();
        Some(gitea)
    }

    /// With the token in it, for the test's own git.
    pub fn clone_url(&self) -> String {
        format!("{}/{}.git", self.url.replace("://", &format!("://owner:{}@", self.token)), self.repository)
    }

    /// Gitea notes a first push in the background, and until then answers 404 to anything about pull requests.
    pub async fn until_filled(&self) {
        let path = format!("repos/{}", self.repository);
        crate::eventually("Gitea has noted the first push", async || {
            let repository = self.request(&self.token, Method::GET, &path, Value::Null).await.unwrap();
            (repository["empty"] == false).then_some(())
        })
        .await;
    }

    /// Calls an endpoint below the repository's own, which must succeed.
    pub async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_call(method, path, body).await.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub async fn try_call(&self, method: &str, path: &str, body: Value) -> Result<Value, String> {
        self.request(&self.token, method.parse().unwrap(), &format!("repos/{}/{path}", self.repository), body)
            .await
    }

    /// As the user `reviewer`, since nobody can approve their own pull request.
    pub async fn review(&self, number: u64, verdict: &str, body: &str) {
        let path = format!("repos/{}/pulls/{number}/reviews", self.repository);
        self.request(&self.reviewer_token, Method::POST, &path, json!({ "event": verdict, "body": body }))
            .await
            .unwrap();
    }

    async fn request(&self, token: &str, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let request = self.http.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(token);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        if status.is_success() {
            Ok(serde_json::from_str(&text).unwrap_or_default())
        } else {
            Err(format!("{status} {text}"))
        }
    }
}
