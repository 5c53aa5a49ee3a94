//! The part of the REST and GraphQL APIs that concerns pull requests.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use axum::{
    Json,
    body::Bytes,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{AppendHeaders, IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Pull, World, shapes};

type Reply = (u16, Value);
type Parameters = HashMap<String, String>;

pub async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    Query(query): Query<Parameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (mut world, request) = (world.lock(), serde_json::from_slice(&body).unwrap_or(Value::Null));
    let token = header("authorization").trim_start_matches("Bearer ");
    let path = Vec::from_iter(uri.path().split('/').skip(2));
    let (mut status, reply) = match (method.as_str(), &path[..]) {
        _ if header("x-github-api-version") != "2022-11-28" || header("user-agent").is_empty() => {
            error(400, "The version or the user agent is missing")
        }
        _ if world.rate_limited.is_some() => error(403, "You have exceeded a secondary rate limit"),
        ("GET", ["v3", "repos", "owner", "shop", "installation"]) if world.is_the_app(token) => {
            (200, shapes::installation())
        }
        ("POST", ["v3", "app", "installations", "7", "access_tokens"]) if world.is_the_app(token) => {
            world.issued.push(format!("ghs_{}", crate::unique()));
            (201, json!({ "token": world.issued.last(), "expires_at": "2999-01-01T00:00:00Z" }))
        }
        _ if !world.knows(token) => error(401, "Bad credentials"),
        ("POST", ["graphql"]) => world.mutate(&request),
        (method, ["v3", "repos", "owner", "shop", rest @ ..]) => world.answer(method, rest, &query, &request),
        _ => error(404, "Not Found"),
    };
    let mut hasher = DefaultHasher::new();
    reply.to_string().hash(&mut hasher);
    let tag = format!("W/\"{:x}\"", hasher.finish());
    if status == 200 && header("if-none-match") == tag {
        status = 304;
    }
    let exchange = json!({ "method": method.as_str(), "uri": uri.to_string(), "request": request, "status": status, "reply": reply });
    world.traffic.push(exchange);
    let wait = world.rate_limited.map(|seconds| ("retry-after", seconds.to_string()));
    (StatusCode::from_u16(status).unwrap(), AppendHeaders(wait), [("etag", tag)], Json(reply)).into_response()
}

fn error(status: u16, message: &str) -> Reply {
    (status, json!({ "message": message, "documentation_url": "https://docs.github.com/rest" }))
}

fn invalid(message: &str) -> Reply {
    let (status, mut reply) = error(422, "Validation Failed");
    reply["errors"] = json!([{ "resource": "PullRequest", "code": "custom", "message": message }]);
    (status, reply)
}

fn page(query: &Parameters, items: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let number = |name: &str, usual: usize| query.get(name).map_or(usual, |text| text.parse().unwrap());
    let size = number("per_page", 30).min(100);
    items.into_iter().skip((number("page", 1) - 1) * size).take(size).collect()
}

/// The latest of each name, in the order in which the names first reported.
fn latest<'a>(all: &'a [[String; 3]], commit: &str) -> Vec<&'a [String; 3]> {
    let mut found: Vec<&[String; 3]> = vec![];
    for item in all.iter().filter(|item| item[0] == commit) {
        match found.iter_mut().find(|earlier| earlier[1] == item[1]) {
            Some(earlier) => *earlier = item,
            None => found.push(item),
        }
    }
    found
}

impl World {
    fn answer(&mut self, method: &str, path: &[&str], query: &Parameters, request: &Value) -> Reply {
        match (method, path) {
            ("GET", ["pulls"]) => {
                let wanted = |pull: &Pull| {
                    query.get("head").is_none_or(|head| *head == format!("owner:{}", pull.branch))
                        && (pull.closed_at.is_none()
                            || query.get("state").is_some_and(|state| state == "all"))
                };
                let found = self.pulls.iter().enumerate().rev().filter(|(_, pull)| wanted(pull));
                (200, page(query, found.map(|(index, pull)| shapes::pull(self, index + 1, pull))).into())
            }
            ("POST", ["pulls"]) => self.open(request),
            (_, ["pulls", number, rest @ ..]) => match number.parse() {
                Ok(number) if (1..=self.pulls.len()).contains(&number) => {
                    self.about(number, method, rest, query, request)
                }
                _ => error(404, "Not Found"),
            },
            ("GET", ["commits", sha, "status"]) => {
                let all = latest(&self.statuses, sha);
                (
                    200,
                    shapes::combined_status(sha, all.len(), page(query, all.into_iter().map(shapes::status))),
                )
            }
            ("GET", ["commits", _, "check-runs" | "check-suites"]) if self.checks_forbidden => {
                error(403, "Resource not accessible by personal access token")
            }
            ("GET", ["commits", sha, "check-suites"]) => {
                let all = self.suites.iter().enumerate().filter(|(_, suite)| suite[0] == *sha);
                let all = Vec::from_iter(all.map(|(index, suite)| shapes::check_suite(index + 1, suite)));
                (200, json!({ "total_count": all.len(), "check_suites": page(query, all) }))
            }
            ("GET", ["commits", sha, "check-runs"]) => {
                let all = latest(&self.check_runs, sha);
                (
                    200,
                    json!({ "total_count": all.len(), "check_runs": page(query, all.into_iter().map(shapes::check_run)) }),
                )
            }
            ("GET", ["branches", name]) => match self.tip(&name.replace("%2F", "/")) {
                Some(sha) => {
                    (200, shapes::branch(name, &sha, if *name == "main" { &self.protected } else { &[] }))
                }
                None => error(404, "Branch not found"),
            },
            ("GET", ["rules", "branches", name]) => {
                (200, page(query, shapes::rules(self).into_iter().filter(|_| *name == "main")).into())
            }
            _ => error(404, "Not Found"),
        }
    }

    fn open(&mut self, request: &Value) -> Reply {
        let [branch, base, title, body] =
            ["head", "base", "title", "body"].map(|key| request[key].as_str().unwrap_or_default().into());
        let pull = Pull { branch, base, title, body, draft: request["draft"] == true, ..Pull::default() };
        let same = |other: &Pull| {
            other.closed_at.is_none() && (&other.branch, &other.base) == (&pull.branch, &pull.base)
        };
        if self.pulls.iter().any(same) {
            return invalid(&format!("A pull request already exists for owner:{}.", pull.branch));
        }
        if self.tip(&pull.branch).is_none() || self.tip(&pull.base).is_none() {
            return invalid("The head or the base is not a branch");
        }
        if self.bare.git(&["rev-list", &format!("{}..{}", pull.base, pull.branch)]).is_empty() {
            return invalid(&format!("No commits between {} and {}", pull.base, pull.branch));
        }
        self.pulls.push(pull.clone());
        (201, shapes::pull(self, self.pulls.len(), &pull))
    }

    fn about(
        &mut self,
        number: usize,
        method: &str,
        path: &[&str],
        query: &Parameters,
        request: &Value,
    ) -> Reply {
        let mut pull = self.pulls[number - 1].clone();
        let moved = request["sha"].as_str().is_some_and(|sha| sha != self.head(&pull));
        match (method, path) {
            ("GET", []) => (200, shapes::pull(self, number, &pull)),
            ("PATCH", []) => {
                for (key, field) in
                    [("title", &mut pull.title), ("body", &mut pull.body), ("base", &mut pull.base)]
                {
                    request[key].as_str().inspect(|value| *field = value.to_string());
                }
                if self.tip(&pull.base).is_none() {
                    return invalid(&format!("Proposed base branch '{}' was not found", pull.base));
                }
                self.pulls[number - 1] = pull.clone();
                (200, shapes::pull(self, number, &pull))
            }
            ("GET", ["reviews"]) => (200, page(query, pull.reviews.iter().map(shapes::review)).into()),
            ("PUT", ["merge"]) if pull.closed_at.is_some() || pull.draft => {
                error(405, "Pull Request is not mergeable")
            }
            ("PUT", ["merge"]) if moved => {
                error(409, "Head branch was modified. Review and try the merge again.")
            }
            ("PUT", ["merge"]) if self.merge_queue => {
                error(405, "Changes must be made through the merge queue")
            }
            ("PUT", ["merge"]) => {
                match self.merge(number as u64, request["merge_method"].as_str().unwrap_or("merge")) {
                    Some(sha) => (
                        200,
                        json!({ "merged": true, "sha": sha, "message": "Pull Request successfully merged" }),
                    ),
                    None => error(405, "Pull Request is not mergeable"),
                }
            }
            ("PUT", ["merge-async"]) => {
                self.pulls[number - 1].queued = !moved;
                let details = json!({
                    "message": "Merge request enqueued.", "uuid": "1", "merge_method": "default",
                    "merge_action": "merge_queue", "expected_head_sha": request["sha"],
                });
                (202, json!({ "status": "pending", "details": details }))
            }
            ("GET", ["merge-async", "1"]) => (
                200,
                json!({ "status": if pull.queued { "enqueued" } else { "failed" }, "details": { "message": "Done." } }),
            ),
            _ => error(404, "Not Found"),
        }
    }

    fn mutate(&mut self, request: &Value) -> Reply {
        let draft = request["query"].as_str().unwrap_or_default().contains("convertPullRequestToDraft");
        let name = if draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        if let Some(message) = &self.graphql_error {
            return (
                200,
                json!({ "data": { name: null }, "errors": [{ "type": "FORBIDDEN", "message": message }] }),
            );
        }
        let number = request["variables"]["id"].as_str().and_then(|id| id.strip_prefix("PR_")?.parse().ok());
        self.pull(number.expect("a pull request's node id")).draft = draft;
        (200, json!({ "data": { name: { "pullRequest": { "isDraft": draft } } } }))
    }
}
