const yanagi = require("yanagi");
const server = require("yanagi/server");

import("./checks.js").then(async ({ DOCUMENT, runChecks }) => {
  console.log(JSON.stringify(await runChecks(yanagi, server, new yanagi.Policy(DOCUMENT), process.argv[2])));
});
