//! Why a model gave no reply. Servers have no common codes, so their words are read.

use std::time::Duration;

/// These mean that the request is too long whatever the status: some come as 429, or within a stream.
const OVERFLOW: [&str; 8] = [
    "context length",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "request too large",
    "reduce the length",
    "maximum number of tokens",
];

pub struct Failure {
    pub message: String,
    pub(super) transient: bool,
    pub(super) retry_after: Option<Duration>,
    /// Text that was passed on cannot be taken back, and a second reply would be joined to it.
    pub after_text: bool,
}

impl Failure {
    pub fn fatal(message: impl ToString) -> Self {
        Self { message: message.to_string(), transient: false, retry_after: None, after_text: false }
    }

    pub(super) fn transient(message: String) -> Self {
        Self { transient: true, ..Self::fatal(message) }
    }

    pub fn is_overflow(&self) -> bool {
        // A gateway also says "too long" of a time-out.
        self.says(&OVERFLOW) || !self.transient && self.says(&["too long", "too large"])
    }

    /// Signed reasoning may hold only for the conversation and the model that it came from.
    pub fn refuses_earlier_reasoning(&self) -> bool {
        !self.transient
            && self.says(&["thinking", "signature", "reasoning_content", "extra_content"])
            && !self.says(&["must be passed back", "missing"])
    }

    /// On chat completions, OpenAI's newer models take tools only while they do not reason.
    pub(super) fn wants_no_reasoning(&self) -> bool {
        self.says(&["set reasoning_effort to 'none'"])
    }

    fn says(&self, signs: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        signs.iter().any(|sign| message.contains(sign))
    }
}
