//! Keeping the start and the end of a text that is too long for a model.

use std::collections::VecDeque;

/// Takes any amount of output in bounded memory.
pub struct Clip {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Clip {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}

pub fn clip(text: &str, max_bytes: usize) -> String {
    let mut clip = Clip::new(max_bytes);
    clip.push(text.as_bytes());
    clip.into_text()
}
