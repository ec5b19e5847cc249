// `make example-gateway` builds this directory. Then run `node lib/main.js` with the variables below.

import { createGateway } from "./gateway.js";

function readVariable(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`the environment variable ${name} is not set`);
  return value;
}

const gateway = createGateway({
  shop: readVariable("SHOP_URLS").split(","),
  prices: readVariable("PRICES_URL"),
  primaryModel: readVariable("PRIMARY_MODEL_URL"),
  backupModel: readVariable("BACKUP_MODEL_URL"),
  modelKey: readVariable("MODEL_KEY"),
});
console.log(await gateway.listen({ host: "127.0.0.1", port: Number(process.env.PORT ?? 3000) }));
