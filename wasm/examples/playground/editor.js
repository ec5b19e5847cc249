import { ConfigError } from "yanagi";
import { samples } from "./samples.js";

/** The time without a keystroke after which an edit is applied. */
const DEBOUNCE_MS = 500;

const getElement = (id) => document.getElementById(id);

/** The policy text area, with one button for each sample and one that restores the last edit. */
export class Editor {
  #client;
  #textArea = getElement("document");
  #draftButton;
  #appliedText;
  #debounceTimer;

  /** `state` is an earlier result of `getState`, if there is one. */
  constructor(client, state) {
    this.#client = client;
    const sampleButtons = Object.entries(samples).map(([name, sample]) =>
      this.#addButton(name, JSON.stringify(sample, null, 2)),
    );
    this.#draftButton = this.#addButton("Your edit", state?.draftText ?? "");
    this.#textArea.addEventListener("input", () => this.#handleInput());
    // In this order, so that a valid policy runs even if the later texts are invalid.
    for (const text of [sampleButtons[0].value, state?.appliedText, state?.text]) {
      if (text !== undefined) this.#selectText(text);
    }
  }

  getState() {
    return { text: this.#textArea.value, draftText: this.#draftButton.value, appliedText: this.#appliedText };
  }

  #addButton(textContent, value) {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent, value });
    button.addEventListener("click", () => this.#selectText(button.value));
    return getElement("samples").appendChild(button);
  }

  #handleInput() {
    this.#draftButton.value = this.#textArea.value;
    this.#updateButtons();
    clearTimeout(this.#debounceTimer);
    this.#debounceTimer = setTimeout(() => this.#applyText(), DEBOUNCE_MS);
  }

  #selectText(text) {
    this.#textArea.value = text;
    this.#updateButtons();
    this.#applyText();
  }

  #updateButtons() {
    const buttons = [...getElement("samples").children];
    const selectedButton = buttons.find((button) => button.value === this.#textArea.value);
    for (const button of buttons) button.setAttribute("aria-pressed", button === selectedButton);
    this.#draftButton.hidden = this.#draftButton.value === "";
  }

  #applyText() {
    try {
      this.#client.loadPolicy(this.#textArea.value);
      this.#appliedText = this.#textArea.value;
      this.#showStatus(`Running, with fingerprint ${this.#client.policy.fingerprint}`, false);
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      this.#showStatus(`${error.message}. The last valid policy is still running.`, true);
    }
  }

  #showStatus(message, isInvalid) {
    this.#textArea.setAttribute("aria-invalid", isInvalid);
    getElement("status").textContent = message;
  }
}
