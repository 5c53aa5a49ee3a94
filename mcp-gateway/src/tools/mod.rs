//! The tools, by subject.

mod account;
mod history;
mod linear_reads;
mod linear_writes;
mod pull_requests;
mod task_reads;
mod task_writes;
mod watching;

use std::sync::LazyLock;

use crate::Registry;

pub fn registry() -> &'static Registry {
    static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
        let mut registry = Registry::default();
        account::register(&mut registry);
        task_reads::register(&mut registry);
        task_writes::register(&mut registry);
        pull_requests::register(&mut registry);
        linear_reads::register(&mut registry);
        linear_writes::register(&mut registry);
        watching::register(&mut registry);
        history::register(&mut registry);
        registry
    });
    &REGISTRY
}

/// What every module of tools uses.
mod prelude {
    pub use commands::{Caller, Result};
    pub use domain::token::Scope;
    pub use schemars::JsonSchema;
    pub use serde::Deserialize;

    pub use crate::tool::{Effect, Registry, Tool};
}
