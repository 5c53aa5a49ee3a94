//! Repositories, and who may use them.

use axum::response::Response;
use commands::{
    Result,
    admin::{
        members::{self, MemberView},
        repos::{self, RepoView},
    },
};
use domain::{
    member::Role,
    repo::{Policy, Settings},
};
use maud::{Markup, html};

use crate::{
    parts::{badge, checkbox, empty, field},
    visit::{Visit, go_to, unknown_action},
};

const HERE: &str = "/settings/repositories";

pub async fn show(visit: Visit) -> Result<Response> {
    let (all, members) = (repos::list_in_full(visit.caller()).await?, members::list(visit.caller()).await?);
    let form = html! {
        .actions {
            .grow { (field("URL", html! { input type="url" name="url" required placeholder="https://github.com/example/shop"; })) }
            button.primary { "Add" }
        }
        p.muted { "Local paths, SSH remotes, and setup and check commands reach the worker's machine, so only " code { "rivetd repo" } " on the server sets them." }
    };
    let content = html! {
        @if all.is_empty() { (empty("No repositories yet", html! { "Add the first one below." })) }
        @for repo in &all { (visit.form(&format!("{HERE}/{}", repo.summary.repo_id), "card stack", card(repo, &members))) }
        h2 { "Add a repository" }
        (visit.form(HERE, "card stack", form))
    };
    super::page(&visit, "repositories", content).await
}

fn card(repo: &RepoView, members: &[MemberView]) -> Markup {
    let summary = &repo.summary;
    html! {
        p.facts {
            strong { (summary.name) }
            (badge(if summary.connected { "connected" } else { "no credentials" }))
            span { "Forge: " (summary.forge) }
            @if let Some(branch) = &summary.default_branch { code { (branch) } }
            span.verbatim { (repo.source) }
        }
        @if let Some(setup) = &repo.setup { p { "Setup: " code { (setup) } } }
        @for check in &repo.checks { p { "Check: " code { (check) } } }
        .columns {
            (checkbox("restricted", "yes", repo.restricted, html! { "Only owners and chosen members" }))
            (checkbox("no_checks", "yes", repo.no_checks, html! { "Merge without any checks" }))
            (checkbox("network", "yes", repo.network, html! { "Commands may use the network" }))
        }
        @if repo.restricted {
            fieldset.columns {
                legend { "Chosen members" }
                @for member in members.iter().filter(|member| member.role == Role::Member) {
                    (checkbox("granted", member.id, repo.granted.contains(&member.id), html! { (member.email) }))
                }
            }
        }
        .actions {
            button name="do" value=(if repo.restricted { "save-access" } else { "save" }) { "Save" }
            span.grow {}
            button.danger name="do" value="remove" data-confirm={ "Remove " (summary.name) "? Its tasks stay readable." } { "Remove" }
        }
    }
}

pub async fn add(visit: Visit) -> Result<Response> {
    repos::add_by_url(visit.caller(), visit.get("url")).await?;
    go_to(HERE)
}

pub async fn change(visit: Visit) -> Result<Response> {
    let (caller, id) = (visit.caller(), visit.parse("repo")?);
    match visit.get("do") {
        "remove" => _ = repos::remove(caller, id).await?,
        action @ ("save" | "save-access") => {
            let change = |policy: &mut Policy, _: &mut Settings| {
                [policy.restricted, policy.no_checks, policy.network] =
                    ["restricted", "no_checks", "network"].map(|name| visit.is_set(name));
            };
            repos::configure(caller, id, change).await?;
            // A form that showed no members says nothing about their grants.
            if action == "save-access" {
                for member in members::list(caller).await?.iter().filter(|member| member.role == Role::Member)
                {
                    let granted = visit.all("granted").any(|user| user == member.id.as_str());
                    repos::set_access(caller, id, member.id, granted).await?;
                }
            }
        }
        other => return Err(unknown_action(other)),
    }
    go_to(HERE)
}
