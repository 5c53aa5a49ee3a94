//! What a server says when it is up, and what a newcomer needs next.

use std::{
    io::IsTerminal,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use commands::{
    App, Caller,
    admin::{organizations, repos, sign_in, tokens},
    workers,
};
use domain::{
    OrgId,
    token::{Grant, Scope, Token},
};

use crate::{
    cli::token::connect_commands,
    context::{Context, LogFormat},
};

pub async fn announce(context: &Context, app: &App, org: OrgId, mut bound: SocketAddr) -> Result<()> {
    if bound.ip().is_unspecified() {
        bound.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let (url, operator) = (format!("http://{bound}"), organizations::operator(app, org, None).await?);
    let public = context
        .config
        .server
        .public_url
        .as_ref()
        .map_or(url.as_str(), |url| url.as_str().trim_end_matches('/'));
    app.remember_address(public).await?;
    let mcp_url = format!("{public}{}", mcp_gateway::PATH);
    tell(context, format!("rivetd is listening on {url}, with its data in {}", context.data.display()));
    if context.out.json {
        context.out.show(&serde_json::json!({ "url": url, "mcpUrl": mcp_url }), String::new)?;
    }
    // It has said that it is up, so a database that fails now must not end it.
    if let Err(error) = advise(context, &operator, &mcp_url).await {
        tracing::warn!(%error, "could not tell what is left to set up");
    }
    Ok(())
}

async fn advise(context: &Context, operator: &Caller, mcp_url: &str) -> Result<()> {
    if repos::usable(operator).await?.is_empty() {
        tell(
            context,
            format!("It has no repository yet. Add one with: {} repo add PATH_OR_URL", context.program()),
        );
    }
    let fleet = workers::list(operator).await?.workers;
    if fleet.iter().any(|worker| worker.online) && fleet.iter().all(|worker| worker.providers.is_empty()) {
        tell(
            context,
            format!(
                "No agent is installed and logged in. For the ways to get one, run: {} doctor",
                context.program()
            ),
        );
    }
    if !operator.all::<Token>().await?.is_empty() {
        return Ok(());
    }
    // Only on a terminal: anywhere else it would end up in a log.
    if std::io::stderr().is_terminal() && context.log_format == LogFormat::Text {
        let grant = Grant {
            scopes: [Scope::TasksRead, Scope::TasksWrite, Scope::GitWrite].into(),
            ..Grant::default()
        };
        let made = tokens::create(operator, operator.user, "first start", grant).await?;
        eprintln!(
            "\nYour token, shown this once:\n\n  {}\n\n{}",
            made.token,
            connect_commands(mcp_url, &made.token)
        );
        eprintln!("To open the console, signed in:\n\n  {}\n", sign_in::link(operator, operator.user).await?);
    } else {
        tell(context, format!("To sign in to the console, run: {} member login-link", context.program()));
        tell(
            context,
            format!("To get a token for {mcp_url}, run: {} token create --name laptop", context.program()),
        );
    }
    Ok(())
}

fn tell(context: &Context, news: String) {
    match context.log_format {
        LogFormat::Text => eprintln!("{news}"),
        LogFormat::Json => tracing::info!("{news}"),
    }
}
