import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import express from "express";

const { chromium, firefox } = await import(process.env.PLAYWRIGHT_MODULE ?? "playwright-core");

export const LAPTOP = { width: 1366, height: 657 };
export const PHONE = { width: 390, height: 740 };

const findProgram = (name) => execSync(`command -v ${name}`, { encoding: "utf8" }).trim();

/** Launches the browser that `WEB_BROWSER` names. It resolves no host name, so its background services stay offline. */
export function launchBrowser(name = process.env.WEB_BROWSER ?? "chromium") {
  if (name === "firefox") {
    // This channel drives an unpatched Firefox through WebDriver BiDi.
    return firefox.launch({
      channel: "moz-firefox",
      executablePath: findProgram(name),
      firefoxUserPrefs: { "network.dns.disabled": true, "network.trr.mode": 5, "network.proxy.type": 0 },
    });
  }
  return chromium.launch({
    executablePath: findProgram(name),
    args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
  });
}

/** Serves `directory` on loopback, and an empty page at `/blank`. */
export async function serveDirectory(directory) {
  const server = express()
    .get("/blank", (_, response) => response.send('<!doctype html><link rel="icon" href="data:,">'))
    .use(express.static(directory))
    .listen(0, "127.0.0.1");
  await once(server, "listening");
  return {
    origin: `http://127.0.0.1:${server.address().port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** Returns a page that is closed after test `t`, which fails if the page logged or threw an error. */
export async function createPage(t, browser, options) {
  const page = await browser.newPage(options);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.setDefaultTimeout(120_000);
  t.after(() => page.close().then(() => assert.deepEqual(errors, [])));
  return page;
}

/** Whether all of the element is inside the viewport. */
export function isInViewport(locator) {
  return locator.evaluate((element) => {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    return left >= 0 && top >= -1 && right <= innerWidth && bottom <= innerHeight + 1;
  });
}

export function hasHorizontalOverflow(page) {
  return page.evaluate(() => document.documentElement.scrollWidth > document.documentElement.clientWidth);
}
