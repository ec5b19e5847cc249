import { ending, Policy } from "yanagi";
import { main } from "./main.js";

Object.assign(globalThis, { Policy, ending, result: main(location.origin) });
