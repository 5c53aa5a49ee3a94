use crate::*;
use std::sync::Arc;
#[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
struct Count {
    n: u64,
}
impl View for Count {
    const TABLE: &'static Table =
        &Table { name: "counts", columns: &[("n", Kind::Int)], indexes: &[&["n", "key"]] };
    fn columns(&self) -> Vec<Value> {
        vec![self.n.into()]
    }
}
struct P;
impl Projector for P {
    fn name(&self) -> &'static str {
        "p"
    }
    fn version(&self) -> u32 {
        1
    }
    fn tables(&self) -> Vec<&'static Table> {
        vec![Count::TABLE]
    }
    fn project(&self, e: &Event, c: &mut Changes) {
        c.update::<Count>(e.stream.clone(), |r| r.get_or_insert(Count { n: 0 }).n += 1);
        c.delete::<Count>("x".into())
    }
}
#[tokio::test]
async fn a_first_append_reaches_every_reader() {
    let dir = tempfile::tempdir().unwrap();
    let s = Store::open(Location::Sqlite(dir.path().join("a.db")), vec![Arc::new(P)]).await.unwrap();
    let mut n = s.notices();
    for i in 0..3 {
        let e = NewEvent {
            id: uuid::Uuid::new_v4(),
            kind: "A".into(),
            version: 1,
            time: chrono::Utc::now(),
            metadata: "{}".into(),
            data: "{}".into(),
            text: Some("1".into()),
        };
        assert_eq!(
            s.append(
                "o",
                vec![Write { stream: "s".into(), expected: Expected::Exactly(i), events: vec![e] }],
                Priority::Command
            )
            .await,
            Ok(i + 1)
        );
        assert_eq!(n.recv().await.unwrap()[0].position, i + 1);
    }
    assert_eq!(s.find::<Count>("s").await, Ok(Some(("o".into(), Count { n: 3 }))));
    assert_eq!(s.select::<Count>("o", "AND n = ?", vec![3.into()]).await.unwrap().len(), 1);
    assert_eq!(s.read_revisions("o", "s", &[1, 3, 9]).await.unwrap().len(), 2);
    assert_eq!(s.rebuild(|_, _| ()).await, Ok(Rebuilt { events: 3, changed: vec![] }));
    assert!(s.verify("o", None, |_, _| ()).await.unwrap().ok);
    assert_eq!(s.export("o", std::io::sink()).await, Ok(3));
    s.put_note("a", "b", None).await.unwrap();
    assert_eq!(s.notes("a").await.unwrap().len(), 1);
    assert!(s.lease("a", "b", std::time::Duration::from_secs(9)).await.unwrap());
    s.close().await;
}
