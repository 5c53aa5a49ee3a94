//! Signing in and out.

use axum::response::Response;
use commands::{Result, admin::sign_in};
use maud::html;

use crate::{
    guard::with_session,
    layout::bare,
    parts::{field, hidden},
    visit::{Asked, Visit},
};

pub async fn form(asked: Asked) -> Result<Response> {
    let several = asked.app.organization_ids().await?.len() > 1;
    let content = html! {
        form.stack method="post" action="/sign-in" {
            (hidden("next", asked.get("next")))
            (field("Email", html! { input type="email" name="email" autocomplete="username" required autofocus; }))
            (field("Password", html! { input type="password" name="password" autocomplete="current-password" required; }))
            @if several { (field("Organisation, if you are in several", html! { input name="organization"; })) }
            button.primary { "Sign in" }
        }
        p.muted { "No password yet? Ask an owner for a sign-in link, or on the server run " code { "rivetd member login-link" } "." }
    };
    Ok(bare("Sign in", content))
}

pub async fn with_password(asked: Asked) -> Result<Response> {
    let secret = sign_in::with_password(
        &asked.app,
        asked.text("organization"),
        asked.get("email"),
        asked.get("password"),
    );
    // Only to a page of ours, whatever the link that led here said.
    let plain = |path: &&str| path.chars().all(|c| c.is_ascii_alphanumeric() || "/_-".contains(c));
    let next =
        asked.text("next").filter(plain).filter(|path| path.starts_with('/') && !path.starts_with("//"));
    with_session(&asked.app, Some(secret.await?), next.unwrap_or("/")).await
}

/// Opening the link does not use it up, since mail and chat programs open links to preview them.
pub async fn confirm_link(asked: Asked) -> Result<Response> {
    let content = html! {
        form.stack method="post" action=(sign_in::LINK_PATH) {
            (hidden("secret", asked.get("secret")))
            p.muted { "This link signs you in once. You can then set a password under your account." }
            button.primary autofocus { "Sign in" }
        }
    };
    Ok(bare("Welcome", content))
}

pub async fn with_link(asked: Asked) -> Result<Response> {
    with_session(&asked.app, Some(sign_in::with_link(&asked.app, asked.get("secret")).await?), "/").await
}

pub async fn sign_out(visit: Visit) -> Result<Response> {
    sign_in::sign_out(&visit.app, &visit.secret).await?;
    with_session(&visit.app, None, "/sign-in").await
}
