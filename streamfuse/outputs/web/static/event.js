// One event, and why it got its label.

import { createClipSection, releaseClip } from "./clip.js";
import { createCorrectionForm } from "./correction.js";
import { createExplanation } from "./explanation.js";
import { createTag, formatLabel, loadCorrections } from "./labels.js";
import {
  buildAddress,
  byId,
  createElement,
  createMutedText,
  fetchApi,
  focusWithin,
  formatDecibels,
  formatPercent,
  getViewNode,
  parseRoute,
  setText,
} from "./page.js";
import { formatDateTime } from "./times.js";

const IN_PROGRESS_POLL_MS = 1000;
const MAX_RETRY_COUNT = 10;
const dialog = byId("event");
const body = byId("event-body");

let openId = null;
let reloadTimer;

function createDetails(event) {
  // It replaces this event in the browser's history, so that Close is still one step back.
  const onclick = (click) => {
    click.preventDefault();
    history.replaceState(history.state, "", buildAddress(event.continues));
    openEvent(event.continues);
  };
  const previousLink =
    event.continues &&
    createElement("a", { href: buildAddress(event.continues), onclick }, "an earlier event");
  const rows = [
    ["Room", event.room],
    ["Began", formatDateTime(event.time)],
    ["Length", !event.interrupted && `${(event.offset - event.onset).toFixed(2)} s`],
    ["Level", !event.interrupted && formatDecibels(event.level_db)],
    ["Score", Object.keys(event.scores).length && formatPercent(event.score)],
    ["Count", event.count],
    ["Direction", event.azimuth_deg != null && `${Math.round(event.azimuth_deg)}°`],
    ["Zone", event.zone],
    ["Continues", previousLink],
  ].filter(([, value]) => value);
  const createDetailRow = ([name, value]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value));
  return createElement("dl", { class: "facts" }, ...rows.map(createDetailRow));
}

function clearDialog() {
  clearTimeout(reloadTimer);
  releaseClip(body);
  body.replaceChildren();
}

// Takes a `start` or an `update`. An alert can link to a sound that has not ended yet.
function showEventInProgress(sound) {
  if (sound.label) byId("event-title").replaceChildren(createTag(sound.label, formatLabel(sound)));
  const text = `This sound began in ${sound.room} at ${formatDateTime(sound.time)} and has not ended yet.`;
  if (body.textContent !== text) body.replaceChildren(createElement("p", { class: "note active" }, text));
  reloadTimer = setTimeout(loadEvent, IN_PROGRESS_POLL_MS, sound.id, MAX_RETRY_COUNT);
}

export async function openEvent(id) {
  openId = id;
  clearDialog();
  setText(byId("event-title"), "Event");
  body.append(createMutedText("Loading…"));
  if (!dialog.open) dialog.showModal();
  await loadCorrections();
  loadEvent(id);
}

// A sound that has just ended, or a dropped request, must not replace the dialog with an error.
async function loadEvent(id, retryCount = 0) {
  try {
    const event = await fetchApi(`events/${encodeURIComponent(id)}`);
    if (openId !== id) return;
    if (event.type !== "event") return showEventInProgress(event);
    byId("event-title").replaceChildren(createTag(event.label, formatLabel(event)));
    const sections = event.interrupted
      ? [createMutedText("The monitor stopped during this sound, before it was classified.")]
      : [createClipSection(event), createCorrectionForm(event), ...createExplanation(event)];
    body.replaceChildren(createDetails(event), ...sections);
  } catch (error) {
    if (openId !== id) return;
    if (retryCount) reloadTimer = setTimeout(loadEvent, IN_PROGRESS_POLL_MS, id, retryCount - 1);
    else
      body.replaceChildren(
        createElement("p", { class: "note bad" }, `Cannot load this event: ${error.message}`),
      );
  }
}

export const closeEvent = () => dialog.close();

dialog.addEventListener("close", () => {
  if (dialog.open) return; // opened again before this arrived
  openId = null;
  clearDialog();
  const wasOpenedFromPage = history.state?.opened;
  // The row that opened the dialog may have left its list.
  if (!document.activeElement.offsetParent && wasOpenedFromPage)
    focusWithin(getViewNode().querySelector("#events, #recent, #all-alerts") ?? getViewNode());
  if (!parseRoute().parameters.has("event")) return;
  if (wasOpenedFromPage) history.back();
  else history.replaceState(null, "", buildAddress(null));
});
dialog.addEventListener("pointerdown", ({ target, clientX, clientY }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom))
    dialog.close();
});
