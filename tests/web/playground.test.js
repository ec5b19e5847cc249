import assert from "node:assert/strict";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import {
  createPage,
  hasHorizontalOverflow,
  isInViewport,
  LAPTOP,
  launchBrowser,
  PHONE,
  serveDirectory,
} from "./browser.js";

const site = await serveDirectory(fileURLToPath(new URL("../../wasm", import.meta.url)));
const browser = await launchBrowser();
after(() => browser.close().then(site.close));

/** Opens the page, on a clock that moves only through `advanceSeconds`. */
async function openPage(t, options) {
  const page = await createPage(t, browser, options);
  await page.clock.install({ time: 0 });
  await page.clock.pauseAt(3_600_000);
  await page.goto(`${site.origin}/examples/playground/`);
  await page.fill("#traffic", "20");
  const advanceSeconds = (seconds) => page.clock.runFor(seconds * 1000);
  const readTexts = (...ids) => Promise.all(ids.map((id) => page.textContent(`#${id}`)));
  /** Whether a series covers any of its chart. */
  const isDrawn = (series) =>
    page.$eval(`path[data-series="${series}"]`, (path) => {
      const points = path.getAttribute("d").slice(1, -1).split("L");
      return points.some((point, index) => point !== points.at(-1 - index));
    });
  return { page, advanceSeconds, readTexts, isDrawn };
}

test("under the defaults, calls wait through a 6 s outage, and none is rejected", async (t) => {
  const { page, advanceSeconds, readTexts, isDrawn } = await openPage(t);
  await page.click("text=Outage");
  await advanceSeconds(5);
  const [tokens, state] = await readTexts("tokens", "state");
  assert.deepEqual([tokens, state === "closed", await isDrawn("pending")], ["0", false, true]);

  await advanceSeconds(7);
  assert.deepEqual(
    [...(await readTexts("served", "state")), await isDrawn("rejected")],
    ["100%", "closed", false],
  );
});

test("service failures drain the budget and open the breaker, and recovery closes it", async (t) => {
  const { page, advanceSeconds, readTexts, isDrawn } = await openPage(t);
  await page.click("text=Fail fast");
  const getDrawnSeries = () => Promise.all(["first", "retries", "rejected", "open", "tokens"].map(isDrawn));
  await advanceSeconds(2);
  assert.deepEqual(await readTexts("served", "load", "tokens", "state"), ["100%", "1.0", "300", "closed"]);
  assert.deepEqual(await getDrawnSeries(), [true, false, false, false, true]);

  await page.fill("#failure", "100");
  await advanceSeconds(6);
  const [served, load, tokens, state] = await readTexts("served", "load", "tokens", "state");
  assert.deepEqual([served, load < 0.2, tokens < 300, state === "closed"], ["0%", true, true, false]);
  assert.deepEqual(await getDrawnSeries(), [true, true, true, true, true]);

  await page.fill("#failure", "0");
  await advanceSeconds(7);
  assert.deepEqual(await readTexts("served", "state"), ["100%", "closed"]);
});

test("an edited policy takes effect, and an invalid one shows its error and is not applied", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.fill(
    "#document",
    '{"retry": {"max_attempts": 3, "base": "10ms"}, "budget": false, "breaker": false}',
  );
  await advanceSeconds(0.5);
  await page.fill("#document", '{"retry": {"<b>tries</b>": 9}}');
  await advanceSeconds(0.5);
  assert.match(await page.textContent("#status"), /retry\.<b>tries<\/b>.*still running/);
  assert.equal(await page.getAttribute("#document", "aria-invalid"), "true");
  await page.click("text=Outage");
  await advanceSeconds(4);
  const [served, load, tokens] = await readTexts("served", "load", "tokens");
  assert.deepEqual([served, Math.round(load), tokens], ["0%", 3, "off"]);

  for (const sample of await page.$$("#samples button:not(:last-child)")) {
    await sample.click();
    assert.match(await page.textContent("#status"), /^Running/);
  }
});

test("the page fits a 360 px viewport", async (t) => {
  const { page, advanceSeconds } = await openPage(t, { viewport: { width: 360, height: 740 } });
  await advanceSeconds(1);
  assert.equal(await hasHorizontalOverflow(page), false);
});

test("after Back or a reload, the simulation runs with the controls that are shown", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  const documentText = '{"retry": false, "budget": {"burst": 77}}';
  await page.fill("#failure", "100");
  await page.fill("#document", documentText);
  for (const navigate of [
    () => page.goto(`${site.origin}/blank`).then(() => page.goBack()),
    () => page.reload(),
  ]) {
    await navigate();
    await advanceSeconds(1);
    assert.deepEqual(
      [
        await page.inputValue("#failure"),
        await page.textContent("output"),
        await page.inputValue("#document"),
      ],
      ["100", "100%", documentText],
    );
    assert.deepEqual(await readTexts("served", "tokens"), ["0%", "77"]);
  }
});

test("a page that resumes from the back/forward cache with reset controls restores them", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.fill("#failure", "100");
  await page.click("text=One attempt");
  // Playwright disables Chromium's back/forward cache, so its events are simulated.
  await Promise.all([
    page.waitForEvent("load"),
    page.$eval("#failure", (slider) => {
      dispatchEvent(new PageTransitionEvent("pagehide", { persisted: true }));
      slider.value = slider.defaultValue;
      dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true }));
    }),
  ]);
  await advanceSeconds(0.5);
  assert.deepEqual([await page.inputValue("#failure"), ...(await readTexts("served"))], ["100", "0%"]);
});

test("after a reload with an invalid document, the last valid policy still runs", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.click("text=One attempt");
  await page.fill("#document", "{");
  await page.reload();
  await advanceSeconds(0.5);
  assert.deepEqual([await page.inputValue("#document"), ...(await readTexts("tokens"))], ["{", "off"]);
  assert.match(await page.textContent("#status"), /still running/);
});

test("the page runs when access to session storage throws", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.addInitScript(() =>
    Object.defineProperty(globalThis, "sessionStorage", {
      get() {
        throw new DOMException("site data is blocked", "SecurityError");
      },
    }),
  );
  await page.reload();
  await page.reload();
  await advanceSeconds(0.5);
  assert.deepEqual(await readTexts("served"), ["100%"]);
});

test("retyping burst gives a full budget, at any typing speed", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  for (const keystrokeSeconds of [0.1, 0.6]) {
    await page.click("text=Fail fast");
    await page.$eval("#document", (editor) => {
      editor.focus();
      editor.setSelectionRange(editor.value.indexOf("300"), editor.value.indexOf("300") + 3);
    });
    for (const key of "500") {
      await page.keyboard.press(key);
      await advanceSeconds(keystrokeSeconds);
    }
    await advanceSeconds(1);
    assert.deepEqual(await readTexts("tokens"), ["500"]);
  }
});

test("a new policy cancels the old one's calls, and a whitespace edit keeps the running policy", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.fill("#failure", "100");
  await page.fill("#document", '{"budget": {"burst": 5}, "breaker": false}');
  await advanceSeconds(1.5);
  await page.fill("#failure", "0");
  await page.fill("#document", '{ "budget": { "burst": 5 }, "breaker": false }');
  await advanceSeconds(1);
  assert.ok(Number(await readTexts("tokens")) < 5);

  await page.evaluate(async () => {
    const [{ Client }, { Unavailable }] = [await import("./client.js"), await import("./service.js")];
    globalThis.attemptCount = 0;
    const client = new Client({
      handleRequest() {
        globalThis.attemptCount++;
        throw new Unavailable();
      },
    });
    client.loadPolicy('{"retry": {"max_attempts": "unlimited"}}');
    client.startCall();
    client.loadPolicy("{}");
  });
  await advanceSeconds(1);
  assert.equal(await page.evaluate("attemptCount"), 1);
});

test("a blip does not shorten an outage", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  await page.click("text=One attempt");
  await page.click("text=Outage");
  await page.click("text=Blip");
  await advanceSeconds(4);
  assert.deepEqual(await readTexts("served"), ["0%"]);
  assert.deepEqual(await readTexts("outage"), ["down for 2.0 s"]);
});

test("a disabled breaker is shown as off", async (t) => {
  const { page, advanceSeconds, readTexts, isDrawn } = await openPage(t);
  await page.click("text=Retries alone");
  await advanceSeconds(1);
  assert.deepEqual(await readTexts("state"), ["off"]);
  assert.deepEqual([await isDrawn("off"), await isDrawn("closed")], [true, false]);
});

test("an edit can be restored after choosing a sample", async (t) => {
  const { page, advanceSeconds, readTexts } = await openPage(t);
  const documentText = '{"budget": {"burst": 42}}';
  assert.equal(await page.isVisible("text=Your edit"), false);
  await page.fill("#document", documentText);
  await page.click("text=Fail fast");
  assert.equal(await page.isVisible("text=Your edit"), true);
  await page.click("text=Your edit");
  await advanceSeconds(1);
  assert.deepEqual(
    [await page.inputValue("#document"), ...(await readTexts("tokens"))],
    [documentText, "42"],
  );
});

test("the charts drop samples older than 30 s after timers were paused", async (t) => {
  const { page, advanceSeconds, isDrawn } = await openPage(t);
  await page.click("text=Retries alone");
  await advanceSeconds(1);
  await page.click("text=Defaults");
  await advanceSeconds(0.5);
  assert.equal(await isDrawn("off"), true);
  await page.clock.fastForward(60_000);
  await advanceSeconds(0.5);
  assert.equal(await isDrawn("off"), false);
});

test("an invalid policy's message is in view, on a small laptop and on a phone", async (t) => {
  const { page, advanceSeconds } = await openPage(t, { viewport: LAPTOP });
  await page.fill("#document", '{"retry": {"base": 200}}');
  await advanceSeconds(0.5);
  assert.match(await page.textContent("#status"), /^retry\.base/);
  await page.evaluate(() => scrollTo(0, 0));
  assert.equal(await isInViewport(page.locator("#status")), true);
  assert.equal(await isInViewport(page.locator("#breaker")), true);

  await page.setViewportSize(PHONE);
  await page.$eval("#document", (editor) => editor.scrollIntoView({ block: "end" }));
  assert.equal(await isInViewport(page.locator("#status")), true);
});
