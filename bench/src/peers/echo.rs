//! MCP servers with one tool that returns its argument: no token, no store, no trace.

use std::sync::Arc;

use axum::serve::ListenerExt;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ServerCapabilities,
        ServerConfig,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use testkit::{eventually, processes::own_address};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{measure, provided, wire::Wire};

pub async fn typescript(clients: usize, tuned: bool) -> f64 {
    let dir = provided("RIVETD_TEST_MCP_CLIENTS");
    let mut node = Command::new(format!("{dir}/node"));
    rate(
        node.arg(format!("{dir}/echo.mts")).env_clear().envs(tuned.then_some(("SHARED_VALIDATOR", "1"))),
        clients,
    )
    .await
}

pub async fn rmcp(clients: usize) -> f64 {
    rate(Command::new(crate::program("bench")).arg("serve-echo").env_clear(), clients).await
}

async fn rate(server: &mut Command, clients: usize) -> f64 {
    let address = own_address();
    let _server = server.arg(&address).kill_on_drop(true).spawn().unwrap();
    eventually("the echo server listens", async || TcpStream::connect(&address).await.ok()).await;
    let url = format!("http://{address}");
    let mut wires = measure::repeat(clients, async |_| Wire::connect(&url, "none").await).await;
    let call = async |wire: &mut Wire| wire.expect("echo", r#"{"text":"hello"}"#, r#""text":"hello""#).await;
    // Node compiles what runs often only after a while.
    measure::round(&mut wires, std::time::Duration::from_secs(2), &call).await;
    measure::rate(&mut wires, call).await
}

/// On every core, as rivetd is.
pub async fn serve(address: &str) {
    let address = address.to_owned();
    let serve = async move {
        let config =
            StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
        let service =
            StreamableHttpService::new(|| Ok(Echo), Arc::new(NeverSessionManager::default()), config);
        let listener =
            TcpListener::bind(address).await.unwrap().tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(listener, axum::Router::new().route_service("/api/mcp", service)).await.unwrap();
    };
    tokio::runtime::Runtime::new().unwrap().spawn(serve).await.unwrap();
}

struct Echo;

impl ServerHandler for Echo {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text =
            request.arguments.as_ref().and_then(|given| given.get("text")?.as_str()).unwrap_or_default();
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}
