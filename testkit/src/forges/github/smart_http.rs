//! git over HTTP, served by git's own CGI program.

use std::{process::Stdio, sync::Arc};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, process::Command};

use super::World;

pub async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let login =
        BASE64_STANDARD.decode(text("authorization").trim_start_matches("Basic ")).unwrap_or_default();
    let login = String::from_utf8_lossy(&login);
    let root = {
        let world = world.lock();
        if !world.public && !login.split_once(':').is_some_and(|(_, token)| world.knows(token)) {
            return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"GitHub\"")])
                .into_response();
        }
        world.dir.path().to_owned()
    };
    let mut git = Command::new("git");
    git.arg("http-backend").env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    git.env("GIT_PROJECT_ROOT", root).env("CONTENT_LENGTH", body.len().to_string()).envs([
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "owner"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", text("content-type")),
        ("HTTP_CONTENT_ENCODING", text("content-encoding")),
        ("GIT_PROTOCOL", text("git-protocol")),
    ]);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdin = git.stdin.take().unwrap();
    tokio::spawn(async move { stdin.write_all(&body).await });
    let output = git.wait_with_output().await.unwrap().stdout;

    let end = output.windows(4).position(|window| window == b"\r\n\r\n").expect("the end of the CGI header");
    let fields = str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "));
    let response = fields.fold(Response::builder(), |response, (name, value)| match name {
        "Status" => response.status(&value[..3]),
        _ => response.header(name, value),
    });
    response.body(Body::from(output[end + 4..].to_vec())).unwrap()
}
