//! A PostgreSQL server that goes away, or is particular about who connects.

use std::time::Instant;

use testkit::postgres::Server;

use super::*;

async fn open(url: String) -> Result<Store> {
    Store::open(Location::Postgres(url), vec![Arc::new(Tallies(1))]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_outlives_its_server_and_honours_tls() {
    let Some(server) = Server::create() else { return };
    let (store, other) = (open(server.url()).await.unwrap(), open(server.url()).await.unwrap());
    let mut notices = other.notices();
    let use_every_connection = async |expected| {
        assert_eq!(add(&store, "s", [said("x")]).await, expected);
        assert_eq!(count(&store, "s").await, Some(expected));
        assert_eq!(whole_log(&store).await.len() as u64, expected);
    };
    use_every_connection(1).await;

    // Connections that died while idle cost no call.
    server.stop();
    server.start();
    use_every_connection(2).await;

    server.crash();
    let began = Instant::now();
    let unavailable =
        |error: Option<Error>| assert!(matches!(error, Some(Error::Unavailable(_))), "{error:?}");
    unavailable(try_add(&store, "s", [said("lost")]).await.err());
    unavailable(store.get::<Tally>(ORG, "s").await.err());
    unavailable(store.heads().await.err());
    unavailable(open(server.url()).await.err());
    assert!(began.elapsed().as_secs() < 15, "each call waited for a time-out");
    server.start();
    use_every_connection(3).await;
    while tokio::time::timeout(PATIENCE, notices.recv()).await.unwrap().unwrap().last().unwrap().position < 3
    {
    }

    let certificate = server.require_tls();
    use_every_connection(4).await;
    assert_refused(open(format!("{}?sslmode=disable", server.url())).await, "no encryption");
    assert_refused(open(format!("{}?sslmode=verify-full", server.url())).await, "certificate");
    let url = format!("{}?sslmode=verify-full&sslrootcert={}", server.url(), certificate.display());
    assert_sound(&open(url).await.unwrap()).await;
}

#[tokio::test]
async fn a_bad_url_is_named_without_its_password() {
    for url in ["mysql://me:hunter2@127.0.0.1/db", "postgres://me:hunter2@127.0.0.1:port/db"] {
        let error = open(url.into()).await.err().unwrap().to_string();
        assert!(error.contains("database URL") && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn postgres_has_its_own_backups_and_epochs_are_raised_after_one() {
    let Some(site) = Site::postgres() else { return };
    let store = site.open().await;
    add(&store, "s", [said("x")]).await;
    assert_refused(store.backup(&site.dir.path().join("copy")).await, "pg_dump");
    let raised = store.raise_epochs().await.unwrap();
    assert!(raised[0].epoch > 1);
    assert_eq!(store.heads().await, Ok(raised));
}
