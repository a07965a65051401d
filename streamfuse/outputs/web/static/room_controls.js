// Pause and Resume for a room that is running, and Dismiss for one that has ended.

import { createElement, fetchApi, sendJson, setText, showError } from "./page.js";

const PAUSE_DURATIONS = [
  ["1 hour", 3600],
  ["8 hours", 8 * 3600],
  ["Until resumed", null],
];

export function createRoomControls(name) {
  let isPaused = false;

  const createButton = (text, onclick) => createElement("button", { class: "quiet", onclick }, text);
  const reportFailure = (verb) => (error) => showError(`Cannot ${verb} ${name}: ${error.message}`);

  function setChoicesOpen(isOpen) {
    if (!isOpen && choices.contains(document.activeElement)) toggle.focus();
    choices.hidden = !isOpen;
    toggle.ariaExpanded = isPaused ? null : isOpen;
  }

  function requestPause(paused, for_s) {
    setChoicesOpen(false);
    sendJson("pause", "POST", { room: name, paused, for_s }).catch(
      reportFailure(paused ? "pause" : "resume"),
    );
  }

  // One button is both Pause and Resume, so that it keeps the keyboard focus.
  const toggle = createButton("Pause", () =>
    isPaused ? requestPause(false, null) : setChoicesOpen(choices.hidden),
  );
  const dismiss = createButton("Dismiss", () =>
    fetchApi("dismiss", { room: name }, { method: "POST" }).catch(reportFailure("dismiss")),
  );
  const choices = createElement(
    "div",
    { class: "bar", hidden: "" },
    createElement("span", { class: "muted" }, "Pause for"),
    ...PAUSE_DURATIONS.map(([text, durationS]) =>
      createButton(text, () => requestPause(true, durationS)),
    ),
  );
  // On the document, since Safari does not focus a button that is clicked.
  document.addEventListener("keydown", ({ key }) => key === "Escape" && setChoicesOpen(false));

  function update({ reachable, up, status }) {
    isPaused = Boolean(status?.paused);
    setText(toggle, isPaused ? "Resume" : "Pause");
    toggle.hidden = !reachable || !up || !status.pausable;
    dismiss.hidden = !reachable || up;
    setChoicesOpen(!choices.hidden && !toggle.hidden && !isPaused);
  }
  return { buttons: [toggle, dismiss], choices, update };
}
