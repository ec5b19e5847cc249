export * from "../../wasm/tests/support.js";

/** A reply for `startScriptedServer` that ends before its declared length. */
export const truncateBody = (response) =>
  response.writeHead(200, { "content-length": 9 }).write("tea", () => response.destroy());

// Every request of these tests goes to a loopback server, never through a proxy or to a metadata address.
for (const name of Object.keys(process.env)) if (/^(https?|all)_proxy$/i.test(name)) delete process.env[name];
process.env.AWS_EC2_METADATA_DISABLED = "true";
