//! Keeping the first and the last items of a sequence, within a size. The first say what the work is for.

use std::collections::VecDeque;

pub(super) struct Ends<T> {
    room: usize,
    size: usize,
    first: Vec<T>,
    last: VecDeque<(usize, T)>,
    dropped: usize,
}

impl<T> Ends<T> {
    pub fn new(room: usize) -> Self {
        Self { room, size: 0, first: vec![], last: VecDeque::new(), dropped: 0 }
    }

    pub fn push(&mut self, size: usize, item: T) {
        if self.last.is_empty() && self.size < self.room / 4 {
            self.first.push(item);
        } else {
            self.last.push_back((size, item));
        }
        self.size += size;
        while self.size > self.room && self.last.len() > 1 {
            self.size -= self.last.pop_front().map_or(0, |(size, _)| size);
            self.dropped += 1;
        }
    }

    pub fn has_its_first(&self) -> bool {
        !self.last.is_empty()
    }

    /// Counts items that would have been dropped anyway, and with them those before them.
    pub fn pass_over(&mut self, count: usize) {
        if count > 0 {
            self.dropped += count + self.last.len();
            self.size -= self.last.drain(..).map(|(size, _)| size).sum::<usize>();
        }
    }

    pub fn finish(self, gap: impl Fn(usize) -> T) -> impl Iterator<Item = T> {
        let gap = (self.dropped > 0).then(|| gap(self.dropped));
        self.first.into_iter().chain(gap).chain(self.last.into_iter().map(|(_, item)| item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_sequence_keeps_both_ends_and_says_how_much_is_missing() {
        let kept = |count| {
            let mut ends = Ends::new(8);
            (1..=count).for_each(|item| ends.push(1, item));
            ends.finish(|dropped| -(dropped as i32)).collect::<Vec<_>>()
        };
        assert_eq!(kept(8), [1, 2, 3, 4, 5, 6, 7, 8]);
        assert_eq!(kept(20), [1, 2, -12, 15, 16, 17, 18, 19, 20]);
    }
}
