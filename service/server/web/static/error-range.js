// Maps an API validation error to a character range {start, end} in the submitted JSON text.

const TOKEN_PATTERN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s{}[\]:,"]+/g;

// Parses valid JSON `text` into a tree of character ranges. An object member's range starts at its key.
function parseRangeTree(text) {
  const tokens = text.matchAll(TOKEN_PATTERN);
  const readToken = () => tokens.next().value;

  function parseValue(token, start = token.index) {
    const children = new Map();
    let lastToken = token;
    if (token[0] === "{" || token[0] === "[") {
      while (!"]}".includes((lastToken = readToken())[0])) {
        if (token[0] === "[") children.set(String(children.size), parseValue(lastToken));
        else children.set(JSON.parse(lastToken[0]), parseValue(readToken(), lastToken.index));
      }
    }
    return { start, contentStart: token.index + 1, end: lastToken.index + lastToken[0].length, children };
  }
  return parseValue(readToken());
}

// If the JSON Pointer names a missing field, the range ends at the parent object's opening brace.
function findPointerRange(text, pointer) {
  let node = parseRangeTree(text);
  for (const segment of pointer.split("/").slice(1)) {
    const child = node.children.get(segment.replaceAll("~1", "/").replaceAll("~0", "~"));
    if (!child) return { start: node.start, end: node.children.size ? node.contentStart : node.end };
    node = child;
  }
  return { start: node.start, end: node.end };
}

// `line` and `column` are 1-based. `column` counts code points, whereas ranges count UTF-16 code units.
function findCharacterRange(text, line, column) {
  const lines = text.split("\n");
  const lineOffset = lines.slice(0, line - 1).reduce((sum, { length }) => sum + length + 1, 0);
  const columnOffset = [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
  const start = Math.max(Math.min(lineOffset + columnOffset, text.trimEnd().length - 1), 0);
  return { start, end: start + 1 };
}

// Returns null if the error has neither a JSON Pointer nor the position of a syntax error.
export function findErrorRange(text, { pointer, detail }) {
  if (pointer) return findPointerRange(text, pointer);
  const [, line, column] = detail.match(/not valid JSON at line (\d+), column (\d+)/) ?? [];
  return line ? findCharacterRange(text, Number(line), Number(column)) : null;
}
