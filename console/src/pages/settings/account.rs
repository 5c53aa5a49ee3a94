//! A member's own agent defaults and password.

use axum::response::Response;
use commands::{
    Result,
    admin::{members, sign_in::PASSWORD_LENGTH},
};
use domain::member::SignIn;
use maud::html;

use crate::{
    guard::with_session,
    pages::tasks::provider_choice,
    parts::field,
    visit::{Visit, go_to},
};

pub async fn show(visit: Visit) -> Result<Response> {
    let member = &visit.caller().member;
    let provider = provider_choice(visit.caller(), member.provider, "The worker's default").await?;
    let has_password = visit.session.has_password().await?;
    let defaults = html! {
        p.muted { "Used when you, or a token of yours, start a task without naming an agent." }
        .columns {
            (provider)
            (field("Model", html! { input name="model" value=[&member.model] placeholder="The agent's default"; }))
            (field("Your Linear account", html! { input name="linear" value=[&member.linear_account] placeholder="Its email address"; }))
        }
        .actions { button.primary { "Save" } }
    };
    let password = html! {
        p.muted { @if has_password { "Changing it signs you out everywhere else." } @else { "You have none yet, so you need a link to sign in." } }
        input hidden autocomplete="username" value=(member.email);
        .columns {
            @if has_password && visit.session.by == SignIn::Password {
                (field("Current password", html! { input type="password" name="current" autocomplete="current-password" required; }))
            }
            (field("New password", html! { input type="password" name="new" autocomplete="new-password" minlength=(PASSWORD_LENGTH.start()) required; }))
        }
        .actions { button.primary { "Set the password" } }
    };
    let content = html! {
        @if visit.is_set("saved") { p.notice.good role="status" { "Saved." } }
        h2 { "Agent defaults" } (visit.form("/settings/account", "card stack", defaults))
        h2 { "Password" } (visit.form("/settings/password", "card stack", password))
    };
    super::page(&visit, "account", content).await
}

const SAVED: &str = "/settings/account?saved=yes";

pub async fn set_defaults(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    members::set_agent(caller, caller.user, visit.optional("provider")?, visit.text("model")).await?;
    if visit.text("linear") != caller.member.linear_account.as_deref() {
        members::link_linear(caller, caller.user, visit.text("linear")).await?;
    }
    go_to(SAVED)
}

pub async fn set_password(visit: Visit) -> Result<Response> {
    let secret = visit.session.set_password(visit.get("current"), visit.get("new")).await?;
    with_session(&visit.app, Some(secret), SAVED).await
}
