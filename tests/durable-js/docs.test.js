import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { resolvePath, startServer, startWorkerd } from "./servers.js";

const PAGES = ["concepts/fleet", "javascript/idempotency", "javascript/stores", "javascript/node-postgres"];

const [redis, postgres] = await Promise.all([startServer("redis"), startServer("postgres")]);
after(() => Promise.all([redis.stop(), postgres.stop()]));
const env = { ...process.env, REDIS_URL: redis.url, DATABASE_URL: postgres.url };

const isWorker = (code) => code.includes("cloudflare:");
const readExamples = (page) =>
  Array.from(
    readFileSync(resolvePath(`../../docs/${page}.md`), "utf8").matchAll(/^```js\n(.*?)^```/gms),
    ([, code]) => code,
  );

function writeExample(name, code) {
  const outputDirectory = resolvePath("../../build/idempotency-docs");
  mkdirSync(outputDirectory, { recursive: true });
  writeFileSync(`${outputDirectory}/${name.replace("/", "-")}.js`, code);
  return `${outputDirectory}/${name.replace("/", "-")}.js`;
}

for (const page of PAGES) {
  test(`the examples of ${page}.md print the output shown in their comments`, async () => {
    const code = readExamples(page)
      .filter((example) => !isWorker(example))
      .join("\n");
    const expected = Array.from(code.matchAll(/console\.log.*; \/\/ (.*)/g), ([, line]) => line);
    const { stdout } = await promisify(execFile)(process.execPath, [writeExample(page, code)], { env });
    assert.deepEqual(stdout.trim().split("\n").sort(), expected.sort());
  });
}

test("the Worker example replays its response", async (t) => {
  const worker = await startWorkerd(writeExample("worker", readExamples("javascript/stores").find(isWorker)));
  t.after(worker.stop);
  const sendPost = async (key) =>
    (await fetch(worker.url, { method: "POST", headers: { "idempotency-key": key } })).json();
  assert.deepEqual(await sendPost("a"), await sendPost("a"));
  assert.notDeepEqual(await sendPost("a"), await sendPost("b"));
});

test("the shared policy's Worker example limits each tenant, across a restart", async (t) => {
  const worker = await startWorkerd(
    writeExample("fleet-worker", readExamples("concepts/fleet").find(isWorker)),
  );
  t.after(worker.stop);
  const getStatus = async (tenant) => (await fetch(worker.url, { headers: { "x-tenant": tenant } })).status;
  assert.deepEqual([await getStatus("a"), await getStatus("a")], [200, 200]);
  await worker.killAndRestart();
  assert.deepEqual([await getStatus("a"), await getStatus("b")], [429, 200]);
});
