//! The list of all aggregates.

use std::sync::LazyLock;

use domain::{
    calls::Calls,
    candidate::Candidate,
    discussion::Discussion,
    draft::Draft,
    erasure::Erasure,
    linear::{intake::Intake, source::Source, write::Write},
    member::Member,
    organization::Organization,
    publication::{Publication, receipt::OperationReceipt},
    pull_request::{PullRequest, numbers::Numbers},
    quota::Quota,
    receipt::Receipt,
    repo::Repo,
    task::Task,
    token::Token,
    transcript::Transcript,
    watchers::Watchers,
    worker::Worker,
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
    each.visit::<Erasure>();
    each.visit::<Receipt>();
    each.visit::<Quota>();
    each.visit::<Calls>();
    each.visit::<Candidate>();
    each.visit::<Publication>();
    each.visit::<OperationReceipt>();
    each.visit::<Numbers>();
    each.visit::<Draft>();
    each.visit::<PullRequest>();
    each.visit::<Discussion>();
    each.visit::<Source>();
    each.visit::<Intake>();
    each.visit::<Write>();
    each.visit::<Watchers>();
}

/// The name of every type of event.
pub static EVENT_TYPES: LazyLock<Vec<String>> = LazyLock::new(|| {
    struct Names(Vec<String>);
    impl EachAggregate for Names {
        fn visit<A: Projected>(&mut self) {
            let schema = schemars::schema_for!(A::Event).to_value();
            let variants = schema["oneOf"].as_array().into_iter().flatten();
            self.0.extend(variants.filter_map(|variant| variant["required"][0].as_str().map(String::from)));
        }
    }

    let mut names = Names(vec![store::TEXT_OMITTED.into()]);
    each_aggregate(&mut names);
    names.0
});

projected!(Organization, "organizations");
projected!(Member, "members");
projected!(Repo, "repos");
projected!(Worker, "workers");
projected!(Receipt, "receipts");
projected!(Quota, "quotas");
projected!(Calls, "call_traces");
projected!(Watchers, "watchers", unfinished);
