//! Cutting text between characters.

/// Keeps the start and the end of a text of more than `limit` bytes, and says how much is missing between them.
pub fn condense(text: &str, limit: usize) -> String {
    let text = text.trim_end();
    if text.len() <= limit {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..])
}

/// The length of `bytes` without a last character that may go on in the next chunk.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let start = bytes.iter().rev().take(3).position(|&byte| byte >= 0xc0).map(|back| bytes.len() - back - 1);
    start.filter(|&start| bytes[start].leading_ones() as usize > bytes.len() - start).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cuts_fall_between_characters() {
        assert_eq!(condense(&"\u{e9}".repeat(10), 6), "\u{e9}\n[… 16 bytes left out …]\n\u{e9}");
        assert_eq!(condense("short\n", 6), "short");
    }
}
