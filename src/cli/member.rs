//! `rivetd member`

use anyhow::Result;
use commands::{
    Caller,
    admin::{
        members::{self, MemberView},
        sign_in,
    },
    input::present,
};
use domain::member::{Member, Role, Standing};

use crate::context::Context;

/// The people in an organisation
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd member add dev@example.com")]
pub enum Command {
    /// Add a member
    #[command(after_help = "Example:\n  rivetd member add dev@example.com --role owner")]
    Add {
        email: String,
        /// owner or member
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// List the members
    #[command(after_help = "Example:\n  rivetd member list")]
    List,
    /// Print a link that signs a member in to the console, once
    #[command(after_help = "Example:\n  rivetd member login-link dev@example.com")]
    LoginLink {
        /// [default: the owner]
        email: Option<String>,
    },
    /// Refuse a member's tokens and sign-ins until they are resumed
    #[command(after_help = "Example:\n  rivetd member suspend dev@example.com")]
    Suspend { email: String },
    /// End a suspension
    #[command(after_help = "Example:\n  rivetd member resume dev@example.com")]
    Resume { email: String },
    /// Remove a member for good; their tasks stay
    #[command(after_help = "Example:\n  rivetd member remove dev@example.com")]
    Remove { email: String },
    /// Change a member's role, address, default agent or Linear account
    #[command(after_help = "Example:\n  rivetd member set dev@example.com --provider codex")]
    Set {
        email: String,
        #[command(flatten)]
        changes: Changes,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Changes {
    /// owner or member
    #[arg(long)]
    role: Option<Role>,
    /// A new address
    #[arg(long = "email", value_name = "EMAIL")]
    new_email: Option<String>,
    /// The agent for their tasks that name none; '' for the worker's default
    #[arg(long, visible_alias = "agent")]
    provider: Option<String>,
    /// The model for that agent; '' for the agent's default
    #[arg(long)]
    model: Option<String>,
    /// Their email address or user id in Linear; '' to unlink
    #[arg(long, value_name = "ACCOUNT")]
    linear: Option<String>,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let caller = &context.operator(None).await?;
    let stand = async |email: &str, standing| {
        members::set_standing(caller, members::resolve(caller, email).await?, standing).await
    };
    let member = match command {
        Command::List => {
            let header = ["ID", "EMAIL", "ROLE", "STATUS", "AGENT"];
            return context.out.list("members", &members::list(caller).await?, header, |member| {
                let agent = member.provider.map(|name| name.to_string()).unwrap_or_default();
                [
                    member.id.to_string(),
                    member.email.clone(),
                    member.role.to_string(),
                    member.status.to_string(),
                    agent,
                ]
            });
        }
        Command::LoginLink { email } => {
            let id = match email {
                Some(email) => members::resolve(caller, &email).await?,
                None => caller.user,
            };
            let url = sign_in::link(caller, id).await?;
            return context.out.show(&serde_json::json!({ "id": id, "url": url }), || url.clone());
        }
        Command::Add { email, role } => members::add(caller, &email, role).await?,
        Command::Suspend { email } => stand(&email, Standing::Suspended).await?,
        Command::Resume { email } => stand(&email, Standing::Active).await?,
        Command::Remove { email } => stand(&email, Standing::Removed).await?,
        Command::Set { email, changes } => set(caller, &email, changes).await?,
    };
    context
        .out
        .show(&member, || format!("{} ({}): {}, {}", member.email, member.id, member.role, member.status))
}

async fn set(caller: &Caller, email: &str, changes: Changes) -> Result<MemberView> {
    let id = members::resolve(caller, email).await?;
    if changes.provider.is_some() || changes.model.is_some() {
        let provider = match &changes.provider {
            Some(name) => present(Some(name)).map(str::parse).transpose()?,
            None => caller.get::<Member>(id).await?.provider,
        };
        members::set_agent(caller, id, provider, changes.model.as_deref()).await?;
    }
    if let Some(account) = &changes.linear {
        members::link_linear(caller, id, Some(account)).await?;
    }
    if let Some(email) = &changes.new_email {
        members::set_email(caller, id, email).await?;
    }
    if let Some(role) = changes.role {
        members::set_role(caller, id, role).await?;
    }
    Ok(MemberView::new(id, caller.get(id).await?))
}
