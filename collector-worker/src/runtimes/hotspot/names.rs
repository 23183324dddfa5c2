//! Turns the names in class files into those of Java's source.

use crate::elf::Name;

/// Such as `app.Parser.next`, with the signature `(int, java.lang.String[])`.
pub fn method(class: &str, name: &str, descriptor: &str) -> Name {
    // A hidden class, as of a lambda, ends in an address that differs in each run.
    let class = ["+0x", "/0x"].iter().find_map(|it| class.split_once(it)).map_or(class, |it| it.0);
    let mut rest = descriptor.get(1..).unwrap_or_default();
    let parameters: Vec<_> = std::iter::from_fn(|| parameter(&mut rest)).collect();
    let text = format!("{}.{name}", class.replace('/', "."));
    Name::with_signature(text, format!("({})", parameters.join(", ")))
}

/// The path of a class's source file, from the root of its sources.
pub fn path(class: &str, file: &str) -> String {
    class.rsplit_once('/').map_or(file.into(), |(package, _)| format!("{package}/{file}"))
}

fn parameter(descriptor: &mut &str) -> Option<String> {
    let element = descriptor.trim_start_matches('[');
    let dimensions = descriptor.len() - element.len();
    let (kind, rest) = match element.split_at_checked(1)? {
        ("L", rest) => rest.split_once(';')?,
        ("B", rest) => ("byte", rest),
        ("C", rest) => ("char", rest),
        ("D", rest) => ("double", rest),
        ("F", rest) => ("float", rest),
        ("I", rest) => ("int", rest),
        ("J", rest) => ("long", rest),
        ("S", rest) => ("short", rest),
        ("Z", rest) => ("boolean", rest),
        _ => return None,
    };
    *descriptor = rest;
    Some(kind.replace('/', ".") + &"[]".repeat(dimensions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        let next = method("app/Parser", "next", "(I[[Ljava/lang/String;J)V");
        assert_eq!(
            next,
            Name::with_signature("app.Parser.next", "(int, java.lang.String[][], long)")
        );
        assert_eq!(method("A$$Lambda+0x7f01", "run", "()V").text, "A$$Lambda.run");
        assert_eq!(path("app/Parser$Token", "Parser.java"), "app/Parser.java");
    }
}
