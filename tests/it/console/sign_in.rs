use futures::future::join_all;
use testkit::{Rivetd, console::Visitor};

async fn server() -> Rivetd {
    let mut rivetd = Rivetd::default();
    rivetd.start_with(&["--no-worker"]).await;
    rivetd
}

#[tokio::test]
async fn an_invitation_works_once_and_a_preview_does_not_spend_it() {
    let rivetd = server().await;
    let owner = Visitor::signed_in(&rivetd, &[]).await;
    let invited = owner.post("/settings/members", &[("email", "dev@example.com"), ("role", "member")]).await;
    let secret = invited.between("secret=", "<");

    let stranger = Visitor::signed_out(&rivetd);
    assert_eq!(stranger.get(&format!("/sign-in/link?secret={secret}")).await.field("secret"), secret);
    let fields = [("secret", &*secret)];
    let mut tries = join_all((0..4).map(|_| stranger.post("/sign-in/link", &fields))).await;
    tries.sort_by_key(|page| page.status);
    assert_eq!(tries.iter().map(|page| page.status).collect::<Vec<_>>(), [303, 401, 401, 401]);
    let cookie = tries[0].headers["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    assert!(
        !serde_json::json!(rivetd.events().await).to_string().contains(secret.split_once('.').unwrap().1)
    );
}

#[tokio::test]
async fn a_password_signs_in_until_it_has_been_guessed_at_ten_times() {
    let rivetd = server().await;
    let (mut owner, elsewhere) =
        (Visitor::signed_in(&rivetd, &[]).await, Visitor::signed_in(&rivetd, &[]).await);
    assert_eq!(owner.post("/settings/password", &[("new", "short")]).await.status, 400);
    assert_eq!(owner.sign_in("/settings/password", &[("new", "caf\u{e9} au lait")]).await.status, 303);
    assert_eq!([owner.get("/").await.status, elsewhere.get("/").await.status], [200, 303]);
    assert_eq!(owner.post("/settings/password", &[("new", "without the current one")]).await.status, 400);

    let mut visitor = Visitor::signed_out(&rivetd);
    let right =
        [("email", " Owner@Localhost"), ("password", "cafe\u{301} au lait"), ("next", "//example.org")];
    assert_eq!(visitor.sign_in("/sign-in", &right).await.headers["location"], "/");
    assert_eq!(visitor.post("/sign-out", &[]).await.status, 303);
    assert_eq!(
        visitor.get("/").await.status,
        303,
        "the session is gone, though this visitor kept its cookie"
    );

    let guesses = join_all(
        (0..14).map(|_| visitor.post("/sign-in", &[("email", "owner@localhost"), ("password", "guess")])),
    )
    .await;
    assert_eq!(guesses.iter().filter(|page| page.status == 401).count(), 9, "one was spent above");
    assert_eq!(visitor.post("/sign-in", &right).await.status, 429);
    assert_eq!(Visitor::signed_in(&rivetd, &[]).await.get("/").await.status, 200, "a link still works");
}

#[tokio::test]
async fn suspending_or_removing_a_member_ends_their_sessions_for_good() {
    let rivetd = server().await;
    rivetd.json(&["member", "add", "dev@example.com"]).await;
    let first = Visitor::signed_in(&rivetd, &["dev@example.com"]).await;
    for change in ["suspend", "resume"] {
        rivetd.json(&["member", change, "dev@example.com"]).await;
        assert_eq!(first.get("/").await.status, 303, "after {change}");
    }
    let second = Visitor::signed_in(&rivetd, &["dev@example.com"]).await;
    assert_eq!(second.get("/").await.status, 200);
    rivetd.json(&["member", "remove", "dev@example.com"]).await;
    assert_eq!(second.get("/").await.status, 303);
}

#[tokio::test]
async fn the_leases_that_wrong_passwords_leave_do_not_pile_up() {
    let folder = tempfile::tempdir().unwrap();
    let app = crate::history::world::open(store::Location::Sqlite(folder.path().join("rivetd.db"))).await;
    for number in 0..5000 {
        assert!(
            app.store
                .lease(&format!("attempt:{number}"), "visitor", std::time::Duration::ZERO)
                .await
                .unwrap()
        );
        let counted = app.store.query("SELECT count(*) FROM store_leases", vec![]).await.unwrap();
        if counted[0][0].as_int().unwrap() < number {
            return;
        }
    }
    panic!("no lease that had run out was removed");
}
