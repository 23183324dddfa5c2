// Matches names against what was typed, with `*` and `?` as on the command line.

/** Never takes more than quadratic time, unlike a regular expression. @param {string} pattern @param {string} text */
function fitsPattern(pattern, text) {
  let [at, star, resume] = [0, -1, 0];
  for (let next = 0; next < text.length; ) {
    if (pattern[at] === "*") [star, resume] = [++at, next];
    else if (pattern[at] === "?" || pattern[at] === text[next]) [at, next] = [at + 1, next + 1];
    else if (star >= 0) [at, next] = [star, ++resume];
    else return false;
  }
  return /^\**$/.test(pattern.slice(at));
}

/**
 * Without a wildcard, the text may be anywhere in a name. With one it must match all of it, apart
 * from the namespace and the parameters, as for `--focus`. Null if nothing was typed.
 * @param {string} typed @returns {((name: string) => boolean) | null}
 */
export function matcher(typed) {
  const text = typed.trim().toLowerCase().replace(/(.)\(\)$/, "$1");
  if (text === "") return null;
  if (!/[*?]/.test(text)) return (name) => name.toLowerCase().includes(text);
  const forms = ["", "*::"].flatMap((scope) => ["", "(*", " (*"].map((rest) => scope + text + rest));
  return (name) => forms.some((form) => fitsPattern(form, name.toLowerCase()));
}
