//! Words that were accepted but never reached the model. They go before the next message, in this process or a later one.

use std::path::PathBuf;
use std::{fs, mem};

use parking_lot::Mutex;

use crate::Options;
use crate::session::private_dir;

pub(crate) struct Unheard {
    file: Option<PathBuf>,
    text: Mutex<String>,
}

impl Unheard {
    pub fn load(options: &Options) -> Self {
        let file = options.state_dir.as_ref().map(|dir| dir.join("unheard.txt"));
        Self {
            text: file.as_ref().and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default().into(),
            file,
        }
    }

    pub fn keep(&self, text: &str) {
        let mut kept = self.text.lock();
        *kept += &format!("{}\n\n", text.trim_end());
        // If this fails, as on a full disk, this process still has them.
        if let Some(file) = self.file.as_ref().filter(|file| private_dir(&file.with_file_name("")).is_ok()) {
            let _ = fs::write(file, &*kept);
        }
    }

    pub fn put_before(&self, text: String) -> String {
        let kept = mem::take(&mut *self.text.lock());
        if let Some(file) = self.file.as_ref().filter(|_| !kept.is_empty()) {
            let _ = fs::remove_file(file);
        }
        kept + &text
    }
}
