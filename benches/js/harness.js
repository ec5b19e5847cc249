// Times implementations in interleaved rounds, by CPU time, and prints Markdown.

import { fork } from "node:child_process";
import { once } from "node:events";

const ROUND_COUNT = Number(process.env.ROUNDS ?? 7);
const WARM_UP_ROUND_COUNT = 4;

export const computeMedian = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export function printTable(header, rows) {
  for (const row of [header, header.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`);
  console.log();
}

/** Whether this process times one side of a row, for the process that prints the table. */
export const isWorker = !!process.send;

/** The CPU nanoseconds of one awaited `call`, over `count` of them. */
async function timeCalls(call, count) {
  const before = process.cpuUsage();
  for (let index = 0; index < count; index++) await call();
  const { user, system } = process.cpuUsage(before);
  return ((user + system) * 1000) / count;
}

async function serveRounds(createSide) {
  const [call, count, unitsPerCall = 1] = await createSide(...process.argv.slice(2).map(Number));
  process.on("message", async () => process.send((await timeCalls(call, count)) / unitsPerCall));
  process.on("disconnect", () => process.exit());
  process.send("ready");
}

/**
 * Returns the median time of both sides of a row, and the median ratio of the second to the first. Each side has
 * its own process, so that neither inherits the other's garbage or compiled code.
 */
async function compareSides(url, rowIndex) {
  const sides = [0, 1].map((sideIndex) => fork(new URL(url), [rowIndex, sideIndex]));
  for (const side of sides) side.on("exit", (code) => code && process.exit(code));
  await Promise.all(sides.map((side) => once(side, "message")));
  const runRound = async (side) => side.send("go") && (await once(side, "message"))[0];
  const rounds = [];
  // Running first has a cost, so the order alternates.
  for (let round = -WARM_UP_ROUND_COUNT; round < ROUND_COUNT; round++) {
    const times = [];
    for (const side of round % 2 ? [0, 1] : [1, 0]) times[side] = await runRound(sides[side]);
    if (round >= 0) rounds.push(times);
  }
  for (const side of sides) side.disconnect();
  const formatTime = (side) =>
    Math.round(computeMedian(rounds.map((round) => round[side]))).toLocaleString("en");
  return [
    formatTime(0),
    formatTime(1),
    computeMedian(rounds.map(([first, second]) => second / first)).toFixed(2),
  ];
}

/** Yields each row whose path matches the regular expression in `ONLY`, with the result of `compareSides`. */
async function* compareRows(url, rows) {
  for (const [index, row] of rows.entries())
    if (new RegExp(process.env.ONLY ?? "").test(row.path)) yield [row, ...(await compareSides(url, index))];
}

/**
 * Runs the rows of the module at `url`. A row is `{ path, peer, count, createYanagi, createPeer }`, where the last
 * two each make the function to time.
 */
export async function runBenchmarks(url, rows) {
  if (isWorker) {
    return serveRounds(async (rowIndex, sideIndex) => {
      const { count, createYanagi, createPeer } = rows[rowIndex];
      return [await [createYanagi, createPeer][sideIndex](), count];
    });
  }
  const table = [];
  for await (const [{ path, peer }, yanagiTime, peerTime, ratio] of compareRows(url, rows))
    table.push([path, yanagiTime, peer, peerTime, ratio]);
  printTable(["Path", "yanagi, ns", "Peer", "Peer, ns", "Times faster"], table);
}

/**
 * Times each row of the module at `url` at its usual size and at ten times it. A row is `{ path, unit, size, count,
 * createCall }`. `createCall(size)` makes a function that processes `size` units, and a round has `count` units.
 */
export async function runScalingBenchmarks(url, rows) {
  if (isWorker) {
    return serveRounds(async (rowIndex, sideIndex) => {
      const { size: usualSize, count, createCall } = rows[rowIndex];
      const size = usualSize * 10 ** sideIndex;
      return [await createCall(size), Math.ceil(count / size), size];
    });
  }
  const table = [];
  for await (const [{ path, unit, size }, ...figures] of compareRows(url, rows))
    table.push([path, unit, size.toLocaleString("en"), ...figures]);
  printTable(["Path", "Unit", "Usual size", "ns per unit", "At ten times the size", "Ratio"], table);
}
