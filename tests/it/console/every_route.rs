//! Generated from the list of routes, so that a new one is tried without anyone remembering to.

use console::{Access, Route, routes};
use serde_json::json;
use testkit::{
    Scenario,
    console::{Page, Visitor},
};

/// A server with one of everything that an address can name.
struct Site {
    shop: Scenario,
    ids: Vec<(&'static str, String)>,
}

impl Site {
    async fn start() -> Self {
        let shop = Scenario::with("", &["--restricted"]).await;
        let task = shop.run_task("Secret plan\n#!\necho work > file.txt").await;
        shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
        let me = shop.client.call("whoami", json!({})).await;
        let worker = shop.client.task(&task).await["workerId"].clone();
        let ids = [
            ("{task}", &json!(task.id)),
            ("{repo}", &json!(shop.repo)),
            ("{worker}", &worker),
            ("{token}", &me["token"]["id"]),
            ("{user}", &me["user"]["id"]),
        ];
        Self { ids: ids.map(|(name, id)| (name, id.as_str().unwrap().into())).into(), shop }
    }

    fn path(&self, route: &Route) -> String {
        self.ids.iter().fold(route.path.into(), |path: String, (name, id)| path.replace(name, id))
    }

    async fn try_route(&self, visitor: &Visitor, route: &Route) -> Page {
        let action = if route.path.contains("{worker}") { "revoke" } else { "remove" };
        let page = match route.post {
            true => visitor.post(&self.path(route), &[("do", action)]).await,
            false => visitor.get(&self.path(route)).await,
        };
        assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
        page
    }

    /// Events other than the traces of the test's own calls.
    async fn changes(&self) -> usize {
        let log = self.shop.rivetd.run(&["audit", "export", "--org", "default"]).await.stdout;
        log.lines().filter(|line| !line.contains("CallsTraced")).count()
    }
}

fn private() -> impl Iterator<Item = Route> {
    routes().into_iter().filter(|route| route.access != Access::Anyone)
}

#[tokio::test]
async fn none_serves_someone_signed_out_or_a_token_or_a_forged_form() {
    let site = Site::start().await;
    let owner = Visitor::signed_in(&site.shop.rivetd, &[]).await;
    let before = site.changes().await;
    let mut stranger = Visitor::signed_out(&site.shop.rivetd);
    stranger.cookie = format!("rivetd_session={}", site.shop.client.token);
    for route in private() {
        let path = site.path(&route);
        assert_eq!(
            site.try_route(&stranger, &route).await.status,
            if route.post { 401 } else { 303 },
            "{path}"
        );
        if route.post {
            let without_token = Visitor { csrf: String::new(), ..owner.clone() };
            assert_eq!(site.try_route(&without_token, &route).await.status, 403, "{path}");
            for (header, value) in [("origin", "http://127.0.0.1:9"), ("sec-fetch-site", "same-site")] {
                assert_eq!(
                    owner.send(owner.form(&path, &[]).header(header, value)).await.status,
                    403,
                    "{path}"
                );
            }
        } else {
            let bearing =
                stranger.http.get(format!("{}{path}", stranger.url)).bearer_auth(&site.shop.client.token);
            assert_eq!(stranger.send(bearing).await.status, 303, "{path}");
            assert!(
                [200, 303].contains(&site.try_route(&owner, &route).await.status),
                "{path} works for an owner"
            );
        }
    }
    assert_eq!(site.changes().await, before);
    let public: Vec<_> =
        routes().into_iter().filter(|route| route.access == Access::Anyone).map(|route| route.path).collect();
    assert!(
        public.iter().all(|path| path.starts_with("/sign-in") || path.starts_with("/assets/")),
        "{public:?}"
    );
}

#[tokio::test]
async fn none_lets_a_mere_member_or_another_organisation_further_than_they_belong() {
    let site = Site::start().await;
    let member = Visitor::signed_in(&site.shop.rivetd, &["dev@example.com"]).await;
    site.shop.rivetd.json(&["org", "create", "rival", "--owner", "rival@example.com"]).await;
    let rival = Visitor::signed_in(&site.shop.rivetd, &["--org", "rival"]).await;
    let before = site.changes().await;

    // Signing out would end the test early, and the member may well change their own defaults.
    for route in private()
        .filter(|route| route.path != "/sign-out" && !(route.post && route.path == "/settings/account"))
    {
        for (visitor, is_owner) in [(&member, false), (&rival, true)] {
            let page = site.try_route(visitor, &route).await;
            match route.access {
                Access::Owner if !is_owner => assert_eq!(page.status, 403, "{}", route.path),
                _ if route.path.contains('{') => assert_eq!(page.status, 404, "{}", route.path),
                _ => assert!(page.status < 500, "{}", route.path),
            }
            assert!(!page.html.contains("Secret plan") && !page.html.contains(">shop<"), "{}", route.path);
        }
    }
    assert_eq!(site.changes().await, before);
}
