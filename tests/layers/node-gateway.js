// The middle layer on Node. Usage: node-gateway.js API_URL POLICY. Prints its URL.

import { createServer } from "node:http";
import { Policy } from "yanagi";
import { middleware } from "yanagi/node";

const [apiUrl, document] = process.argv.slice(2);
const api = new Policy(document);
const applyMiddleware = middleware();

async function forwardRequest({ url, signal }, response) {
  const status = await api.fetch(apiUrl + url, { signal }).then(
    (upstream) => upstream.status,
    () => 504,
  );
  response.writeHead(status).end();
}

const server = createServer((request, response) =>
  applyMiddleware(request, response, () => forwardRequest(request, response)),
);
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
