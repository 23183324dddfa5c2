//! Escaping of untrusted text for terminals, logs and shells.

use std::borrow::Cow;

/// Escapes an untrusted name so that it is safe to show on one line of a terminal or a log.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Escapes what JSON allows in its strings, and a terminal would act on.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character != '\n' && is_unsafe(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Joins words into a command line, and quotes those that need it.
pub fn quoted<Word: AsRef<std::ffi::OsStr>>(words: impl IntoIterator<Item = Word>) -> String {
    let quote = |word: Word| {
        let bytes = word.as_ref().as_encoded_bytes();
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
        match str::from_utf8(bytes) {
            Ok(text) if !text.is_empty() && bytes.iter().all(is_plain) => text.to_owned(),
            Ok(text) if printable(text) == text => {
                format!("'{}'", text.replace('\'', r"'\''"))
            }
            _ => format!("$'{}'", bytes.escape_ascii()),
        }
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// Whether this is a control character, a line separator or a bidirectional override.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_mean_the_same_to_a_shell() {
        let words = ["ls", "-F5%", "", "it's $HOME", "a\n'b"];
        assert_eq!(quoted(words), r"ls -F5% '' 'it'\''s $HOME' $'a\n\'b'");
    }

    #[test]
    fn escapes_only_what_a_terminal_would_act_on() {
        assert_eq!(printable("größe::<'a, \"b\">"), "größe::<'a, \"b\">");
        assert_eq!(printable("a\x1b[2J\n\u{9b}"), r"a\u{1b}[2J\n\u{9b}");
        assert_eq!(printable("\u{202e}cba"), r"\u{202e}cba");
    }
}
