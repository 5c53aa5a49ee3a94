//! Keeping results under the size that a model's client accepts.

use serde::Serialize;

/// The most bytes in a result, as JSON.
pub const MAX_RESULT: usize = 60_000;

/// What a list or a text may take of that, leaving room for the fields around it.
pub const BUDGET: usize = MAX_RESULT - 500;

pub fn json_len(value: &impl Serialize) -> usize {
    struct Count(usize);
    impl std::io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let mut count = Count(0);
    serde_json::to_writer(&mut count, value).expect("results are plain data");
    count.0
}

/// Of a list in the order of its ids, keeps what follows `cursor` and fits. Returns the cursor for the rest.
pub fn page<T: Serialize, I: Ord>(items: &mut Vec<T>, cursor: Option<I>, id: fn(&T) -> I) -> Option<I> {
    items.retain(|item| Some(id(item)) > cursor);
    // At least one, even if the result is then refused as too large: an empty page would say that there is none.
    let mut room = Room(BUDGET);
    let kept = items.iter().take_while(|item| room.take(item)).count().max(1);
    let next = (kept < items.len()).then(|| id(&items[kept - 1]));
    items.truncate(kept);
    next
}

/// Bytes still to be had in a result.
pub struct Room(pub usize);

impl Room {
    /// Takes the room for one more item of a list, if there is enough.
    pub fn take(&mut self, item: &impl Serialize) -> bool {
        self.0.checked_sub(json_len(item) + 1).map(|left| self.0 = left).is_some()
    }

    /// Keeps as many leading items as fit. Returns whether any was dropped.
    pub fn keep(&mut self, items: &mut Vec<impl Serialize>) -> bool {
        let first_dropped = items.iter().position(|item| !self.take(item));
        first_dropped.map(|index| items.truncate(index)).is_some()
    }

    /// Keeps as many leading characters as fit. Returns whether any was dropped.
    pub fn cut(&mut self, text: &mut String) -> bool {
        if self.take(text) {
            return false;
        }
        let mut escaped_lengths = text.char_indices().map(|(index, c)| (index, json_len(&c) - 2));
        let first_dropped =
            escaped_lengths.find(|&(_, len)| self.0.checked_sub(len).map(|left| self.0 = left).is_none());
        first_dropped.map(|(index, _)| text.truncate(index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_by_its_escaped_length_between_characters() {
        for (room, kept) in [(0, ""), (1, "a"), (6, "a"), (7, "a\0"), (10, "a\0"), (11, "a\0\u{1f980}")] {
            let mut text = "a\0\u{1f980}\"".to_owned();
            assert!(Room(room).cut(&mut text));
            assert_eq!(text, kept);
        }
    }

    #[test]
    fn a_list_keeps_its_leading_items() {
        let mut items = vec!["aa", "bbbbbb", "c"];
        assert!(Room(10).keep(&mut items));
        assert_eq!(items, ["aa"]);
    }
}
