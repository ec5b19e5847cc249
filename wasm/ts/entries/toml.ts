import { parse, TomlError } from "smol-toml";
import { MAX_DOCUMENT_LEN } from "../generated/core.constants.js";
import { ConfigError } from "../runtime/errors.js";

function decodeText(bytes: Uint8Array): string {
  if (bytes.length > MAX_DOCUMENT_LEN)
    throw new ConfigError(`a policy document may be at most ${MAX_DOCUMENT_LEN / 1024} KiB`);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new ConfigError("invalid TOML: the text is not UTF-8");
  }
}

/**
 * Parses a policy document in TOML. It requires the `smol-toml` package.
 * @param source The text, or its bytes in UTF-8.
 * @returns The document, whose keys `new Policy` validates.
 * @throws ConfigError with the `position` of a syntax error, or if `source` is larger than 64 KiB.
 * @throws TypeError if `source` is neither text nor bytes.
 */
export function parseToml(source: string | Uint8Array): Record<string, unknown> {
  if (typeof source !== "string" && !ArrayBuffer.isView(source))
    throw new TypeError(`source: expected TOML text or its bytes, not ${typeof source}`);
  const text = decodeText(typeof source === "string" ? new TextEncoder().encode(source) : source);
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    const { line, column } = error;
    // The remaining lines quote the document.
    const cause = error.message.split("\n")[0]?.replace("Invalid TOML document: ", "");
    const message = `invalid TOML at line ${line}, column ${column}: ${cause}`;
    throw Object.assign(new ConfigError(message), { position: { line, column } });
  }
}
