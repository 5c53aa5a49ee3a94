//! Every address of the console, with who may use it. The tests try each one from this list.

use std::sync::Arc;

use axum::{
    Router,
    extract::{RawPathParams, Request},
    response::Response,
    routing::{MethodFilter, on},
};
use commands::{App, Result, admin::sign_in::LINK_PATH};
use futures::future::BoxFuture;

use crate::{
    assets, guard, live,
    pages::{analytics, audit, settings::*, sign_in, task, tasks, workers},
    visit::{Asked, Visit},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Anyone,
    Member,
    Owner,
}

pub struct Route {
    /// Otherwise a GET, which changes nothing.
    pub post: bool,
    pub path: &'static str,
    pub access: Access,
    pub(crate) handler: Handler,
}

type Handles<T> = Box<dyn Fn(T) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

pub(crate) enum Handler {
    Public(Handles<Asked>),
    Private(Handles<Visit>),
}

pub fn routes() -> Vec<Route> {
    use Access::{Member, Owner};
    const GET: bool = false;
    const POST: bool = true;

    vec![
        public(GET, "/assets/{name}", assets::serve),
        public(GET, "/sign-in", sign_in::form),
        public(POST, "/sign-in", sign_in::with_password),
        public(GET, LINK_PATH, sign_in::confirm_link),
        public(POST, LINK_PATH, sign_in::with_link),
        private(POST, "/sign-out", Member, sign_in::sign_out),
        private(GET, "/live", Member, live::stream),
        private(GET, "/", Member, tasks::list),
        private(GET, "/search", Member, tasks::search),
        private(GET, "/new", Member, tasks::form),
        private(POST, "/new", Member, tasks::create),
        private(GET, "/tasks/{task}", Member, task::conversation::show),
        private(POST, "/tasks/{task}", Member, task::actions::act),
        private(GET, "/tasks/{task}/changes", Member, task::changes::show),
        private(POST, "/tasks/{task}/changes", Member, task::changes::discard),
        private(GET, "/tasks/{task}/pull-request", Member, task::pull_request::show),
        private(POST, "/tasks/{task}/pull-request", Member, task::publish::act),
        private(POST, "/tasks/{task}/merge", Member, task::publish::merge),
        private(GET, "/tasks/{task}/discussion", Member, task::discussion::show),
        private(POST, "/tasks/{task}/discussion", Member, task::discussion::post),
        private(GET, "/tasks/{task}/history", Member, task::history::show),
        private(POST, "/tasks/{task}/fork", Member, task::history::fork),
        private(GET, "/analytics", Member, analytics::show),
        private(GET, "/audit", Owner, audit::show),
        private(POST, "/audit", Owner, audit::verify),
        private(GET, "/workers", Member, workers::show),
        private(POST, "/workers", Owner, workers::register),
        private(POST, "/workers/{worker}", Owner, workers::change),
        private(GET, "/settings/account", Member, account::show),
        private(POST, "/settings/account", Member, account::set_defaults),
        private(POST, "/settings/password", Member, account::set_password),
        private(GET, "/settings/tokens", Member, tokens::show),
        private(POST, "/settings/tokens", Member, tokens::create),
        private(POST, "/settings/tokens/{token}", Member, tokens::revoke),
        private(GET, "/settings/members", Owner, members::show),
        private(POST, "/settings/members", Owner, members::invite),
        private(POST, "/settings/members/{user}", Owner, members::change),
        private(GET, "/settings/repositories", Owner, repos::show),
        private(POST, "/settings/repositories", Owner, repos::add),
        private(POST, "/settings/repositories/{repo}", Owner, repos::change),
        private(GET, "/settings/connections", Owner, connections::show),
    ]
}

pub fn router(app: App) -> Router {
    routes().into_iter().fold(Router::new(), |router, route| {
        let (path, method) = (route.path, if route.post { MethodFilter::POST } else { MethodFilter::GET });
        let (app, route) = (app.clone(), Arc::new(route));
        let serve = move |params: RawPathParams, request: Request| async move {
            guard::serve(app, &route, params, request).await
        };
        router.route(path, on(method, serve))
    })
}

fn public<F: Future<Output = Result<Response>> + Send + 'static>(
    post: bool,
    path: &'static str,
    handle: fn(Asked) -> F,
) -> Route {
    Route {
        post,
        path,
        access: Access::Anyone,
        handler: Handler::Public(Box::new(move |asked| Box::pin(handle(asked)))),
    }
}

fn private<F>(post: bool, path: &'static str, access: Access, handle: fn(Visit) -> F) -> Route
where
    F: Future<Output = Result<Response>> + Send + 'static,
{
    Route { post, path, access, handler: Handler::Private(Box::new(move |visit| Box::pin(handle(visit)))) }
}
