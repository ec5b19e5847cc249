// The JavaScript client. It takes the same arguments and input as device.c.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Policy } from "yanagi";

const [path, seed] = process.argv.slice(2);
const policy = new Policy(readFileSync(path), { seed: Number(seed) });
policy.listen((event) => {
  const detail = event.ending?.reason ?? event.to ?? event.ms ?? event.number;
  if (event.type !== "outcome") console.log(`${event.type} ${detail}`);
});
console.log(policy.fingerprint);

for await (const line of createInterface(process.stdin)) {
  const [method, url, ...keys] = line.split(" ");
  const headers = keys.map((key) => ["Idempotency-Key", key]);
  await policy.fetch(url, { method, headers }).then(
    (response) => response.text(),
    () => {},
  );
}
