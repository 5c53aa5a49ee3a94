//! OpenAI's Codex, through `codex app-server`.

mod items;
mod setup;
mod turn;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::jsonrpc::{Peer, text};
use super::shared::{errand, probe_by};
use crate::{Context, Conversation, Error, Options, Provider, Readiness, Result};
use setup::Home;
use turn::Thread;

pub struct Codex;

#[async_trait]
impl Provider for Codex {
    fn env_prefixes(&self) -> &'static [&'static str] {
        &["CODEX_", "OPENAI_"]
    }

    async fn probe(&self, options: &Options) -> Readiness {
        probe_by(options.clone(), |context| async move {
            let (mut peer, version) = connect(&context, &[]).await?;
            require_login(&mut peer).await?;
            Ok(version)
        })
        .await
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        let home = Home::without_rules(context.options())?;
        let (mut peer, _) = connect(&context, &home.env()?).await?;
        require_login(&mut peer).await?;
        let opened = open_thread(&context, &mut peer).await?;
        let id = text(&opened["thread"]["id"]).to_owned();
        context.remember(json!({"thread": id})).await;
        Ok(Box::new(Thread::new(context, peer, id, opened["model"].as_str().map(String::from), home)))
    }

    async fn forget(&self, options: &Options, state: &Value) -> Result<()> {
        let options = Options { cwd: "/".into(), confinement: None, ..options.clone() };
        errand(options, |context| async move {
            let (mut peer, _) = connect(&context, &[]).await?;
            match peer.try_call("thread/delete", json!({"threadId": state["thread"]})).await? {
                Err(refusal) if !is_unknown_thread(&refusal) => Err(Error::new(refusal)),
                _ => Ok(()),
            }
        })
        .await
    }
}

/// Starts the program, and returns its version too.
async fn connect(context: &Context, env: &[(&str, &str)]) -> Result<(Peer, Option<String>)> {
    let named = context.options().config.command.iter().any(|word| word == "app-server");
    let mut peer = Peer::new(context.spawn(if named { &[] } else { &["app-server"] }, env)?);
    let client = json!({"name": "rivetd", "version": env!("CARGO_PKG_VERSION")});
    // Ending an interrupted command is among the experimental methods.
    let hello = peer
        .call("initialize", json!({"clientInfo": client, "capabilities": {"experimentalApi": true}}))
        .await?;
    peer.notify("initialized", json!({}));
    Ok((peer, text(&hello["userAgent"]).split(['/', ' ']).nth(1).map(String::from)))
}

async fn require_login(peer: &mut Peer) -> Result<()> {
    let state = peer.call("account/read", json!({})).await?;
    if state["account"].is_null() && state["requiresOpenaiAuth"] != false {
        return Err(Error::new("Codex is not logged in: run `codex login`"));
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
            Err(refusal) if is_unknown_thread(&refusal) => {
                context.info("Codex no longer has the earlier conversation, so this is a new one").await;
            }
            resumed => return resumed.map_err(Error::new),
        }
    }
    peer.call("thread/start", settings).await
}

fn is_unknown_thread(refusal: &str) -> bool {
    refusal.contains("no rollout found") || refusal.contains("thread not found")
}
