//! The KurrentDB copy: against the server at `KURRENTDB_URL` if that is set, and otherwise the stand-in.
//! Outages and tampering always use the stand-in.

use testkit::kurrentdb::KurrentDb as StandIn;
use tokio::task::JoinHandle;

use super::*;

on_both!(a_copy_has_the_same_streams_and_imports_exactly);

/// A store with an organisation of its own, since a real server keeps what other runs left.
struct Source {
    site: Site,
    store: Store,
    org: String,
    kurrentdb: KurrentDb,
    url: String,
    stand_in: StandIn,
}

impl Source {
    async fn new(site: Site, real: Option<String>) -> Source {
        let (store, stand_in) = (site.open().await, StandIn::start().await);
        let url = real.unwrap_or(stand_in.url().into());
        let (org, kurrentdb) = (uuid::Uuid::new_v4().simple().to_string(), KurrentDb::new(&url).unwrap());
        Source { site, store, org, kurrentdb, url, stand_in }
    }

    fn copy(&self, with_text: bool) -> JoinHandle<()> {
        let (store, kurrentdb) = (self.store.clone(), self.kurrentdb.clone());
        tokio::spawn(async move { store.copy_to_kurrentdb(&kurrentdb, with_text).await })
    }

    /// One append, over three streams in turn.
    async fn add(&self, events: impl IntoIterator<Item = NewEvent>) {
        let writes =
            (0..).zip(events).map(|(n, event)| write(["c", "b", "a"][n % 3], Expected::Any, [event]));
        self.store.append(&self.org, writes.collect(), Priority::Command).await.unwrap();
    }

    async fn read(&self, stream: String) -> Vec<eventstore::RecordedEvent> {
        let client = eventstore::Client::new(self.url.parse().unwrap()).unwrap();
        let mut events = Vec::new();
        if let Ok(mut read) = client.read_stream(stream, &Default::default()).await {
            while let Ok(Some(resolved)) = read.next().await {
                events.extend(resolved.event);
            }
        }
        events
    }

    async fn copied(&self) {
        let head = self.store.heads().await.unwrap().remove(0);
        let whole = json!({ "epoch": head.epoch, "position": head.position, "hash": head.hash });
        eventually("the copy is whole", async || {
            let mark = self.read(format!("rivetd-copy.{}", self.org)).await.pop()?;
            (mark.as_json::<serde_json::Value>().unwrap()["whole"] == whole).then_some(())
        })
        .await;
    }

    async fn import(&self) -> Result<(Imported, Vec<Event>)> {
        let site = Site::sqlite();
        let store = site.open().await;
        let imported = store.import_from_kurrentdb(&self.kurrentdb, &self.org, None, |_| ()).await;
        assert_eq!(store.heads().await.unwrap().len(), usize::from(imported.is_ok()));
        assert_sound(&store).await;
        Ok((imported?, store.read_log(&self.org, 0, usize::MAX).await?))
    }

    async fn log(&self) -> Vec<Event> {
        self.store.read_log(&self.org, 0, usize::MAX).await.unwrap()
    }
}

fn real() -> Option<String> {
    std::env::var("KURRENTDB_URL").ok()
}

async fn a_copy_has_the_same_streams_and_imports_exactly(site: Site) {
    let source = Source::new(site, real()).await;
    assert_refused(source.import().await, "no whole copy");
    source.add((0..9).map(|n| said(&format!("é {n}").repeat(if n % 3 == 0 { 100_000 } else { 1 })))).await;
    let copiers = [source.copy(true), source.copy(true)];
    source.copied().await;
    source.add([erasure(&["b"]), said("live")]).await;
    source.copied().await;

    let own = source.store.read_stream(&source.org, "b", 0, 99).await.unwrap();
    let theirs = source.read(format!("rivetd.{}.1.b", source.org)).await;
    assert_eq!(
        Vec::from_iter(theirs.iter().map(|e| (e.id, &e.event_type, e.revision + 1, &e.data[..]))),
        Vec::from_iter(own.iter().map(|e| (e.id, &e.kind, e.revision, e.data.as_bytes())))
    );
    assert!(source.kurrentdb.orgs().await.unwrap().contains(&source.org));
    // The copy still has the erased text, and the import erases it again.
    let (imported, log) = source.import().await.unwrap();
    assert!(!imported.text_omitted && log == source.log().await);

    source.store.close().await;
    futures::future::try_join_all(copiers).await.unwrap();
}

#[tokio::test]
async fn text_stays_here_unless_asked_for_and_an_import_records_that() {
    let source = Source::new(Site::sqlite(), real()).await;
    source.add([said("private"), event("Said")]).await;
    source.copy(false);
    source.copied().await;
    let copy = source.read(format!("rivetd.{}.1.c", source.org)).await.remove(0);
    let metadata = String::from_utf8_lossy(&copy.custom_metadata);
    assert!(metadata.contains("digest") && !metadata.contains("private") && !metadata.contains("salt"));

    let (imported, log) = source.import().await.unwrap();
    assert_eq!((imported.events, imported.text_omitted, &*log[2].kind), (2, true, TEXT_OMITTED));
    assert_eq!(log[0], Event { text: None, ..source.log().await.remove(0) });
}

#[tokio::test]
async fn the_copy_resumes_after_outages_with_each_event_once() {
    let source = Source::new(Site::sqlite(), None).await;
    let down =
        async || eventually("it is down", async || source.stand_in.contents().down.then_some(())).await;
    source.add([said("first")]).await;
    source.copy(true);
    source.copied().await;

    // A reply is lost, and by the next try the stream has more to append than the first time.
    source.stand_in.contents().appends_left = Some(1);
    source.add(vec![said("second"); 6]).await;
    down().await;
    source.add(vec![event("Said"); 1100]).await;
    eventually("the lag shows", async || (source.kurrentdb.lag() == 1106).then_some(())).await;

    // It goes down again after a page that ends inside an append, which an import must not split.
    source.stand_in.contents().appends_left = Some(4);
    source.stand_in.contents().down = false;
    down().await;
    let copy = StandIn::start().await;
    copy.contents().events = source.stand_in.contents().events.clone();
    let (site, partial) = (Site::sqlite(), KurrentDb::new(copy.url()).unwrap());
    let imported = site.open().await.import_from_kurrentdb(&partial, &source.org, None, |_| ()).await;
    assert!(imported.unwrap().events == 1 && copy.contents().events.len() > 1000);

    source.stand_in.contents().down = false;
    source.copied().await;
    assert!(source.import().await.unwrap().1 == source.log().await);
}

#[tokio::test]
async fn an_emptied_server_or_a_new_epoch_is_filled_again_and_tampering_is_refused() {
    let source = Source::new(Site::sqlite(), None).await;
    source.add(vec![said("text"); 4]).await;
    source.copy(true);
    source.copied().await;
    source.stand_in.contents().events.clear();
    source.add([said("after the loss")]).await;
    source.copied().await;

    source.site.sql("DELETE FROM events WHERE position = 5;
                     UPDATE heads SET position = 4, epoch = 2, hash = (SELECT hash FROM events WHERE position = 4)");
    source.add([said("another fifth")]).await;
    source.copied().await;
    assert_eq!(source.import().await.unwrap().1, source.log().await);

    let right = source.stand_in.contents().events.clone();
    let at = right.iter().rposition(|event| event.stream.ends_with(".2.b")).unwrap();
    source.stand_in.contents().events[at].message["data"] = json!("e30=");
    assert_refused(source.import().await, "at position 2, the event was changed");
    source.stand_in.contents().events.remove(at);
    assert_refused(source.import().await, "event 2 is missing");
}
