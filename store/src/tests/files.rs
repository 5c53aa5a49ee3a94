//! What is particular to SQLite's files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::*;

impl Site {
    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// In another process, because closing a file drops this one's locks on it.
    fn holds(&self, text: &str) -> bool {
        let grep = std::process::Command::new("grep").args(["-rqaF", text]).arg(self.file("data")).status();
        grep.unwrap().success()
    }

    async fn restore(&self, file: &Path) -> Result<Restored> {
        Store::restore(self.location.clone(), file, vec![Arc::new(Tallies(1))], |_, _| ()).await
    }
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn only_the_owner_can_read_the_files() {
    let site = Site::sqlite();
    let store = site.open().await;
    add(&store, "s", [said("x")]).await;
    store.backup(&site.file("copy")).await.unwrap();
    let files = ["data", "data/store.db", "data/store.db-wal", "data/store.db-shm", "copy"];
    assert_eq!(files.map(|name| mode(&site.file(name))), [0o700, 0o600, 0o600, 0o600, 0o600]);
}

#[tokio::test]
async fn erased_text_is_in_no_file() {
    let site = Site::sqlite();
    let (store, other) = (site.open().await, site.open().await);
    let mut rng = StdRng::seed_from_u64(11);
    // The index drops a prefix that words share, so these differ from their first letter.
    let secrets = ["albatross", "barracuda", "chinchilla", "dromedary"];
    for _ in 0..4 {
        let writes = (0..100).map(|_| {
            let secret = rng.random_range(0..4);
            let text = format!("{} ", secrets[secret]).repeat([1, 10, 40, 900][rng.random_range(0..4)]);
            write(&format!("s{secret}"), Expected::Any, [said(&text)])
        });
        store.append(ORG, writes.collect(), Priority::Output).await.unwrap();
        assert!(!search(&other, secrets[0]).await.is_empty());
    }
    for (index, secret) in secrets.iter().enumerate() {
        assert!(site.holds(secret));
        add(&store, "erasures", [erasure(&[&format!("s{index}")])]).await;
        assert!(!site.holds(&secret[2..]), "{secret}");
    }
    assert_sound(&other).await;
}

#[tokio::test]
async fn a_scrub_that_a_crash_cut_short_is_finished_at_the_next_start() {
    let site = Site::sqlite();
    let store = site.open().await;
    add(&store, "s", [said(&"albatross ".repeat(2000))]).await;
    site.sql("UPDATE events SET text = NULL; DELETE FROM tallies; UPDATE store_state SET erasures = 1");
    assert!(site.holds("albatross"));
    site.open().await;
    assert!(!site.holds("albatross"));
}

#[tokio::test]
async fn two_processes_that_see_one_erasure_rewrite_the_file_once() {
    let site = Site::sqlite();
    let (server, command) = (site.open().await, site.open().await);
    site.sql("CREATE TABLE ballast AS SELECT zeroblob(20000000); UPDATE store_state SET erasures = 1");
    // Each VACUUM raises it by one.
    let rewrites = || -> i64 {
        let conn = rusqlite::Connection::open(site.file("data/store.db")).unwrap();
        conn.query_row("PRAGMA schema_version", [], |row| row.get(0)).unwrap()
    };
    let before = rewrites();
    tokio::try_join!(server.scrub(), command.scrub()).unwrap();
    assert_eq!(rewrites(), before + 1);
}

#[tokio::test]
async fn emptying_the_wal_waits_for_the_checkpoint_of_another_process() {
    let site = Site::sqlite();
    let _store = site.open().await;
    let [ours, theirs, reader] =
        [(); 3].map(|()| rusqlite::Connection::open(site.file("data/store.db")).unwrap());
    reader.execute_batch("BEGIN; SELECT count(*) FROM events").unwrap();
    site.sql("CREATE TABLE ballast (x)");
    // The reader keeps this checkpoint waiting, with its lock, for half a second.
    let other = std::thread::spawn(move || {
        theirs.busy_timeout(std::time::Duration::from_millis(500)).unwrap();
        while pages(&theirs, "FULL") == -1 {}
        drop(reader);
    });
    fn pages(conn: &rusqlite::Connection, mode: &str) -> i64 {
        conn.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get(1)).unwrap()
    }
    while pages(&ours, "PASSIVE") != -1 && !other.is_finished() {}
    assert_eq!(crate::erase::empty_wal(&ours), Ok(()));
    other.join().unwrap();
}

#[tokio::test]
async fn a_backup_taken_under_load_comes_back_whole_in_a_new_epoch() {
    let site = Site::sqlite();
    let (store, copy) = (site.open().await, site.file("my copy é.db"));
    store.put_note("password", "hash", None).await.unwrap();
    add(&store, "s", [said("first"), said("second")]).await;
    let load = async {
        for _ in 0..100 {
            add(&store, "s", [said("a"), said("pair")]).await;
        }
    };
    assert!(tokio::join!(store.backup(&copy), load).0.unwrap() > 0);
    assert_refused(store.backup(&copy).await, "exists already");
    assert_refused(store.backup(&site.file("no/such/place")).await, "cannot write");
    add(&store, "after", [said("afterwards")]).await;
    assert_refused(site.restore(&copy).await, "in use");
    assert_eq!(count(&store, "after").await, Some(1));
    store.close().await;

    let (once, twice) = (site.restore(&copy).await.unwrap(), site.restore(&copy).await.unwrap());
    assert!(1 < once.heads[0].epoch && once.heads[0].epoch < twice.heads[0].epoch);
    assert!(twice.heads[0].position.is_multiple_of(2));
    assert_eq!(std::fs::read_dir(site.file("data")).unwrap().count(), 3, "the store and two former ones");
    let undone = Site::sqlite();
    assert_eq!(undone.restore(&once.set_aside.unwrap()).await.unwrap().set_aside, None);
    assert_eq!(count(&undone.open().await, "after").await, Some(1));
    let store = site.open().await;
    assert_eq!(store.heads().await, Ok(twice.heads));
    assert_eq!((count(&store, "after").await, search(&store, "first").await), (None, vec![1]));
    assert_eq!(store.note("password").await, Ok(Some("hash".into())));
    assert_sound(&store).await;
}

#[tokio::test]
async fn a_bad_backup_changes_nothing_and_a_good_one_replaces_a_ruin() {
    let site = Site::sqlite();
    let (store, good, bad) = (site.open().await, site.file("good"), site.file("bad"));
    add(&store, "s", [said("one")]).await;
    store.backup(&good).await.unwrap();
    add(&store, "s", [said("two")]).await;
    store.close().await;

    assert_refused(site.restore(&bad).await, "No such file");
    let bytes = std::fs::read(&good).unwrap();
    for content in [&b""[..], b"some text", &bytes[..bytes.len() / 2]] {
        std::fs::write(&bad, content).unwrap();
        assert_refused(site.restore(&bad).await, "not a usable backup");
    }
    std::fs::write(&bad, &bytes).unwrap();
    rusqlite::Connection::open(&bad).unwrap().execute("UPDATE events SET data = '{}'", []).unwrap();
    assert_refused(site.restore(&bad).await, "at position 1 of org-1");
    let store = site.open().await;
    assert_eq!(count(&store, "s").await, Some(2));
    store.close().await;

    std::fs::write(site.file("data/store.db"), "ruin ".repeat(999)).unwrap();
    assert_refused(site.open_with(Tallies(1)).await, "damaged");
    let aside = site.restore(&good).await.unwrap().set_aside.unwrap();
    assert!(std::fs::read_to_string(aside).unwrap().starts_with("ruin"));
    assert_eq!(count(&site.open().await, "s").await, Some(1));

    let elsewhere = Site::sqlite();
    elsewhere.restore(&good).await.unwrap();
    assert_eq!(count(&elsewhere.open().await, "s").await, Some(1));
}

#[tokio::test]
async fn a_wal_that_grew_behind_a_long_read_shrinks_again() {
    let site = Site::sqlite();
    let store = site.open().await;
    let wal = || site.file("data/store.db-wal").metadata().unwrap().len();
    let reader = rusqlite::Connection::open(site.file("data/store.db")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM events").unwrap();
    site.sql("CREATE TABLE ballast AS SELECT zeroblob(70000000)");
    for _ in 0..40 {
        add(&store, "s", [said("the read does not stop appends")]).await;
    }
    assert!(wal() > 64 << 20);
    drop(reader);
    for _ in 0..40 {
        add(&store, "s", [said("x")]).await;
    }
    assert!(wal() <= 32 << 20);
}

#[test]
fn a_full_disk_is_worth_retrying() {
    let conn = rusqlite::Connection::open_in_memory().unwrap();
    conn.execute_batch("PRAGMA max_page_count = 4").unwrap();
    let full = conn.execute_batch("CREATE TABLE t AS SELECT zeroblob(100000)").unwrap_err();
    assert_eq!(Error::from(full), Error::Unavailable("database or disk is full".into()));
}
