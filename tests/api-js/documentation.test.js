// Every export has a description, and documents its parameters, result and errors, as an editor shows them.

import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

const ts = createRequire(new URL("../../docs/site/", import.meta.url))("typescript");
const SOURCES = fileURLToPath(new URL("../../wasm/ts", import.meta.url));

/** Returns the errors that the function's own body constructs and throws. */
function listThrownErrors(node, errors = new Set()) {
  ts.forEachChild(node, (child) => {
    if (ts.isThrowStatement(child) && ts.isNewExpression(child.expression))
      errors.add(child.expression.expression.getText());
    if (!ts.isFunctionLike(child)) listThrownErrors(child, errors);
  });
  return errors;
}

/** Returns the problems in the exports of `files`. Only declarations under `directory` are examined. */
function findProblems(directory, files) {
  const options = { module: "nodenext", lib: ["es2023"], types: [], strict: true };
  const program = ts.createProgram(files, ts.convertCompilerOptionsFromJson(options, ".").options);
  const checker = program.getTypeChecker();
  const problems = new Set();
  const isPublic = (node) =>
    node?.getSourceFile().fileName.startsWith(directory) &&
    !ts.getJSDocTags(node).some((tag) => tag.tagName.text === "internal");
  const getDescription = (item) => ts.displayPartsToString(item.getDocumentationComment(checker));

  function checkSignature(name, signature, symbol) {
    const { declaration } = signature;
    const source = getDescription(signature) ? signature : symbol;
    const description = source ? getDescription(source) : "";
    if (!description) return problems.add(`${name}: no description`);
    const tags = source.getJsDocTags(checker);
    const listTags = (tagName) =>
      tags.filter((tag) => tag.name === tagName).map((tag) => ts.displayPartsToString(tag.text));
    const documented = listTags("param").flatMap((text) => /^(\w+) \S/.exec(text)?.[1] ?? []);
    const parameters = declaration.parameters.filter((parameter) => parameter.name.getText() !== "this");
    // A destructured parameter has no name, so its tag is matched by position.
    const expected = parameters.map((parameter, index) =>
      ts.isIdentifier(parameter.name) ? parameter.name.text : (documented[index] ?? `${index + 1}`),
    );
    for (const parameter of expected.filter((item) => !documented.includes(item)))
      problems.add(`${name}: parameter ${parameter} is not documented`);
    for (const parameter of documented.filter((item) => !expected.includes(item)))
      problems.add(`${name}: parameter ${parameter} does not exist`);
    const hasResult =
      !ts.isConstructorDeclaration(declaration) &&
      !/^(void|Promise<void>)$/.test(checker.typeToString(signature.getReturnType()));
    if (hasResult && listTags("returns").length === 0 && !/^(Returns|Yields) /.test(description))
      problems.add(`${name}: the result is not documented`);
    for (const error of listThrownErrors(declaration))
      if (!listTags("throws").join().includes(error)) problems.add(`${name}: ${error} is not documented`);
  }

  function checkValue(name, symbol, declaration) {
    const isFunction = [declaration, declaration.initializer].some(
      (node) => node && ts.isFunctionLike(node) && !ts.isAccessor(node),
    );
    if (!isFunction) return getDescription(symbol) || problems.add(`${name}: no description`);
    const signatures = checker.getTypeOfSymbol(symbol).getNonNullableType().getCallSignatures();
    for (const signature of signatures)
      checkSignature(name, signature, signatures.length > 1 ? undefined : symbol);
  }

  function checkMembers(name, type) {
    for (const variant of type.isUnion() ? type.types : [type]) {
      for (const member of checker.getPropertiesOfType(variant)) {
        const declaration = member.declarations?.[0];
        if (!isPublic(declaration) || /^(#|__)/.test(member.name)) continue;
        // The type's own description covers a discriminant, an excluded option and an error's name.
        const isDiscriminant =
          variant !== type && /^("|true$|false$|undefined$)/.test(declaration.type?.getText());
        if (!isDiscriminant && !(member.name === "name" && type.getProperty("stack")))
          checkValue(`${name}.${member.name}`, member, declaration);
      }
    }
  }

  for (const file of files) {
    for (const alias of checker.getExportsOfModule(
      checker.getSymbolAtLocation(program.getSourceFile(file)),
    )) {
      const symbol = alias.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
      checkValue(symbol.name, symbol, symbol.declarations[0]);
      if (!(symbol.flags & ts.SymbolFlags.Type)) continue;
      const type = checker.getDeclaredTypeOfSymbol(symbol);
      // Its members belong to other libraries.
      if (symbol.name !== "RedisClient") checkMembers(symbol.name, type);
      // Users catch errors, and do not construct them.
      if (!(symbol.flags & ts.SymbolFlags.Class) || type.getProperty("stack")) continue;
      for (const signature of checker.getTypeOfSymbol(symbol).getConstructSignatures())
        if (isPublic(signature.declaration)) checkSignature(`new ${symbol.name}`, signature);
    }
  }
  return [...problems];
}

test("every export of every entry point is documented", () => {
  const entries = readdirSync(join(SOURCES, "entries"), { recursive: true }).filter((file) =>
    file.endsWith(".ts"),
  );
  const files = [join(SOURCES, "index.ts"), ...entries.map((file) => join(SOURCES, "entries", file))];
  assert.deepEqual(findProblems(SOURCES, files), []);
});

test("the check reports each kind of problem", (t) => {
  const directory = mkdtempSync(join(tmpdir(), "yanagi-"));
  t.after(() => rmSync(directory, { recursive: true }));
  const file = join(directory, "sample.ts");
  writeFileSync(
    file,
    `/**
      * Sends.
      * @param port The port.
      */
    export function send(address: string): number { throw new RangeError(address); }
    /** A client. */
    export class Client { size = 0; constructor(url: string) {} close(): void {} }
    export interface Options {}`,
  );
  assert.deepEqual(findProblems(directory, [file]), [
    "send: parameter address is not documented",
    "send: parameter port does not exist",
    "send: the result is not documented",
    "send: RangeError is not documented",
    "Client.size: no description",
    "Client.close: no description",
    "new Client: no description",
    "Options: no description",
  ]);
});
