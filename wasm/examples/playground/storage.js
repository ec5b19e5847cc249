// Keeps the controls' state across a reload or Back navigation. The controls have `autocomplete="off"`,
// because the browser's own restoration changes them without an `input` event.
const KEY = "yanagi-playground";

/** Returns the state that this tab last saved, or `{}`. */
export function loadState() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  } catch {
    // Access throws if the user blocks site data.
    return {};
  }
}

export function saveState(state) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(state));
  } catch {
    // Without storage, the next load starts from the defaults.
  }
}
