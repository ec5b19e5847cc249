// Two services behind one policy. The first becomes unavailable, and no request fails.

import { once } from "node:events";
import { createServer } from "node:http";
import { Policy } from "yanagi";

async function startService(name) {
  const server = createServer((_, response) => response.end(name));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { server, address: `http://127.0.0.1:${server.address().port}` };
}

const [active, standby] = [await startService("active"), await startService("standby")];
const stock = new Policy(
  { name: "stock", retry: { base: "10ms" }, endpoints: { eject_after: 2 } },
  { endpoints: [active.address, { address: standby.address, priority: 1 }] },
);
stock.listen(
  ({ type, outcome }) => type === "outcome" && outcome !== "success" && console.log(`  ${outcome}`),
);

for (let request = 1; request <= 5; request++) {
  if (request === 2) active.server.on("connection", (socket) => socket.destroy()).closeAllConnections();
  console.log(`request ${request}: ${await (await stock.fetch("/tea")).text()}`);
}
for (const { server } of [active, standby]) server.close();
