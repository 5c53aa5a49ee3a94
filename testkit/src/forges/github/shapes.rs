//! GitHub's objects, with every field that its schema requires.

use serde_json::{Value, json};

use super::{Pull, World};

const URL: &str = "https://github.example.com/";
const TIME: &str = "2027-01-01T00:00:00Z";

/// Gives each of the names in a list that value.
fn with(mut object: Value, fills: &[(&str, Value)]) -> Value {
    for (names, value) in fills {
        names.split_whitespace().for_each(|name| object[name] = value.clone());
    }
    object
}

fn links(names: &str) -> Value {
    with(json!({}), &[(names, json!({ "href": URL }))])
}

fn user(login: &str) -> Value {
    let urls = "avatar_url events_url followers_url following_url gists_url html_url organizations_url \
        received_events_url repos_url starred_url subscriptions_url url";
    let user = json!({ "login": login, "id": 1, "node_id": "U_1", "gravatar_id": "", "type": "User", "site_admin": false });
    with(user, &[(urls, json!(URL))])
}

fn repository() -> Value {
    let urls = "archive_url assignees_url blobs_url branches_url clone_url collaborators_url comments_url commits_url \
        compare_url contents_url contributors_url deployments_url downloads_url events_url forks_url git_commits_url \
        git_refs_url git_tags_url git_url hooks_url html_url issue_comment_url issue_events_url issues_url keys_url \
        labels_url languages_url merges_url milestones_url notifications_url pulls_url releases_url ssh_url \
        stargazers_url statuses_url subscribers_url subscription_url svn_url tags_url teams_url trees_url url";
    let named = json!({
        "id": 1, "node_id": "R_1", "name": "shop", "full_name": "owner/shop", "owner": user("owner"),
        "private": true, "default_branch": "main",
    });
    let fills = [
        (urls, json!(URL)),
        ("description homepage language license mirror_url", Value::Null),
        ("fork archived disabled has_downloads has_issues has_projects has_wiki has_pages", json!(false)),
        (
            "forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count",
            json!(0),
        ),
        ("created_at updated_at pushed_at", json!(TIME)),
    ];
    with(named, &fills)
}

pub fn pull(world: &World, number: usize, pull: &Pull) -> Value {
    let side = |branch: &str, sha: String| json!({ "label": format!("owner:{branch}"), "ref": branch, "sha": sha, "repo": repository(), "user": user("owner") });
    let (closed, merged) = (pull.closed_at.is_some(), pull.merge_commit.is_some());
    let known = json!({
        "id": number, "number": number, "node_id": format!("PR_{number}"),
        "html_url": format!("{URL}owner/shop/pull/{number}"),
        "state": if closed { "closed" } else { "open" },
        "title": pull.title, "body": Some(&pull.body).filter(|body| !body.is_empty()), "draft": pull.draft,
        "head": side(&pull.branch, world.head(pull)),
        "base": side(&pull.base, world.tip(&pull.base).unwrap_or_default()),
        "closed_at": closed.then_some(TIME), "merged": merged, "merged_at": merged.then_some(TIME),
        // Until the merge, this is a trial commit that is on no branch.
        "merge_commit_sha": pull.merge_commit.clone().unwrap_or("f".repeat(40)),
        "mergeable": (!closed).then(|| !world.conflicts(pull)), "mergeable_state": "unknown",
        "user": user("owner"), "author_association": "OWNER", "labels": [],
        "_links": links("comments commits statuses html issue review_comments review_comment self"),
    });
    let urls = "url comments_url commits_url diff_url issue_url patch_url review_comment_url review_comments_url statuses_url";
    let fills = [
        (urls, json!(URL)),
        ("assignee milestone auto_merge merged_by", Value::Null),
        ("additions deletions changed_files comments commits review_comments", json!(0)),
        ("locked maintainer_can_modify", json!(false)),
        ("created_at updated_at", json!(TIME)),
    ];
    with(known, &fills)
}

pub fn status([_, name, state]: &[String; 3]) -> Value {
    let status =
        json!({ "id": 1, "node_id": "S_1", "context": name, "state": state, "url": URL, "target_url": URL });
    with(status, &[("description avatar_url", Value::Null), ("created_at updated_at", json!(TIME))])
}

/// With no statuses at all, GitHub calls the whole pending.
pub fn combined_status(sha: &str, total: usize, statuses: Vec<Value>) -> Value {
    json!({
        "state": "pending", "sha": sha, "total_count": total, "statuses": statuses, "repository": repository(),
        "commit_url": URL, "url": URL,
    })
}

pub fn check_run([sha, name, state]: &[String; 3]) -> Value {
    let done = state != "pending";
    let run = json!({
        "id": 1, "node_id": "CR_1", "head_sha": sha, "name": name, "pull_requests": [],
        "status": if done { "completed" } else { "in_progress" }, "conclusion": done.then_some(state),
        "output": { "title": null, "summary": null, "text": null, "annotations_count": 0, "annotations_url": URL },
    });
    with(
        run,
        &[
            ("url html_url details_url", json!(URL)),
            ("started_at completed_at external_id check_suite app", Value::Null),
        ],
    )
}

pub fn check_suite(id: usize, [sha, app, state]: &[String; 3]) -> Value {
    let (done, times) = (state != "pending", ("created_at updated_at", json!(TIME)));
    let app = json!({
        "id": 1, "node_id": "A_1", "slug": app, "name": app, "owner": user("owner"), "description": null,
        "external_url": URL, "html_url": URL, "permissions": {}, "events": [],
    });
    let commit = json!({ "id": sha, "tree_id": sha, "message": "", "timestamp": TIME, "author": null, "committer": null });
    let suite = json!({
        "id": id, "node_id": "CS_1", "head_sha": sha, "head_commit": commit, "repository": repository(),
        "status": if done { "completed" } else { "queued" }, "conclusion": done.then_some(state),
        "app": with(app, std::slice::from_ref(&times)), "latest_check_runs_count": 0, "check_runs_url": URL,
    });
    with(suite, &[("head_branch url before after pull_requests", Value::Null), times])
}

pub fn review([reviewer, state, body]: &[String; 3]) -> Value {
    json!({
        "id": 1, "node_id": "PRR_1", "user": user(reviewer), "state": state, "body": body, "commit_id": null,
        "html_url": URL, "pull_request_url": URL, "_links": links("html pull_request"), "author_association": "MEMBER",
    })
}

pub fn branch(name: &str, sha: &str, required: &[String]) -> Value {
    let inner = json!({
        "author": null, "committer": null, "comment_count": 0, "message": "", "url": URL, "tree": { "sha": sha, "url": URL },
    });
    let commit = json!({ "sha": sha, "node_id": "C_1", "commit": inner, "author": null, "committer": null, "parents": [] });
    let checks = Vec::from_iter(required.iter().map(|name| json!({ "context": name, "app_id": null })));
    let level = if required.is_empty() { "off" } else { "everyone" };
    json!({
        "name": name, "commit": with(commit, &[("url html_url comments_url", json!(URL))]),
        "_links": { "html": URL, "self": URL }, "protected": !required.is_empty(), "protection_url": URL,
        "protection": { "required_status_checks": { "enforcement_level": level, "contexts": required, "checks": checks } },
    })
}

pub fn rules(world: &World) -> Vec<Value> {
    let checks = Vec::from_iter(world.ruled.iter().map(|name| json!({ "context": name })));
    let parameters =
        json!({ "required_status_checks": checks, "strict_required_status_checks_policy": false });
    let checks = (!world.ruled.is_empty())
        .then(|| json!({ "type": "required_status_checks", "parameters": parameters }));
    let queue = (world.merge_queue && checks.is_some()).then(|| json!({ "type": "merge_queue" }));
    checks.into_iter().chain(queue).collect()
}

pub fn installation() -> Value {
    let installation = json!({
        "id": 7, "app_id": super::APP_ID, "app_slug": "rivetd", "target_id": 1, "target_type": "User",
        "repository_selection": "all", "events": [], "permissions": {},
    });
    let fills = [
        ("access_tokens_url html_url repositories_url", json!(URL)),
        ("account single_file_name suspended_by suspended_at", Value::Null),
        ("created_at updated_at", json!(TIME)),
    ];
    with(installation, &fills)
}
