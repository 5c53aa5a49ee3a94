//! A stand-in for KurrentDB: `Append` and `Read` of its gRPC `Streams` service, in memory.
//! Its messages are compiled, when first used, from the protocol files that the client crate ships.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use axum::extract::{Request, State};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor, ServiceDescriptor};
use serde_json::{Value, json};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::{Grpc, StreamingService};
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Status, Streaming};

/// The real server's default.
const MAX_APPEND_BYTES: usize = 1 << 20;

pub struct KurrentDb {
    url: String,
    contents: Arc<Mutex<Contents>>,
    server: tokio::task::AbortHandle,
}

#[derive(Default)]
pub struct Contents {
    /// `$all`.
    pub events: Vec<Recorded>,
    /// Every call fails.
    pub down: bool,
    /// After this many more appends it goes down, having stored the last and lost its reply.
    pub appends_left: Option<usize>,
}

#[derive(Clone)]
pub struct Recorded {
    pub stream: String,
    pub revision: u64,
    /// The `ProposedMessage`, in protobuf's JSON form.
    pub message: Value,
}

impl KurrentDb {
    /// Serves on the caller's runtime, until dropped.
    pub async fn start() -> KurrentDb {
        LazyLock::force(&STREAMS);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("kurrentdb://{}?tls=false", listener.local_addr().unwrap());
        let contents = Arc::<Mutex<Contents>>::default();
        let routes = axum::Router::new().fallback(serve).with_state(contents.clone());
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = tokio::spawn(Server::builder().add_routes(routes.into()).serve_with_incoming(incoming));
        KurrentDb { url, contents, server: server.abort_handle() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }
}

impl Drop for KurrentDb {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Contents {
    fn append(&mut self, requests: &[Value]) -> Option<Value> {
        let options = &requests[0]["options"];
        let stream = text(&options["streamIdentifier"]["streamName"]);
        let messages: Vec<&Value> = requests[1..].iter().map(|request| &request["proposedMessage"]).collect();
        let ids: Vec<&Value> =
            self.events.iter().filter(|e| e.stream == stream).map(|e| &e.message["id"]).collect();
        let expected = number(&options["revision"]);
        let start = if options["any"].is_object() { ids.len() } else { expected.map_or(0, |last| last + 1) };

        // Like the real server, it accepts an exact repeat and stores nothing.
        let repeated = (start..).zip(&messages).all(|(at, message)| ids.get(at) == Some(&&message["id"]));
        if !repeated && start != ids.len() {
            let or = |revision: Option<usize>, some: &str, none: &str| match revision {
                Some(revision) => (some.to_owned(), json!(revision)),
                None => (none.to_owned(), json!({})),
            };
            let current = or(ids.len().checked_sub(1), "currentRevision", "currentNoStream");
            let wrong = Value::from_iter([current, or(expected, "expectedRevision", "expectedNoStream")]);
            return Some(json!({ "wrongExpectedVersion": wrong }));
        }
        for (revision, message) in (start as u64..).zip(&messages).filter(|_| !repeated) {
            self.events.push(Recorded { stream: stream.clone(), revision, message: (*message).clone() });
        }
        self.appends_left = self.appends_left.map(|left| left - 1);
        self.down = self.appends_left.take_if(|left| *left == 0).is_some();
        let success = json!({ "currentRevision": start + messages.len() - 1, "noPosition": {} });
        (!self.down).then(|| json!({ "success": success }))
    }

    /// From either end of a stream, or of `$all` with a filter on names' prefixes.
    fn read(&self, options: &Value) -> Vec<Value> {
        let identifier = &options["stream"]["streamIdentifier"];
        let name = text(&identifier["streamName"]);
        let prefix = options["filter"]["streamIdentifier"]["prefix"][0].as_str().unwrap_or("");
        let wanted = |e: &&Recorded| {
            if identifier.is_null() { e.stream.starts_with(prefix) } else { e.stream == name }
        };
        let mut events: Vec<&Recorded> = self.events.iter().filter(wanted).collect();
        if events.is_empty() && !identifier.is_null() {
            return vec![json!({ "streamNotFound": { "streamIdentifier": identifier } })];
        }
        if options["readDirection"] == "Backwards" {
            events.reverse();
        }
        let response = |event: &Recorded| {
            let mut recorded = event.message.clone();
            recorded["streamIdentifier"] = json!({ "streamName": BASE64_STANDARD.encode(&event.stream) });
            recorded["streamRevision"] = json!(event.revision);
            json!({ "event": { "event": recorded, "noPosition": {} } })
        };
        events.into_iter().take(number(&options["count"]).unwrap_or(0)).map(response).collect()
    }
}

fn text(bytes: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(bytes.as_str().unwrap_or("")).unwrap()).unwrap()
}

fn number(uint64: &Value) -> Option<usize> {
    uint64.as_str()?.parse().ok()
}

static STREAMS: LazyLock<ServiceDescriptor> = LazyLock::new(|| {
    let metadata = std::process::Command::new(env!("CARGO"))
        .args(["metadata", "--format-version", "1", "--locked", "--filter-platform", "host-tuple"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(metadata.status.success(), "{}", String::from_utf8_lossy(&metadata.stderr));
    let metadata: Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let client =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "kurrentdb");
    let protos = Path::new(client.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("protos");
    let mut compiler = protox::Compiler::new([protos]).unwrap();
    let pool = compiler.open_file("streams.proto").unwrap().descriptor_pool();
    pool.get_service_by_name("event_store.client.streams.Streams").unwrap()
});

async fn serve(State(contents): State<Arc<Mutex<Contents>>>, request: Request) -> axum::response::Response {
    let path = |method: &MethodDescriptor| format!("/{}/{}", STREAMS.full_name(), method.name());
    match STREAMS.methods().find(|method| path(method) == request.uri().path()) {
        Some(method) => {
            Grpc::new(Json(method.clone())).streaming(Call(method, contents), request).await.into_response()
        }
        None => Status::unimplemented("not in the stand-in").into_http::<axum::body::Body>(),
    }
}

/// On the wire, every kind of call is a stream each way.
struct Call(MethodDescriptor, Arc<Mutex<Contents>>);

impl StreamingService<Value> for Call {
    type Response = Value;
    type ResponseStream = futures::stream::Iter<std::vec::IntoIter<Result<Value, Status>>>;
    type Future = futures::future::BoxFuture<'static, Result<tonic::Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<Value>>) -> Self::Future {
        let (method, contents) = (self.0.clone(), self.1.clone());
        Box::pin(async move {
            let requests: Vec<Value> = request.into_inner().try_collect().await?;
            let bytes =
                |field| requests.iter().map(|r| text(&r["proposedMessage"][field]).len()).sum::<usize>();
            let mut contents = contents.lock();
            let responses = match method.name() {
                _ if contents.down => return Err(Status::unavailable("down")),
                "Append" if bytes("data") + bytes("customMetadata") > MAX_APPEND_BYTES => {
                    return Err(Status::invalid_argument("maximum append size exceeded"));
                }
                "Append" => {
                    vec![contents.append(&requests).ok_or_else(|| Status::unavailable("going down"))?]
                }
                "Read" => contents.read(&requests[0]["options"]),
                _ => return Err(Status::unimplemented("not in the stand-in")),
            };
            Ok(tonic::Response::new(futures::stream::iter(Vec::from_iter(responses.into_iter().map(Ok)))))
        })
    }
}

/// Between a method's protobuf messages and their JSON form.
#[derive(Clone)]
struct Json(MethodDescriptor);

impl Codec for Json {
    type Encode = Value;
    type Decode = Value;
    type Encoder = Json;
    type Decoder = Json;

    fn encoder(&mut self) -> Json {
        self.clone()
    }

    fn decoder(&mut self) -> Json {
        self.clone()
    }
}

impl Encoder for Json {
    type Item = Value;
    type Error = Status;

    fn encode(&mut self, response: Value, out: &mut EncodeBuf) -> Result<(), Status> {
        DynamicMessage::deserialize(self.0.output(), response).unwrap().encode(out).unwrap();
        Ok(())
    }
}

impl Decoder for Json {
    type Item = Value;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf) -> Result<Option<Value>, Status> {
        Ok(Some(json!(DynamicMessage::decode(self.0.input(), bytes).unwrap())))
    }
}
