// The form that corrects an event's label, and teaches it to the monitor.

import { corrections, loadCorrections, modelLabels } from "./labels.js";
import { BUSY_POLL_MS, showLessons } from "./lessons.js";
import { createElement, createSignInNote, fetchApi, sendJson } from "./page.js";

const RETRY_MS = 1000;
const HEARTBEAT_TIMEOUT_MS = 1500; // a heartbeat with a new model's labels arrives within this

const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

// A request with no response may still have arrived. The monitor's state then shows whether it did.
function ignoreTimeout(error) {
  if (error.status && error.status !== 503) throw error;
}

// The severity and text for the monitor's state. Its `problem` is about the last change that it
// attempted, which is outdated if the last action did not request one.
function describeLessons(label, lessons, isProblemCurrent) {
  if (lessons.busy) return ["", "The monitor is learning…"];
  if (lessons.problem && isProblemCurrent)
    return ["bad", `The model was not changed: ${lessons.problem}.`];
  if (lessons.taught_as)
    return [
      "good",
      `The monitor has learnt it as ${lessons.taught_as}, and keeps that in ${lessons.model}.`,
    ];
  if (!label) return [];
  if (lessons.unteachable) return ["good", `It cannot be taught: ${lessons.unteachable}.`];
  return ["good", "The monitor has not been taught it."];
}

async function isExcludedInRoom(label, room) {
  const isExcluded = async () => {
    const labels = await fetchApi("labels", { room }).catch(() => null);
    return label !== "unknown" && labels !== null && !labels.includes(label);
  };
  if (!(await isExcluded())) return false;
  await sleep(HEARTBEAT_TIMEOUT_MS);
  return isExcluded();
}

export function createCorrectionForm(event) {
  const knownLabels = [...corrections.values(), ...modelLabels, ...Object.keys(event.scores), "unknown"];
  const labels = [...new Set(knownLabels)].sort();
  const input = createElement("input", {
    list: "labels",
    required: "",
    maxlength: 100,
    autocomplete: "off",
    autocapitalize: "none",
    placeholder: event.label,
  });
  const outcome = createElement("p", { role: "status" });
  // Shown once the publisher turns out to be a live monitor: a replay or the demo cannot learn.
  const teachButton = createElement("button", { class: "primary", hidden: "" }, "Teach");
  const undoButton = createElement("button", { type: "button", onclick: () => save(null) }, "Undo");
  let actionIndex = 0; // the response to an earlier action must not overwrite a later one's

  function showOutcome(severity, ...children) {
    if (outcome.contains(document.activeElement)) input.focus();
    outcome.className = children.length ? `note ${severity}` : "";
    if (children.length !== 1 || children[0] !== outcome.textContent)
      outcome.replaceChildren(...children);
  }

  function showLabel(label) {
    input.value = label ?? "";
    if (!label && document.activeElement === undoButton) input.focus();
    undoButton.hidden = !label;
  }

  function showStatus(label, [severity = "good", text] = []) {
    const sentences = [label && `Saved as ${label}.`, text].filter(Boolean);
    showOutcome(severity, ...(sentences.length ? [sentences.join(" ")] : []));
  }

  // Polls until the monitor has finished. `wasTeaching`: the last action was Teach.
  async function pollLessons(label, index, wasTeaching) {
    let wasBusy = false;
    do {
      const response = await fetchApi("lessons", { id: event.id }).catch((error) => error);
      if (index !== actionIndex) return;
      const isRefused = response.status === 400;
      if (response instanceof Error) {
        // Through a hub, a timeout is a refusal too. It does not mean that learning has stopped.
        if (isRefused && !wasBusy && !wasTeaching) return showStatus(label);
        if (!wasBusy) showStatus(label, wasTeaching ? ["", "The monitor is learning…"] : []);
        await sleep(RETRY_MS);
        continue;
      }
      const [lessons] = response;
      teachButton.hidden = false;
      wasBusy ||= lessons.busy;
      // A lesson that differs from the correction is one that the monitor failed to change.
      const isOutOfSync = lessons.taught_as && lessons.taught_as !== label;
      showStatus(label, describeLessons(label, lessons, wasTeaching || wasBusy || isOutOfSync));
      if (!lessons.busy)
        return lessons.taught_as && warnIfExcluded(label, lessons.taught_as, index);
      await sleep(BUSY_POLL_MS);
    } while (outcome.isConnected);
  }

  async function warnIfExcluded(label, taughtLabel, index) {
    if (!(await isExcludedInRoom(taughtLabel, event.room)) || index !== actionIndex) return;
    showStatus(label, [
      "warn",
      `The monitor has learnt it, but ${event.room} reports it as unknown, because its labels ` +
        `setting does not list ${taughtLabel}. Add it there.`,
    ]);
  }

  function promptForSpelling({ label, suggestion }, isTeaching) {
    const createChoice = (choice, text) =>
      createElement("button", { onclick: () => save(choice, { isTeaching }) }, text);
    const accept = createChoice(suggestion, `Use ${suggestion}`);
    const choices = createElement(
      "span",
      { class: "choices" },
      accept,
      createChoice(label, `Keep ${label}`),
    );
    showOutcome(
      "warn",
      `Not saved yet: ${label} is a new label. Did you mean ${suggestion}?`,
      choices,
    );
    accept.focus();
  }

  async function save(text, { isTeaching = false, checkSpelling = false } = {}) {
    const index = ++actionIndex;
    let failurePrefix = "Not saved: ";
    showOutcome("", "Saving…");
    try {
      const body = { label: text, check_spelling: checkSpelling };
      const response = await sendJson(`events/${event.id}/correction`, "PUT", body);
      if (response.suggestion) return promptForSpelling(response, isTeaching);
      showLabel(response.label);
      loadCorrections();
      dispatchEvent(new Event("correction-saved"));
      failurePrefix = `Saved as ${response.label}. It cannot be taught: `;
      if (isTeaching) await sendJson(`events/${event.id}/lesson`, "POST", {}).catch(ignoreTimeout);
      showLessons();
      await pollLessons(response.label, index, isTeaching);
    } catch (error) {
      if (index !== actionIndex) return;
      const cause = error.status === 401 ? createSignInNote("correct labels") : error.message;
      showOutcome("bad", failurePrefix, cause);
    }
    outcome.scrollIntoView({ block: "nearest" });
  }

  const onsubmit = (submit) => {
    submit.preventDefault();
    save(input.value, { isTeaching: submit.submitter === teachButton, checkSpelling: true });
  };
  const form = createElement(
    "form",
    { class: "correction", onsubmit },
    createElement("label", {}, "Right label", input),
    createElement("datalist", { id: "labels" }, ...labels.map((label) => new Option(label, label))),
    createElement("button", {}, "Save"),
    teachButton,
    undoButton,
  );
  showLabel(corrections.get(event.id));
  pollLessons(corrections.get(event.id), actionIndex, false);
  return createElement("section", {}, form, outcome);
}
