import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import {
  createPage,
  hasHorizontalOverflow,
  isInViewport,
  LAPTOP,
  launchBrowser,
  PHONE,
  serveDirectory,
} from "./browser.js";

const NAMES = Array.from({ length: 10 }, (_, index) => `checkout_service_production_policy_${index}`);
const SCENARIO = {
  version: 1,
  duration: "12s",
  clients: { calls_per_second: 10 },
  faults: [{ kind: "fail", at: "3s", for: "6s" }],
  targets: { attempts_per_call: { at_most: 2 }, last_refusal: { at_most: "5s" } },
};

const directory = mkdtempSync(join(tmpdir(), "yanagi-report-"));
const writeJson = (name, value) => writeFileSync(join(directory, `${name}.json`), JSON.stringify(value));
for (const [index, name] of NAMES.entries()) writeJson(name, { retry: { max_attempts: index + 1 } });
writeJson("partial", { ...SCENARIO, measure: { from: "3s", to: "9s" } });
writeJson("whole", SCENARIO);
const options = "-s partial.json -s whole.json --against none --seeds 1 --html index.html".split(" ");
const files = NAMES.map((name) => `${name}.json`);
execFileSync(process.env.PYTHON, ["-m", "yanagi.cli", "simulate", ...files, ...options], { cwd: directory });

const site = await serveDirectory(directory);
const browser = await launchBrowser();
after(async () => {
  await browser.close();
  site.close();
  rmSync(directory, { recursive: true });
});

async function openReport(t, viewport) {
  const page = await createPage(t, browser, { viewport });
  await page.goto(site.origin);
  return page;
}

test("on a phone, each row's name stays in view beside its last value", async (t) => {
  const page = await openReport(t, PHONE);
  assert.equal(await hasHorizontalOverflow(page), false);
  const rows = await page.locator("tbody tr:first-child").all();
  assert.equal(rows.length, 3);
  for (const row of rows) {
    const [name, value] = [row.locator("th"), row.locator("td").last()];
    await value.evaluate((cell) => cell.scrollIntoView({ block: "center", inline: "end" }));
    assert.deepEqual([await isInViewport(name), await isInViewport(value)], [true, true]);
    const [nameBox, valueBox] = [await name.boundingBox(), await value.boundingBox()];
    assert.ok(nameBox.x + nameBox.width <= valueBox.x + 1, "the name covers the value");
  }
});

test("on a phone, plot labels keep their size and do not overlap, and each plot names every contender", async (t) => {
  const page = await openReport(t, PHONE);
  const figures = await page.$$eval("#scenario-0 figure", (elements) =>
    elements.map((figure) => ({
      names: [...figure.querySelectorAll("span")]
        .filter((name) => name.offsetWidth)
        .map((name) => name.textContent),
      boxes: [...figure.querySelectorAll("text")].map((label) => label.getBoundingClientRect().toJSON()),
    })),
  );
  assert.equal(figures.length, 5);
  for (const { names, boxes } of figures) {
    assert.deepEqual(names, NAMES);
    for (const [index, box] of boxes.entries()) {
      assert.ok(box.height >= 11 && box.left >= 0 && box.right <= PHONE.width, JSON.stringify(box));
      const overlapsBox = (other) =>
        other.left < box.right && box.left < other.right && other.top < box.bottom && box.top < other.bottom;
      assert.deepEqual(boxes.slice(0, index).filter(overlapsBox), []);
    }
  }
});

test("every contender has its own colour", async (t) => {
  const page = await openReport(t, LAPTOP);
  const colours = await page.$$eval('#scenario-0 [aria-label="Load"] .line', (lines) =>
    lines.map((line) => getComputedStyle(line).stroke),
  );
  assert.equal(new Set(colours).size, NAMES.length);
});

test("focusing a name in the header or in a table highlights only that contender", async (t) => {
  const page = await openReport(t, LAPTOP);
  for (const container of ["header", "#scenario-0 table"]) {
    await page.locator(`${container} .key`).last().focus();
    const highlighted = await page.$$eval('#scenario-0 [aria-label="Load"] .line', (lines) =>
      lines.filter((line) => getComputedStyle(line).opacity === "1").map((line) => line.textContent),
    );
    assert.deepEqual(highlighted, [NAMES.at(-1)]);
  }
});

test("each table says which calls it counts, and defines every column", async (t) => {
  const page = await openReport(t, LAPTOP);
  assert.match(await page.innerText("#scenario-0"), /Measured: calls that start from 3s to 9s/);
  assert.match(await page.innerText("#scenario-1"), /Measured: all calls/);
  assert.match(await page.innerText("#targets"), /at most 2, for calls that start from 3s to 9s/);
  assert.match(await page.innerText("#targets"), /last refusal at most 5s\s/);
  const headings = await page.locator("#scenario-0 thead th:not(:first-child)").allTextContents();
  assert.deepEqual(await page.locator("#scenario-0 dt:visible").allTextContents(), [...headings, "-"]);
  await page.click("#scenario-1 summary");
  assert.match(
    await page.innerText("#scenario-1 dl"),
    /calls lost\s+The number of measured calls that do not/,
  );
});

test("Back returns from a scenario to its link", async (t) => {
  const page = await openReport(t, PHONE);
  const [link, heading] = [page.locator("nav a").last(), page.locator("#scenario-1 h2")];
  await link.click();
  assert.equal(await isInViewport(heading), true);
  // In Firefox, `page.goBack` never resolves for a navigation within the document.
  await page.evaluate(() => history.back());
  await page.waitForFunction(() => document.querySelector("nav").getBoundingClientRect().bottom > 0);
  assert.equal(await isInViewport(heading), false);
});
