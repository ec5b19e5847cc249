import type { PolicyDocument } from "../policy/document.js";
import { ConfigError } from "../runtime/errors.js";
import { Policy } from "./policy.js";

type Members = Record<string, unknown>;

interface Override {
  variable: string;
  /** A top-level key, or a section and its key joined by a dot. */
  path: string;
  value: string | string[];
}

const normalizePath = (path: string): string => path.replace(/[-_ ]/g, "").toLowerCase();
const isObject = (value: unknown): value is Members =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const findKey = (members: Members, name: string): string | undefined =>
  Object.keys(members).find((key) => normalizePath(key) === normalizePath(name));

/** Returns the default settings with every section enabled, so that the type of each key can be read. */
function getDefaults(): Members {
  const disabled = Object.entries(new Policy().settings()).filter(([, value]) => value === false);
  return new Policy(Object.fromEntries(disabled.map(([section]) => [section, true]))).settings();
}

function readOverrides(prefix: string, environment: object): Override[] {
  const defaults = getDefaults();
  const variables = Object.entries(environment).sort(([one], [other]) => (one < other ? -1 : 1));
  return variables
    .filter(([variable, text]) => variable.startsWith(prefix) && text !== undefined && text !== "")
    .map(([variable, text]) => {
      const name = variable.slice(prefix.length);
      const [, section = "", key = ""] = /^(.*?)_(.+)/s.exec(name) ?? [];
      const members = Object.hasOwn(defaults, section.toLowerCase()) && defaults[section.toLowerCase()];
      if (!isObject(members)) return { variable, path: name, value: text };
      const isList = typeof text === "string" && Array.isArray(members[findKey(members, key) ?? ""]);
      const value = isList ? text.split(",").flatMap((item) => item.trim() || []) : text;
      return { variable, path: `${section}.${key}`, value };
    });
}

function validateOverrides(base: Policy, overrides: Override[]): void {
  try {
    base.derive(base.name, Object.fromEntries(overrides.map(({ path, value }) => [path, value])));
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    const invalid = overrides.filter(({ path }) => normalizePath(path) === normalizePath(error.key ?? ""));
    // A conflict between two keys may be reported for the one that no variable sets.
    const variables = (invalid.length > 0 ? invalid : overrides).map(({ variable }) => variable);
    throw Object.assign(new ConfigError(`${variables.join(", ")}: ${error.message}`), { key: error.key });
  }
}

/** Sets `path` in `document`, and removes any other spelling of it, which would be a duplicate key. */
function setKey(document: Members, path: string, value: unknown): void {
  const [section = "", key] = path.toLowerCase().split(".");
  const sectionKey = findKey(document, section) ?? section;
  const members = document[sectionKey];
  if (key === undefined) {
    const keepsMembers = isObject(members) && normalizePath(`${value}`) === "true";
    if (!keepsMembers) document[sectionKey] = value;
    return;
  }
  const updated = isObject(members) ? members : {};
  updated[findKey(updated, key) ?? key] = value;
  document[sectionKey] = updated;
}

/** Returns a mutable copy of a valid `document`, in which each key such as `"retry.base"` is in its section. */
function copyDocument(document: PolicyDocument): Members {
  const source = ArrayBuffer.isView(document) ? new TextDecoder().decode(document) : document;
  const copy = JSON.parse(typeof source === "string" ? source.trimStart() : JSON.stringify(source));
  for (const path of Object.keys(copy).filter((key) => key.includes("."))) {
    setKey(copy, path, copy[path]);
    delete copy[path];
  }
  return copy;
}

/**
 * Overrides the keys of a policy document with environment variables. A list is comma-separated, and an empty variable
 * is ignored.
 * @param document The settings to override. It is not modified.
 * @param prefix With `"STOCK_POLICY_"`, `STOCK_POLICY_RETRY_MAX_ATTEMPTS` sets `retry.max_attempts`.
 * @param environment The variables. The default is `process.env`. In a Worker, pass its `env`.
 * @returns The document to pass to `new Policy` or `reconfigure`.
 * @throws ConfigError that names the variable, if its key is unknown or its value is invalid.
 * @throws TypeError if `prefix` is empty, or `environment` is omitted on a host that has no `process.env`.
 */
export function applyEnvironment(
  document: PolicyDocument,
  prefix: string,
  environment: object | undefined = (globalThis as { process?: { env: object } }).process?.env,
): Record<string, unknown> {
  if (typeof prefix !== "string" || !/[^_]/.test(prefix))
    throw new TypeError(`prefix: expected a prefix such as "STOCK_POLICY_", not ${JSON.stringify(prefix)}`);
  if (!environment) throw new TypeError("environment: required on a host that has no process.env");
  const overrides = readOverrides(prefix.replace(/_?$/, "_"), environment);
  validateOverrides(new Policy(document), overrides);
  const merged = copyDocument(document);
  for (const { path, value } of overrides) setKey(merged, path, value);
  return merged;
}
