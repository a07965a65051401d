// The review view of `dashboard --history`: steps through a recording's events by keyboard.

import { createTag, formatLabel } from "./labels.js";
import {
  byId,
  createElement,
  fetchApi,
  formatPercent,
  parseRoute,
  sendJson,
  setText,
  showNote,
} from "./page.js";
import { loadPlayer, playerNode, restartPlayback, stopPlayer } from "./review_player.js";
import { formatDateTime } from "./times.js";

const LISTED_ROW_COUNT = 13;
const KEY_BINDINGS = {
  y: "confirm",
  enter: "confirm",
  n: "reject",
  l: "edit",
  j: "next",
  arrowdown: "next",
  k: "previous",
  arrowup: "previous",
  p: "play",
  " ": "play",
  u: "undo",
};

const filters = byId("review-filters").elements;
const labelInput = byId("review-correction").elements.label;
const knownLabels = new Set(["unknown"]);
const undoStack = [];
let catalogue = { recordings: [] };
let recording;
let allEvents = [];
let events = []; // those that pass the label filter
let currentIndex = 0;
let pendingSaves = Promise.resolve();
let pendingSaveCount = 0;
let loadCount = 0;

const isUnreviewed = (event) => !event.corrected_label;

function showError(text) {
  showNote(byId("review-error"), text);
  if (text) byId("review-error").scrollIntoView({ block: "nearest" });
}

function formatPosition(positionS) {
  const minutes = Math.floor(positionS / 60);
  const pad = (value) => String(Math.floor(value % 60)).padStart(2, "0");
  return `${Math.floor(minutes / 60)}:${pad(minutes)}:${pad(positionS)}`;
}

function renderLabel(event) {
  const { label, corrected_label: correction } = event;
  const isRelabelled = correction && correction !== label;
  const remark = isRelabelled ? `was ${label}` : correction ? "confirmed" : formatPercent(event.score);
  return [
    isRelabelled ? createTag(correction) : createTag(label, formatLabel(event)),
    createElement("span", { class: correction ? "mark corrected" : "mark" }, remark),
  ];
}

function renderRow(event, index) {
  const row = createElement(
    "li",
    { onclick: () => selectEvent(index) },
    createElement("span", { class: "muted" }, formatPosition(event.onset)),
    createElement("span", {}, ...renderLabel(event)),
  );
  row.ariaCurrent = index === currentIndex ? "true" : null;
  return row;
}

function render() {
  const event = events[currentIndex];
  const centredIndex = currentIndex - Math.floor(LISTED_ROW_COUNT / 2);
  const firstIndex = Math.max(0, Math.min(centredIndex, events.length - LISTED_ROW_COUNT));
  const listed = events.slice(firstIndex, firstIndex + LISTED_ROW_COUNT);
  byId("review-events").replaceChildren(...listed.map((row, n) => renderRow(row, firstIndex + n)));
  const reviewedCount = events.length - events.filter(isUnreviewed).length;
  setText(byId("review-progress"), `${reviewedCount} of ${events.length} reviewed`);
  byId("review-event").hidden = !event;
  if (!event) return;
  byId("review-title").replaceChildren(...renderLabel(event));
  const time = `${formatDateTime(event.time)}, ${(event.offset - event.onset).toFixed(1)} s`;
  setText(byId("review-position"), `${currentIndex + 1} of ${events.length}: ${time}`);
}

function addKnownLabels(labels) {
  for (const label of labels) knownLabels.add(label);
  const options = [...knownLabels].sort().map((label) => new Option(label));
  byId("review-labels").replaceChildren(...options);
}

function selectEvent(index, shouldPlay = filters.autoplay.checked) {
  currentIndex = index;
  labelInput.value = "";
  render();
  if (events[index]) loadPlayer(events[index], catalogue.context_s, shouldPlay);
  else stopPlayer();
}

function moveSelection(step) {
  for (let index = currentIndex + step; events[index]; index += step)
    if (!filters.unreviewed.checked || isUnreviewed(events[index])) return selectEvent(index);
}

// Saves in order, without blocking the next key. A failure restores the stored label.
function saveCorrection(event, label) {
  event.storedLabel ??= event.corrected_label ?? "";
  event.corrected_label = label;
  pendingSaveCount += 1;
  pendingSaves = pendingSaves.then(async () => {
    try {
      const saved = await sendJson(`events/${event.id}/correction`, "PUT", { label });
      event.storedLabel = saved.label ?? "";
      if (saved.label) addKnownLabels([saved.label]);
    } catch (error) {
      showError(`The event at ${formatPosition(event.onset)} was not saved: ${error.message}.`);
    }
    if (event.corrected_label === label) event.corrected_label = event.storedLabel || null;
    pendingSaveCount -= 1;
    render();
  });
  render();
}

function correctCurrentEvent(label) {
  const event = events[currentIndex];
  undoStack.push({ event, previousLabel: event.corrected_label });
  saveCorrection(event, label);
  moveSelection(1);
}

// With no change to undo, it removes the current event's correction.
function undoCorrection() {
  const { event, previousLabel = null } = undoStack.pop() ?? { event: events[currentIndex] };
  saveCorrection(event, previousLabel);
  selectEvent(events.indexOf(event));
}

const ACTIONS = {
  confirm: () => {
    const { corrected_label: correction, label } = events[currentIndex];
    correctCurrentEvent(correction ?? label);
  },
  reject: () => correctCurrentEvent("unknown"),
  edit: () => labelInput.focus(),
  next: () => moveSelection(1),
  previous: () => moveSelection(-1),
  play: restartPlayback,
  undo: undoCorrection,
};

function applyLabelFilter() {
  events = allEvents.filter(({ label }) => [label, ""].includes(filters.label.value));
  undoStack.length = 0;
  selectEvent(Math.max(0, events.findIndex(isUnreviewed)), false);
}

async function loadRecording() {
  const loadIndex = ++loadCount;
  recording = catalogue.recordings[filters.recording.selectedIndex];
  const { room, key } = recording;
  history.replaceState(history.state, "", `#review?${new URLSearchParams({ room, key })}`);
  byId("review-link").href = location.hash;
  allEvents = [];
  applyLabelFilter();
  await pendingSaves;
  const rows = await fetchApi("review/events", { room, key });
  if (loadIndex !== loadCount || parseRoute().view !== "review") return;
  allEvents = rows;
  const selectedLabel = filters.label.value;
  const labels = [...new Set(rows.map(({ label }) => label))].sort();
  const options = labels.map((label) => new Option(label, label, false, label === selectedLabel));
  filters.label.replaceChildren(new Option("Any label", ""), ...options);
  applyLabelFilter();
  const scores = rows.length ? (await fetchApi(`events/${rows[0].id}`)).scores : {};
  addKnownLabels([...labels, ...Object.keys(scores)]);
}

const showLoadError = (error) => showError(`Cannot read the history: ${error.message}.`);

export const leaveReview = stopPlayer;

export async function showReview(parameters) {
  showError("");
  try {
    catalogue = await fetchApi("review/recordings");
    if (parseRoute().view !== "review") return;
    const { recordings } = catalogue;
    byId("no-recordings").hidden = recordings.length > 0;
    for (const id of ["review-filters", "review-list", "review-export"])
      byId(id).hidden = !recordings.length;
    if (!recordings.length) return;
    const options = recordings.map(({ name, start, room, key }) => {
      const isSelected = room === parameters.get("room") && key === parameters.get("key");
      return new Option(`${name} (${room}, ${formatDateTime(start)})`, key, false, isSelected);
    });
    filters.recording.replaceChildren(...options);
    await loadRecording();
  } catch (error) {
    showLoadError(error);
  }
}

async function downloadLabels(form, format) {
  await pendingSaves;
  const { scope, corrected, join } = form.elements;
  const query = { format, corrected: corrected.checked, join: join.checked };
  if (scope.value === "one") Object.assign(query, { room: recording.room, key: recording.key });
  const response = await fetch(`api/review/export?${new URLSearchParams(query)}`);
  if (!response.ok) throw new Error((await response.json()).error);
  const name = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  createElement("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// A control keeps the keys that operate it.
function isKeyOfControl({ target, key }) {
  if (target.matches("select, input:not([type=checkbox])")) return true;
  return target.matches("a, button, input, audio") && ["Enter", " "].includes(key);
}

addEventListener("keydown", (press) => {
  const action = KEY_BINDINGS[press.key?.toLowerCase()];
  if (parseRoute().view !== "review" || !events[currentIndex] || byId("event").open) return;
  if (press.key === "Escape") byId("review-event").focus();
  if (!action || press.ctrlKey || press.metaKey || press.altKey || isKeyOfControl(press)) return;
  press.preventDefault();
  if (!press.repeat || action === "next" || action === "previous") ACTIONS[action]();
});
addEventListener("beforeunload", (unload) => pendingSaveCount && unload.preventDefault());
byId("history-link").href = "#history?period=all"; // recordings are seldom from the last day
byId("review-player").replaceWith(playerNode);
for (const button of byId("review-actions").children)
  button.addEventListener("click", () => ACTIONS[button.value]());
for (const [select, apply] of [
  [filters.recording, () => loadRecording().catch(showLoadError)],
  [filters.label, applyLabelFilter],
]) {
  // A focused list takes the review's keys. Only a keyboard user still needs it after a change.
  let isPointerInput = false;
  select.addEventListener("pointerdown", () => {
    isPointerInput = true;
  });
  select.addEventListener("blur", () => {
    isPointerInput = false;
  });
  select.addEventListener("change", () => {
    if (isPointerInput) select.blur();
    apply();
  });
}
byId("review-correction").addEventListener("submit", (submit) => {
  submit.preventDefault();
  showError("");
  correctCurrentEvent(labelInput.value.trim());
  labelInput.value = "";
  byId("review-event").focus();
});
byId("review-export").addEventListener("submit", (submit) => {
  submit.preventDefault();
  downloadLabels(submit.target, submit.submitter.value).catch((error) =>
    showError(`Cannot export: ${error.message}.`),
  );
});
