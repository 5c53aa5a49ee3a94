//! `rivetd token`

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use commands::admin::{members, tokens};
use domain::token::{Grant, Scope};
use strum::VariantArray;

use super::out::{joined, local};
use crate::context::Context;

/// API tokens for MCP clients
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd token create --name laptop")]
pub enum Command {
    /// Make a token, which is shown this once
    #[command(
        after_help = "Example:\n  rivetd token create --name ci --scope tasks:read --expires-in-days 90"
    )]
    Create {
        /// What it is for
        #[arg(long)]
        name: String,
        /// Repeat it for more [default: tasks:read and tasks:write]
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',', ignore_case = true, value_parser = scope())]
        scopes: Vec<Scope>,
        /// From 1 to 365 [default: it never expires]
        #[arg(long, value_name = "DAYS", value_parser = clap::value_parser!(u32).range(1..=i64::from(domain::token::MAX_DAYS)))]
        expires_in_days: Option<u32>,
        /// The member it acts as [default: the owner]
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
        /// For a program; only such a token can carry tasks:watch
        #[arg(long)]
        service: bool,
    },
    /// List the tokens that are not revoked
    #[command(after_help = "Example:\n  rivetd token list --user dev@example.com")]
    List {
        /// Only this member's
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Revoke a token, from its next request on
    #[command(after_help = "Example:\n  rivetd token revoke laptop")]
    Revoke {
        /// Its id, its name, or the token itself (- reads it from stdin)
        token: String,
    },
}

fn scope() -> impl TypedValueParser<Value = Scope> {
    PossibleValuesParser::new(Scope::VARIANTS.iter().map(<&str>::from)).try_map(|name| name.parse())
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let caller = &context.operator(None).await?;
    let member = async |email: Option<String>| match email {
        Some(email) => members::resolve(caller, &email).await.map(Some),
        None => Ok(None),
    };
    match command {
        Command::Create { name, scopes, expires_in_days, user, service } => {
            let grant = Grant { scopes: scopes.into_iter().collect(), service, expires_in_days };
            let made =
                tokens::create(caller, member(user).await?.unwrap_or(caller.user), &name, grant).await?;
            // Only the token goes to stdout, so that `$(rivetd token create ...)` works.
            context.out.show(&made, || made.token.clone())?;
            if !context.out.json && std::io::IsTerminal::is_terminal(&std::io::stderr()) {
                let url = caller.app.address().await? + mcp_gateway::PATH;
                let (id, scopes) = (made.view.id, joined(&made.view.scopes));
                eprintln!(
                    "\nThat is {id}, with {scopes}. It is shown this once.\n\n{}",
                    connect_commands(&url, &made.token)
                );
            }
            Ok(())
        }
        Command::List { user } => {
            let (user, mut all) = (member(user).await?, tokens::list(caller).await?);
            all.retain(|token| user.is_none_or(|user| user == token.user_id));
            let header = ["ID", "NAME", "MEMBER", "SCOPES", "STATUS", "EXPIRES", "LAST USED"];
            context.out.list("tokens", &all, header, |token| {
                let [expires, used] =
                    [token.expires_at, token.last_used_at].map(|time| time.map_or("never".into(), local));
                let (name, email) = (token.name.clone(), token.email.clone());
                [
                    token.id.to_string(),
                    name,
                    email,
                    joined(&token.scopes),
                    token.status.to_string(),
                    expires,
                    used,
                ]
            })
        }
        Command::Revoke { token } => {
            let id = tokens::resolve(caller, &super::or_stdin(token)?).await?;
            let token = tokens::revoke(caller, id).await?;
            context.out.show(&token, || format!("Revoked {} ({id}).", token.name))
        }
    }
}

pub fn connect_commands(mcp_url: &str, token: &str) -> String {
    let clients = tokens::connect_commands(mcp_url, token)
        .map(|(client, command)| format!("To connect {client}:\n\n  {}\n", command.replace('\n', "\n  ")));
    clients.join("\n")
}
