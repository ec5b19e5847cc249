import { addAxis, addChart } from "./chart.js";
import { Sampler } from "./sampler.js";

const SAMPLE_MS = 250;
const HISTORY_MS = 30_000;
/** The period that the summary values above the charts cover. */
const SUMMARY_MS = 3000;

const STATES = { closed: "closed", half_open: "half open", open: "open", off: "off" };
const CHARTS = [
  {
    id: "attempts",
    title: "Attempts per second",
    series: { first: "first attempts", retries: "retries and hedges" },
  },
  {
    id: "calls",
    title: "Calls per second",
    series: { served: "served", failed: "failed", rejected: "rejected" },
  },
  { id: "pending", title: "Calls in progress", series: { pending: "running or waiting" } },
  { id: "budget", title: "Retry budget", series: { tokens: "tokens" } },
  { id: "breaker", title: "Breaker", series: STATES, stepped: true },
];

const getElement = (id) => document.getElementById(id);

/** Shows the counters, budget and breaker of the policy that `getPolicy` returns, and keeps them up to date. */
export function startDashboard(getPolicy) {
  const drawFunctions = CHARTS.map((options) => addChart(getElement("charts"), HISTORY_MS, options));
  addAxis(getElement("charts"), ["30 s ago", "20 s", "10 s", "now"]);
  let samples = [];
  let sampler = new Sampler(getPolicy());

  setInterval(() => {
    if (sampler.policy !== getPolicy()) {
      sampler = new Sampler(getPolicy());
      return;
    }
    const sample = sampler.takeSample();
    // By time, not by count: timers are delayed or paused while the page is hidden.
    samples = [...samples.filter(({ time }) => sample.time - time <= HISTORY_MS), sample];
    for (const draw of drawFunctions) draw(samples);
    showSummary(samples.filter(({ time }) => sample.time - time < SUMMARY_MS));
  }, SAMPLE_MS);
}

function showSummary(samples) {
  const { budget, state } = samples.at(-1);
  const sumSeries = (...names) =>
    names.flatMap((name) => samples.map((sample) => sample[name])).reduce((a, b) => a + b);
  const calls = sumSeries("served", "failed", "rejected");
  getElement("served").textContent = calls ? `${Math.round((100 * sumSeries("served")) / calls)}%` : "–";
  getElement("load").textContent = calls ? (sumSeries("first", "retries") / calls).toFixed(1) : "–";
  getElement("tokens").textContent = Number.isFinite(budget) ? Math.floor(budget) : "off";
  getElement("state").textContent = STATES[state];
  getElement("state").dataset.series = state;
}
