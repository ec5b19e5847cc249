import { Client } from "./client.js";
import { startDashboard } from "./dashboard.js";
import { Editor } from "./editor.js";
import { Service } from "./service.js";
import { loadState, saveState } from "./storage.js";

const TICK_MS = 50;

const getElement = (id) => document.getElementById(id);
const sliders = [...document.querySelectorAll("input")];
const savedState = loadState();
const service = new Service();
const client = new Client(service);
const editor = new Editor(client, savedState.editor);

function readSliders() {
  service.failureRatio = getElement("failure").valueAsNumber / 100;
  service.latencyMs = getElement("latency").valueAsNumber;
  for (const output of document.querySelectorAll("output")) {
    output.value = getElement(output.htmlFor).value + output.dataset.unit;
  }
}

function saveControls() {
  const sliderValues = Object.fromEntries(sliders.map(({ id, value }) => [id, value]));
  saveState({ editor: editor.getState(), sliders: sliderValues });
}

function showOutage() {
  const remainingMs = service.getRemainingOutageMs();
  getElement("outage").textContent = remainingMs ? `down for ${(remainingMs / 1000).toFixed(1)} s` : "";
}

for (const button of document.querySelectorAll("[data-down-ms]")) {
  button.addEventListener("click", () => service.startOutage(Number(button.dataset.downMs)));
}
for (const slider of sliders) {
  slider.value = savedState.sliders?.[slider.id] ?? slider.defaultValue;
  slider.addEventListener("input", readSliders);
}
addEventListener("pagehide", saveControls);
addEventListener("pageshow", ({ persisted }) => {
  // A browser may reset `autocomplete="off"` controls when it resumes a page from its back/forward cache.
  if (!persisted) return;
  removeEventListener("pagehide", saveControls);
  location.reload();
});

readSliders();
startDashboard(() => client.policy);
setInterval(() => {
  const callCount = (getElement("traffic").valueAsNumber * TICK_MS) / 1000;
  for (let index = 0; index < callCount; index++) client.startCall();
  showOutage();
}, TICK_MS);
