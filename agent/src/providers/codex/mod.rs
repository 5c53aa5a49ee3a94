//! OpenAI's Codex, through `codex app-server`.

mod home;
pub(super) mod items;
mod setup;
mod turn;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::jsonrpc::{Peer, text};
use super::shared::{probe_by, utf8};
use crate::{Context, Conversation, Error, Options, Provider, Readiness, Result};
use home::Home;
use turn::Thread;

pub struct Codex;

#[async_trait]
impl Provider for Codex {
    fn env_prefixes(&self) -> &'static [&'static str] {
        &["CODEX_", "OPENAI_"]
    }

    async fn probe(&self, options: &Options) -> Readiness {
        probe_by(options.clone(), |context| async move {
            Ok(connect(&context, &Home::new(context.options())?).await?.1)
        })
        .await
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        let home = Home::new(context.options())?;
        let (mut peer, _) = connect(&context, &home).await?;
        // Newer models call their tools through it, and Codex does not start it a second time.
        context.family().spare_helper("codex-code-mode-host");
        let opened = open_thread(&context, &mut peer).await?;
        let id = text(&opened["thread"]["id"]).to_owned();
        context.remember(json!({"thread": id})).await;
        Ok(Box::new(Thread::new(context, peer, id, opened["model"].as_str().map(String::from), home)))
    }
}

/// Starts the program, if it is logged in, and returns its version too.
async fn connect(context: &Context, home: &Home) -> Result<(Peer, Option<String>)> {
    let home = utf8(home.path())?;
    let env = &[("CODEX_HOME", home), ("CODEX_SQLITE_HOME", home)];
    let named = context.options().config.command.iter().any(|word| word == "app-server");
    let mut peer = Peer::new(context.spawn(if named { &[] } else { &["app-server"] }, env)?);
    let client = json!({"name": "rivetd", "version": env!("CARGO_PKG_VERSION")});
    // Ending an interrupted command is among the experimental methods.
    let hello = peer
        .call("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}))
        .await?;
    peer.notify("initialized", json!({}));
    require_login(&mut peer).await?;
    Ok((peer, text(&hello["userAgent"]).split(['/', ' ']).nth(1).map(String::from)))
}

async fn require_login(peer: &mut Peer) -> Result<()> {
    let state = peer.call("account/read", json!({})).await?;
    if state["account"].is_null() && state["requiresOpenaiAuth"] != false {
        return Err(Error::new(
            "Codex is not logged in: run `codex login`, with the login kept in a file and not a keyring",
        ));
    }
    Ok(())
}

async fn open_thread(context: &Context, peer: &mut Peer) -> Result<Value> {
    let settings = setup::thread_settings(context.options());
    if let Some(state) = context.resume() {
        let mut settings = settings.clone();
        settings["threadId"] = state["thread"].clone();
        settings["excludeTurns"] = true.into();
        match peer.try_call("thread/resume", settings).await? {
            Err(refusal) if refusal.contains("no rollout found") => {
                context.info("Codex no longer has the earlier conversation, so this is a new one").await;
            }
            resumed => return resumed.map_err(Error::new),
        }
    }
    peer.call("thread/start", settings).await
}
