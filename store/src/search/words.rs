//! Splitting text into the words that are indexed. Doing it here makes both databases agree, and keeps
//! their query syntax out of a user's reach.

use std::borrow::Cow;
use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::value::distinct;

/// A longer word is indexed, and searched for, by its start.
const MAX_WORD_BYTES: usize = 64;

/// The distinct words of a text, in lower case and without accents.
pub(super) fn words(text: &str) -> Vec<Cow<'_, str>> {
    distinct(every_word(text))
}

/// The same, as often and in the order that the text has them.
pub(super) fn every_word(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    spans(text).map(|span| fold(&text[span])).filter(|word| !word.is_empty())
}

/// About `chars` characters of a text, on one line, from just before the first word that the query has too.
pub fn excerpt(text: &str, query: &str, chars: usize) -> String {
    let wanted = words(query);
    let hit =
        spans(text).find(|span| wanted.contains(&fold(&text[span.clone()]))).map_or(0, |span| span.start);
    let start = text[..hit].char_indices().rev().take(chars / 4).last().map_or(hit, |(at, _)| at);
    let end = text[start..].char_indices().nth(chars).map_or(text.len(), |(at, _)| start + at);
    let cut = |is_cut| if is_cut { "…" } else { "" };
    let line = text[start..end].split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{}{line}{}", cut(start > 0), cut(end < text.len()))
}

/// Runs of letters and digits. Scripts that have no spaces give each character, and each pair.
fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut at, mut previous) = (0, None::<Range<usize>>);
    let singles = std::iter::from_fn(move || {
        let (start, first) = next_word(text, at)?;
        let unspaced = is_unspaced(first);
        let continues = |char: char| match char.is_ascii() {
            true => !unspaced && char.is_ascii_alphanumeric(),
            false => is_combining_mark(char) || (!unspaced && char.is_alphanumeric() && !is_unspaced(char)),
        };
        let rest = start + first.len_utf8();
        at = text[rest..].find(|char| !continues(char)).map_or(text.len(), |length| rest + length);
        Some((start..at, unspaced))
    });
    singles.flat_map(move |(span, unspaced)| {
        let before = std::mem::replace(&mut previous, unspaced.then(|| span.clone()));
        let pair = before.filter(|before| unspaced && before.end == span.start);
        pair.map(|before| before.start..span.end).into_iter().chain([span])
    })
}

/// Where it starts, and with what. A terminal's colour code is no part of it.
fn next_word(text: &str, mut at: usize) -> Option<(usize, char)> {
    loop {
        let (skipped, first) = text[at..].char_indices().find(|(_, char)| char.is_alphanumeric())?;
        at += skipped;
        if !text[..at].ends_with("\x1b[") {
            return Some((at, first));
        }
        let code = text[at..].trim_start_matches(|char: char| char.is_ascii_digit() || char == ';');
        let Some(rest) = code.strip_prefix(|char: char| char.is_ascii_alphabetic()) else {
            return Some((at, first));
        };
        at = text.len() - rest.len();
    }
}

/// Thai, Lao, Myanmar, Khmer, kana and Han.
fn is_unspaced(char: char) -> bool {
    matches!(
        u32::from(char),
        0xE00..=0xEFF | 0x1000..=0x109F | 0x1780..=0x17FF | 0x3040..=0x30FF | 0x3400..=0x9FFF
            | 0xF900..=0xFAFF | 0xFF66..=0xFF9D | 0x20000..=0x3FFFF
    )
}

fn fold(word: &str) -> Cow<'_, str> {
    if word.len() <= MAX_WORD_BYTES
        && word.bytes().all(|byte| byte.is_ascii_lowercase() | byte.is_ascii_digit())
    {
        return word.into();
    }
    let mut folded = if word.is_ascii() {
        word.to_ascii_lowercase()
    } else {
        // By way of upper case, so that ß is ss and the two forms of sigma are one.
        let cased = word.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        let is_accent = |char: &char| ('\u{300}'..='\u{36f}').contains(char);
        let mut plain = String::with_capacity(word.len());
        for char in
            cased.filter(|char| (char.is_alphanumeric() || is_combining_mark(*char)) && !is_accent(char))
        {
            // Unicode does not take the stroke off ł or ø.
            match deunicode::deunicode_char(char).filter(|_| ('\u{c0}'..='\u{17f}').contains(&char)) {
                Some(letters) => plain.push_str(letters),
                None => plain.push(char),
            }
        }
        plain
    };
    folded.truncate(folded.floor_char_boundary(MAX_WORD_BYTES));
    folded.into()
}
