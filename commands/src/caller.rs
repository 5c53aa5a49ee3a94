//! A member making one call, and what they may reach. Only authentication builds one.

use std::{ops::Deref, sync::Arc};

use domain::{
    ChatId, Code, Digest, Failure, Name, OrgId, RepoId, TaskId, TokenId, UserId, Via,
    member::{Member, Role},
    repo::Repo,
    task::Task,
    token::{Scope, Token},
};
use foldhash::HashMap;
use parking_lot::RwLock;
use projections::{
    Projected,
    lookups::{TaskOfChat, TokenOfHash},
};

use crate::{
    Actor, App, OrFail, Result,
    actor::{Row, missing},
};

#[derive(Clone)]
pub struct Caller {
    actor: Actor,
    pub user: UserId,
    pub member: Arc<Member>,
    /// `None` for a person at the command line or the console.
    pub token: Option<(TokenId, Arc<Token>)>,
}

impl Deref for Caller {
    type Target = Actor;

    fn deref(&self) -> &Actor {
        &self.actor
    }
}

/// A request that was not let in.
pub struct Denied {
    pub failure: Failure,
    /// Whose token it was, if it is one of ours.
    pub actor: Option<Box<Actor>>,
}

#[derive(Default)]
pub(crate) struct Holders {
    /// Whose a token is, by its hash. That never changes, and says nothing about whether the token is still good.
    ids: RwLock<HashMap<Digest, (OrgId, TokenId, UserId)>>,
    /// A token's row and its member's as last read, with what they say. They are read for every call all the same,
    /// and only parsing the same text again is spared.
    parsed: RwLock<HashMap<TokenId, ([Row; 2], Admitted)>>,
}

type Admitted = (Arc<Token>, Arc<Member>);

impl App {
    /// Reads the token and the member afresh, so a revocation holds on the very next request.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller, Denied> {
        let (org, id, user) = self.holder(Digest::of(secret)).await?;
        let mut actor = self.actor(org, Via::Mcp);
        (actor.metadata.token, actor.metadata.user) = (Some(id), Some(user));
        match admit_token(&actor, id, user).await {
            Ok((token, member)) => Ok(Caller { actor, user, member, token: Some((id, token)) }),
            Err(failure) => Err(Denied { failure, actor: Some(actor.into()) }),
        }
    }

    async fn holder(&self, hash: Digest) -> Result<(OrgId, TokenId, UserId), Denied> {
        if let Some(&known) = self.holders.ids.read().get(&hash) {
            return Ok(known);
        }
        let anonymous = |failure| Denied { failure, actor: None };
        let found = self.store.find::<TokenOfHash>(hash.as_str()).await.or_fail().map_err(anonymous)?;
        let unknown = || anonymous(Failure::new(Code::Unauthenticated, "this token is not known"));
        let (org, TokenOfHash(id)) = found.ok_or_else(unknown)?;

        let mut actor = self.actor(org.parse().map_err(anonymous)?, Via::Mcp);
        actor.metadata.token = Some(id);
        match actor.get::<Token>(id).await {
            Ok(token) => Ok(*self.holders.ids.write().entry(hash).or_insert((actor.org, id, token.user))),
            Err(failure) => {
                Err(Denied { failure: refused(failure, Code::Unauthenticated), actor: Some(actor.into()) })
            }
        }
    }

    /// A person whom the command line or the console has identified.
    pub async fn person(&self, org: OrgId, user: UserId, via: Via) -> Result<Caller> {
        let mut actor = self.actor(org, via);
        actor.metadata.user = Some(user);
        Ok(Caller { member: admit(actor.get(user).await)?.into(), actor, user, token: None })
    }
}

async fn admit_token(actor: &Actor, id: TokenId, user: UserId) -> Result<Admitted> {
    let rows = actor.together([(Token::TABLE, id.as_str()), (Member::TABLE, user.as_str())]).await;
    let rows = rows.map_err(|failure| refused(failure, Code::Unauthenticated))?;
    let parsed = &actor.app.holders.parsed;
    if let Some((_, (token, member))) = parsed.read().get(&id).filter(|(last, _)| *last == rows) {
        return Ok(token.admit(crate::now()).map(|()| (token.clone(), member.clone()))?);
    }
    let token: Token = rows[0].get(id).map_err(|failure| refused(failure, Code::Unauthenticated))?;
    token.admit(crate::now())?;
    let standing = (Arc::new(token), Arc::new(admit(rows[1].get(user))?));
    parsed.write().insert(id, (rows, standing.clone()));
    Ok(standing)
}

fn admit(member: Result<Member>) -> Result<Member> {
    let member = member.map_err(|failure| refused(failure, Code::Forbidden))?;
    member.admit()?;
    Ok(member)
}

/// For access, a stream that cannot be read means no. An outage stays an outage.
fn refused(failure: Failure, code: Code) -> Failure {
    if failure.code == Code::Unavailable { failure } else { Failure { code, ..failure } }
}

impl Caller {
    /// Names the tool in the events that follow.
    pub fn using(mut self, tool: Name) -> Self {
        self.actor.metadata.tool = Some(tool);
        self
    }

    /// For a call that has been waiting: what was revoked meanwhile must not get what came after.
    pub async fn still_admitted(&self) -> Result<()> {
        match self.token {
            Some((id, _)) => admit_token(self, id, self.user).await.map(drop),
            None => admit(self.get(self.user).await).map(drop),
        }
    }

    pub fn has_scope(&self, scope: Scope) -> bool {
        self.token.as_ref().is_none_or(|(_, token)| token.scopes.contains(&scope))
    }

    pub fn require_scope(&self, scope: Scope) -> Result<()> {
        if self.has_scope(scope) {
            return Ok(());
        }
        let failure = Failure::new(Code::InsufficientScope, format!("this token lacks the scope {scope}"));
        Err(failure.hint("Scopes are fixed when a token is made, so this needs a new one."))
    }

    pub fn require_person(&self) -> Result<()> {
        match self.token {
            None => Ok(()),
            Some(_) => Err(Failure::new(Code::Forbidden, "only a person can do this, never a token")),
        }
    }

    pub fn is_owner(&self) -> bool {
        self.member.role == Role::Owner
    }

    pub fn require_owner(&self) -> Result<()> {
        self.require_person()?;
        self.is_owner()
            .then_some(())
            .ok_or_else(|| Failure::new(Code::Forbidden, "only an owner can do this"))
    }

    pub fn may_use(&self, repo: &Repo) -> bool {
        repo.admits(self.user, self.member.role)
    }

    /// A repository that the caller may use, and that has not been removed.
    pub async fn repo(&self, id: RepoId) -> Result<Repo> {
        let repo = self.find::<Repo>(id).await?;
        repo.filter(|repo| self.may_use(repo) && !repo.removed).ok_or_else(|| missing::<Repo>(id))
    }

    /// The repositories whose tasks the caller may see, or `None` for all of them. Those of a removed one stay readable.
    pub async fn visible_repos(&self, only: Option<RepoId>) -> Result<Option<Vec<RepoId>>> {
        if let Some(id) = only {
            let visible = self.may_use(&self.get(id).await?);
            return visible.then(|| Some(vec![id])).ok_or_else(|| missing::<Repo>(id));
        }
        if self.is_owner() {
            return Ok(None);
        }
        let repos = self.all::<Repo>().await?;
        Ok(Some(repos.iter().filter(|(_, repo)| self.may_use(repo)).map(|&(id, _)| id).collect()))
    }

    pub async fn task(&self, id: TaskId) -> Result<Task> {
        let task = self.get(id).await?;
        self.require_sight(id, &task).await.map(|()| task)
    }

    /// For a task that was read in another way than [`Self::task`].
    pub(crate) async fn require_sight(&self, id: TaskId, task: &Task) -> Result<()> {
        let visible = self.is_owner() || self.may_use(&self.get(task.repo).await?);
        visible.then_some(()).ok_or_else(|| missing::<Task>(id))
    }

    /// The task that a conversation belongs to.
    pub async fn task_of(&self, chat: ChatId) -> Result<(TaskId, Task)> {
        let no_chat = || Failure::not_found(format_args!("conversation {chat}"));
        let TaskOfChat(id) = self.view(chat.as_str()).await?.ok_or_else(no_chat)?;
        match self.task(id).await {
            Err(failure) if failure.code == Code::NotFound => Err(no_chat()),
            task => Ok((id, task?)),
        }
    }
}
