// The text format in which headers cross the WebAssembly boundary.

export type HeaderList = [name: string, value: string][];

/** Returns one line for each value. An absent value is an empty line. */
export const encodeLines = (values: unknown[]): string =>
  values.map((value) => `${value ?? ""}`.replaceAll("\n", " ")).join("\n");

/** Parses a line of body, followed by a `name value` line for each header. */
export function decodeMessage(text: string): { body: string; headers: HeaderList } {
  const [body = "", ...lines] = text.split("\n");
  return { body, headers: lines.map((line) => line.split(" ") as HeaderList[number]) };
}
