//! Members.

use domain::{
    Code, Failure, Name, UserId,
    member::{Event, Member, Refusal, Role, Standing},
    organization::{Event::MembersChanged, Organization},
};
use serde::Serialize;

use super::{amend_roll, pick};
use crate::{Actor, Caller, Result, input, mint};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberView {
    pub id: UserId,
    pub email: String,
    pub role: Role,
    pub status: Standing,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linear_account: Option<String>,
}

impl MemberView {
    pub fn new(
        id: UserId,
        Member { email, role, standing, provider, model, linear_account }: Member,
    ) -> Self {
        Self { id, email, role, status: standing, provider, model, linear_account }
    }
}

async fn current(actor: &Actor) -> Result<Vec<(UserId, Member)>> {
    let mut members = actor.all::<Member>().await?;
    members.retain(|(_, member)| member.standing != Standing::Removed);
    Ok(members)
}

pub async fn list(caller: &Caller) -> Result<Vec<MemberView>> {
    caller.require_person()?;
    Ok(current(caller).await?.into_iter().map(|(id, member)| MemberView::new(id, member)).collect())
}

/// By email address or id.
pub async fn resolve(actor: &Actor, wanted: &str) -> Result<UserId> {
    Ok(pick("member", wanted, current(actor).await?, |member| &member.email)?.0)
}

/// For looking at the past: someone who was removed too, unless a member has that address now.
pub async fn resolve_past(actor: &Actor, wanted: &str) -> Result<UserId> {
    match resolve(actor, wanted).await {
        Err(failure) if failure.code == Code::NotFound => {
            Ok(pick("member", wanted, actor.all::<Member>().await?, |member| &member.email)?.0)
        }
        found => found,
    }
}

/// Someone who was removed comes back as a new member, without their old tokens and grants.
pub async fn add(caller: &Caller, email: &str, role: Role) -> Result<MemberView> {
    caller.require_owner()?;
    let (id, email) = (mint(), &input::email(email)?);
    caller
        .transact(|tx| async move {
            amend_roll(caller, &tx, MembersChanged { user: id }).await?;
            refuse_taken(&current(caller).await?, id, email)?;
            let mut member = tx.create::<Member>(id);
            member.emit([Event::MemberAdded { role, text: email.clone() }]);
            Ok(MemberView::new(id, member.into_state()?))
        })
        .await
}

pub async fn set_standing(caller: &Caller, id: UserId, standing: Standing) -> Result<MemberView> {
    caller.require_owner()?;
    // Sessions are refused while the member is not active, and must not come back with them.
    if caller.get::<Member>(id).await?.standing != Standing::Active {
        super::sign_in::end_sessions(&caller.app, id).await?;
    }
    among_members(caller, id, |member, all| Ok(member.set_standing(standing, owners(all))?)).await
}

pub async fn set_role(caller: &Caller, id: UserId, role: Role) -> Result<MemberView> {
    among_members(caller, id, |member, all| Ok(member.set_role(role, owners(all))?)).await
}

pub async fn set_email(caller: &Caller, id: UserId, email: &str) -> Result<MemberView> {
    let email = input::email(email)?;
    among_members(caller, id, |member, all| {
        refuse_taken(all, id, &email)?;
        Ok((member.email != email)
            .then(|| Event::MemberEmailChanged { text: email.clone() })
            .into_iter()
            .collect())
    })
    .await
}

pub async fn set_agent(
    caller: &Caller,
    id: UserId,
    provider: Option<Name>,
    model: Option<&str>,
) -> Result<MemberView> {
    let model = input::optional_line("model", model)?;
    if model.is_some() && provider.is_none() {
        return Err(Failure::invalid("a default model needs a default agent to go with it"));
    }
    own_setting(caller, id, Event::AgentDefaultsSet { provider, text: model }).await
}

pub async fn link_linear(caller: &Caller, id: UserId, account: Option<&str>) -> Result<MemberView> {
    own_setting(
        caller,
        id,
        Event::LinearAccountLinked { text: input::optional_line("the Linear account", account)? },
    )
    .await
}

async fn own_setting(caller: &Caller, id: UserId, event: Event) -> Result<MemberView> {
    if id == caller.user {
        caller.require_person()?
    } else {
        caller.require_owner()?
    }
    let decide = |member: &Member| match member.standing {
        Standing::Removed => Err(Refusal::Removed.into()),
        _ => Ok([event.clone()]),
    };
    Ok(MemberView::new(id, caller.decide(id, decide).await?))
}

/// A change that depends on who else is a member.
async fn among_members(
    caller: &Caller,
    id: UserId,
    decide: impl Fn(&Member, &[(UserId, Member)]) -> Result<Vec<Event>>,
) -> Result<MemberView> {
    caller.require_owner()?;
    let decide = &decide;
    caller
        .transact(|tx| async move {
            let mut roll = tx.load::<Organization>(caller.org).await?;
            let all = current(caller).await?;
            let mut member = tx.load::<Member>(id).await?;
            if member.emit(decide(member.get()?, &all)?) {
                roll.emit([MembersChanged { user: id }]);
            }
            Ok(MemberView::new(id, member.into_state()?))
        })
        .await
}

fn owners(members: &[(UserId, Member)]) -> usize {
    members.iter().filter(|(_, member)| member.is_active_owner()).count()
}

fn refuse_taken(members: &[(UserId, Member)], id: UserId, email: &str) -> Result<()> {
    if members.iter().any(|(other, member)| *other != id && member.email == email) {
        return Err(Failure::invalid(format!("{email} is already a member")));
    }
    Ok(())
}
