//! Anyone who reads and appends in one organisation: a member, a worker or the server itself.

use std::{
    str::FromStr,
    sync::{Arc, atomic::AtomicBool},
};

use domain::{Failure, Metadata, OrgId, Via};
use projections::{Projected, State};
use store::{Doc, Table, Value, View};

use crate::{App, OrFail, Result};

#[derive(Clone)]
pub struct Actor {
    pub app: App,
    pub org: OrgId,
    /// Goes on every event that it appends.
    pub metadata: Metadata,
    /// Whether the log already accounts for the call that it is making.
    pub(crate) recorded: Arc<AtomicBool>,
}

impl App {
    pub fn actor(&self, org: OrgId, via: Via) -> Actor {
        Actor {
            app: self.clone(),
            org,
            metadata: Metadata::new(via, uuid::Uuid::now_v7()),
            recorded: Arc::default(),
        }
    }

    /// Oldest first.
    pub async fn organization_ids(&self) -> Result<Vec<OrgId>> {
        let heads = self.store.heads().await.or_fail()?;
        let mut ids: Vec<OrgId> = heads.iter().filter_map(|head| head.org.parse().ok()).collect();
        ids.sort();
        Ok(ids)
    }
}

impl Actor {
    /// A stream's revision and state. This checks no access: see [`crate::Caller`].
    pub async fn state<A: Projected>(&self, id: A::Id) -> Result<(u64, Option<A>)> {
        match self.view::<State<A>>(&id.to_string()).await? {
            Some(row) => Ok((row.revision, row.into_state()?)),
            None => Ok((0, None)),
        }
    }

    pub async fn find<A: Projected>(&self, id: A::Id) -> Result<Option<A>> {
        Ok(self.state(id).await?.1)
    }

    pub async fn get<A: Projected>(&self, id: A::Id) -> Result<A> {
        self.find(id).await?.ok_or_else(|| missing::<A>(id))
    }

    /// The rows of several streams, each as its table and its id, for about the price of one.
    pub(crate) async fn together<const N: usize>(
        &self,
        ids: [(&'static Table, &str); N],
    ) -> Result<[Row; N]> {
        Ok(self.app.store.together(self.org.as_str(), ids).await.or_fail()?.map(Row))
    }

    /// For lists, which one member's damaged history must not spoil: the id then stands for the address.
    pub(crate) async fn email_of(&self, user: domain::UserId) -> Result<String> {
        match self.get::<domain::member::Member>(user).await {
            Err(failure) if failure.code == domain::Code::Internal => Ok(user.to_string()),
            member => Ok(member?.email),
        }
    }

    /// Oldest first. Only for what an operator adds by hand, of which there are few.
    pub async fn all<A: Projected<Id: FromStr>>(&self) -> Result<Vec<(A::Id, A)>> {
        self.select::<A>("ORDER BY key", vec![]).await
    }

    pub async fn select<A: Projected<Id: FromStr>>(
        &self,
        rest: &str,
        params: Vec<Value>,
    ) -> Result<Vec<(A::Id, A)>> {
        State::<A>::select(&self.app.store, self.org.as_str(), rest, params).await.or_fail()
    }

    pub async fn view<V: View>(&self, key: &str) -> Result<Option<V>> {
        self.app.store.get(self.org.as_str(), key).await.or_fail()
    }
}

/// A stream's state, not yet read.
#[derive(PartialEq)]
pub(crate) struct Row(Doc);

impl Row {
    pub fn find<A: Projected>(&self) -> Result<Option<A>> {
        self.0.parse::<State<A>>().or_fail()?.map_or(Ok(None), State::into_state)
    }

    pub fn get<A: Projected>(&self, id: A::Id) -> Result<A> {
        self.find()?.ok_or_else(|| missing::<A>(id))
    }
}

/// One wording for what does not exist and for what the caller may not see.
pub(crate) fn missing<A: Projected>(id: A::Id) -> Failure {
    Failure::not_found(format_args!("{} {id}", A::CATEGORY))
}
