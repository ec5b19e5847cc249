import { main } from "./main.js";

export default { fetch: async (_, env) => Response.json(await main(env.SERVER)) };
