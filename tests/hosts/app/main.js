import * as yanagi from "yanagi";
import * as server from "yanagi/server";
import { DOCUMENT, runChecks } from "./checks.js";

// At module scope, where Workers forbid randomness and timers.
const policy = new yanagi.Policy(DOCUMENT);

export const main = (url) => runChecks(yanagi, server, policy, url);
