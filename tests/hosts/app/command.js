import { main } from "./main.js";

console.log(JSON.stringify(await main(process.argv[2])));
