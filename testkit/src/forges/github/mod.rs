//! A stand-in for GitHub Enterprise Server with one repository, `owner/shop`, which is a real bare one.
//!
//! It merges with real git, and records its API traffic so that [`Github::faults`] can hold that against GitHub's
//! published schemas. Its behaviour follows GitHub's documentation; it has not been compared with the service.

mod api;
mod login;
mod shapes;
mod smart_http;

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::Arc,
};

use axum::{Router, routing::any};
pub use login::{APP_ID, TOKEN, signature};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tempfile::TempDir;

use super::Served;
use crate::{Checkout, needs};

pub struct Github {
    served: Served,
    world: Arc<Mutex<World>>,
}

/// What the forge knows. Tests change it as people would on the web.
pub struct World {
    pub bare: Checkout,
    pub pulls: Vec<Pull>,
    /// The commit, the name and the state of each.
    pub statuses: Vec<[String; 3]>,
    pub check_runs: Vec<[String; 3]>,
    /// The commit, the app and the state of each check suite.
    pub suites: Vec<[String; 3]>,
    /// Neither of those two can be read, as with a fine-grained token.
    pub checks_forbidden: bool,
    /// The checks that `main` needs, by classic protection and by a ruleset.
    pub protected: Vec<String>,
    pub ruled: Vec<String>,
    /// Asked for by a ruleset if there is one, and otherwise by classic protection.
    pub merge_queue: bool,
    /// git needs no credentials.
    pub public: bool,
    /// API requests are refused with this `Retry-After`.
    pub rate_limited: Option<u32>,
    /// GraphQL answers with this error.
    pub graphql_error: Option<String>,
    /// The tokens that were made for the App.
    pub issued: Vec<String>,
    /// Each API request with its reply.
    pub traffic: Vec<Value>,
    app_key: Option<aws_lc_rs::rsa::KeyPair>,
    dir: TempDir,
}

#[derive(Clone, Debug, Default)]
pub struct Pull {
    pub branch: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub draft: bool,
    /// The head at which it was closed or merged.
    pub closed_at: Option<String>,
    pub merge_commit: Option<String>,
    pub queued: bool,
    /// The reviewer, the verdict and the words of each.
    pub reviews: Vec<[String; 3]>,
}

impl Github {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Checkout { path: dir.path().into() }.git(&["init", "-q", "--bare", "-b", "main", "owner/shop.git"]);
        let world = Arc::new(Mutex::new(World {
            bare: Checkout { path: dir.path().join("owner/shop.git") },
            pulls: vec![],
            statuses: vec![],
            check_runs: vec![],
            suites: vec![],
            checks_forbidden: false,
            protected: vec![],
            ruled: vec![],
            merge_queue: false,
            public: false,
            rate_limited: None,
            graphql_error: None,
            issued: vec![],
            traffic: vec![],
            app_key: None,
            dir,
        }));
        let router = Router::new().route("/api/{*rest}", any(api::serve)).fallback(smart_http::serve);
        Self { served: Served::start(router.with_state(world.clone())).await, world }
    }

    pub fn url(&self) -> &str {
        &self.served.url
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Where these exchanges depart from GitHub's schemas. `None` if those are not installed.
    pub fn faults(traffic: &[Value]) -> Option<Vec<String>> {
        let dir = needs("RIVETD_TEST_GITHUB_SCHEMAS")?;
        let mut node = Command::new(format!("{dir}/node"));
        let node = node.arg(format!("{dir}/validate.mts")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut node = node.spawn().unwrap();
        node.stdin.take().unwrap().write_all(&serde_json::to_vec(traffic).unwrap()).unwrap();
        Some(
            serde_json::from_slice(&node.wait_with_output().unwrap().stdout).expect("the validator's report"),
        )
    }
}

impl Drop for Github {
    fn drop(&mut self) {
        let traffic = std::mem::take(&mut self.world().traffic);
        if !std::thread::panicking() && !traffic.is_empty() {
            assert_eq!(
                Self::faults(&traffic).unwrap_or_default(),
                [""; 0],
                "traffic departs from GitHub's schemas"
            );
        }
    }
}

impl World {
    pub fn pull(&mut self, number: u64) -> &mut Pull {
        &mut self.pulls[number as usize - 1]
    }

    pub fn head(&self, pull: &Pull) -> String {
        pull.closed_at.clone().or_else(|| self.tip(&pull.branch)).unwrap_or_default()
    }

    /// Merges in a clone, as a person would. `None` if that conflicts.
    pub fn merge(&mut self, number: u64, method: &str) -> Option<String> {
        let pull = self.pull(number).clone();
        let (head, clone) = (self.head(&pull), tempfile::tempdir_in(&self.dir).unwrap());
        let clone = Checkout { path: clone.path().into() };
        if self.conflicts(&pull) {
            return None;
        }
        clone.git(&["clone", "-q", "-b", &pull.base, self.bare.source(), "."]);
        match method {
            "rebase" => clone.git(&["rebase", "-q", "--force-rebase", &pull.base, &head]),
            "squash" => {
                clone.git(&["merge", "-q", "--squash", &head]) + &clone.git(&["commit", "-qm", &pull.title])
            }
            _ => clone.git(&["merge", "-q", "--no-ff", "-m", &pull.title, &head]),
        };
        clone.git(&["push", "-q", "origin", &format!("HEAD:refs/heads/{}", pull.base)]);
        let commit = clone.git(&["rev-parse", "HEAD"]);
        *self.pull(number) = Pull { closed_at: Some(head), merge_commit: Some(commit.clone()), ..pull };
        Some(commit)
    }

    fn conflicts(&self, pull: &Pull) -> bool {
        let merge = ["merge-tree", "--write-tree", &pull.base, &self.head(pull)];
        !Command::new("git").args(merge).current_dir(&self.bare.path).output().unwrap().status.success()
    }

    fn tip(&self, branch: &str) -> Option<String> {
        let loose = std::fs::read_to_string(self.bare.path.join("refs/heads").join(branch));
        loose.ok().map(|commit| commit.trim().into())
    }
}
