//! An editor that holds the agent, and shows it a buffer that is not saved yet.
//!
//! ```text
//! ANTHROPIC_API_KEY=... cargo run -p rivetd-agent --example editor -- anthropic:MODEL "Finish my note"
//! ```

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rivetd_agent::files::{FileError, FileHost, Files};
use rivetd_agent::{Agent, AgentEvent, Builtin, Options, Settings};

/// One open document. Every other file is left to the disk.
struct Editor {
    path: PathBuf,
    buffer: Mutex<String>,
}

impl FileHost for Editor {
    fn read(&self, path: &Path) -> Option<String> {
        (path == self.path).then(|| self.buffer.lock().unwrap().clone())
    }

    fn write(&self, path: &Path, content: &str) -> Option<Result<(), FileError>> {
        (path == self.path).then(|| {
            // To the disk too: the agent checks its work with commands, and they read files.
            std::fs::write(path, content)?;
            *self.buffer.lock().unwrap() = content.to_owned();
            Ok(())
        })
    }

    fn editor_info(&self) -> Option<String> {
        Some(format!("{} is open, with the cursor at its end.", self.path.display()))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (Some(model), Some(prompt)) = (arguments.next(), arguments.next()) else {
        return Err("usage: editor MODEL PROMPT".into());
    };
    let project = tempfile::tempdir()?;
    let path = project.path().join("note.md");
    std::fs::write(&path, "")?;
    let editor = Arc::new(Editor { path, buffer: Mutex::new("Three reasons to write tests:\n".into()) });
    let files = Files::new(project.path());
    files.set_host(editor.clone());

    let mut options = Options::new(&Settings::default(), "builtin", project.path())?;
    options.model = Some(model);
    let Agent { input, mut events } = Agent::with_provider(Arc::new(Builtin::with_files(files)), options);
    input.send(prompt.into()).await?;
    // With no more input the turn runs to its end, prompts are denied, and `events` closes.
    drop(input);

    while let Some(event) = events.recv().await {
        match event {
            AgentEvent::TextDelta { text } => print!("{text}"),
            AgentEvent::ToolCall { name, input, .. } => println!("[{name} {input}]"),
            AgentEvent::TurnOutcome(turn) => println!("\n[{:?}] {}", turn.outcome, turn.message),
            _ => {}
        }
    }
    println!("The buffer now holds:\n{}", editor.buffer.lock().unwrap());
    Ok(())
}
