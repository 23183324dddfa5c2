//! Parses the JIT symbols of V8, the JVM and .NET into function names, files and lines.

use crate::elf::Name;

/// The prefixes that V8 puts before the name of a JavaScript function.
const V8_KINDS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];

/// Splits a symbol into its name and, if present, its file and line. All compilation tiers of a
/// function get the same name.
pub fn split(symbol: &str) -> (Name, Option<(&str, u32)>) {
    if let Some(rest) = V8_KINDS.iter().find_map(|kind| symbol.strip_prefix(kind)) {
        // Such as `*parse /srv/app.js:12:3`.
        let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
        let at = [" /", " file:", " node:"]
            .iter()
            .find_map(|start| rest.find(start))
            .or(rest.rfind(' '));
        let (name, place) = at.and_then(|at| rest.split_at_checked(at)).unwrap_or((rest, ""));
        let place = place.trim().trim_start_matches("file://");
        // Before Node 20 there is no column.
        let place = numbered(place).map(|last| numbered(last.0).unwrap_or(last));
        let signature = place.map(|(_, line)| format!(":{line}"));
        let name = Name::plain(if name.is_empty() { "(anonymous)" } else { name });
        (Name { signature, file: place.map(|(file, _)| file.into()), ..name }, place)
    } else if let Some(name) = of_dotnet(symbol) {
        (name, None)
    } else if let Some((head, parameters)) =
        symbol.split_once('(').filter(|_| symbol.ends_with(')'))
        && let Some((_, name)) =
            head.split_once(' ').filter(|(_, name)| name.contains('.') && !name.contains(' '))
    {
        // The JVM's `long app.Parser.next(int)`.
        (Name::with_signature(name, format!("({parameters}")), None)
    } else {
        (Name::plain(symbol), None)
    }
}

fn numbered(text: &str) -> Option<(&str, u32)> {
    let (before, number) = text.rsplit_once(':')?;
    Some((before, number.parse().ok()?))
}

/// Such as `instance int64 [App] App.Parser::Next(int32)[OptimizedTier1]`.
fn of_dotnet(symbol: &str) -> Option<Name> {
    let (before, rest) = symbol.split_once("::")?;
    let ((_, class), (method, parameters)) = (before.rsplit_once("] ")?, rest.split_once('(')?);
    let (parameters, _) = parameters.rsplit_once(')')?;
    Some(Name::with_signature(format!("{class}.{method}"), format!("({parameters})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiers_types_and_places_come_off() {
        for (symbol, name, place) in [
            ("JS:*parse /my srv/app.js:12:3", "parse", Some(("/my srv/app.js", 12))),
            ("LazyCompile:~get size node:fs:7", "get size", Some(("node:fs", 7))),
            ("JS:^ file:///a.mjs:1:1", "(anonymous)", Some(("/a.mjs", 1))),
            ("long app.Parser.next(int, long[])", "app.Parser.next", None),
            ("int32[] [App] App.List`1[T]::Next(int32)[QuickJitted]", "App.List`1[T].Next", None),
            ("StubRoutines (1)", "StubRoutines (1)", None),
            ("Interpreter", "Interpreter", None),
        ] {
            let (found, at) = split(symbol);
            assert_eq!((&*found.text, at), (name, place));
        }
    }
}
