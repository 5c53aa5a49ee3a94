//! The list of all aggregates.

use domain::{
    calls::Calls, member::Member, organization::Organization, quota::Quota, receipt::Receipt, repo::Repo,
    task::Task, token::Token, transcript::Transcript, worker::Worker,
};

use crate::{Projected, state::projected};

/// Something done for each aggregate, such as projecting it or describing its events.
pub trait EachAggregate {
    fn visit<A: Projected>(&mut self);
}

pub fn each_aggregate(each: &mut impl EachAggregate) {
    each.visit::<Organization>();
    each.visit::<Member>();
    each.visit::<Repo>();
    each.visit::<Token>();
    each.visit::<Worker>();
    each.visit::<Task>();
    each.visit::<Transcript>();
    each.visit::<Receipt>();
    each.visit::<Quota>();
    each.visit::<Calls>();
}

projected!(Organization, "organizations");
projected!(Member, "members");
projected!(Repo, "repos");
projected!(Worker, "workers");
projected!(Receipt, "receipts");
projected!(Quota, "quotas");
projected!(Calls, "call_traces");
