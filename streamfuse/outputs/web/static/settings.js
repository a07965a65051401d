// The Settings view: loads it, and shows the selected room's live scores.

import { createGauge, createTag } from "./labels.js";
import {
  byId,
  createElement,
  createSignInNote,
  fetchApi,
  IS_REVIEW,
  parseRoute,
  showNote,
} from "./page.js";
import { showRules } from "./settings_alerts.js";
import { loadLabels } from "./settings_labels.js";

const POLL_INTERVAL_MS = 500;
const RETRY_INTERVAL_MS = 2000;
const APPLY_TIMEOUT_MS = 5000;
const NO_SCORE_REASONS = {
  paused: "This room is paused.",
  no_input: "No microphone delivers any sound.",
};

const roomSelect = byId("settings-room");
let timer;
let loadCount = 0; // identifies the newest load, so that older ones stop polling
let appliedAtMs = 0;

function showScores(scores, reason) {
  const cells = scores.flatMap(([label, score]) => [createTag(label), ...createGauge(score, label)]);
  byId("top-scores").replaceChildren(...cells);
  showNote(byId("no-scores"), scores.length ? "" : reason);
}

async function pollRoomStatus() {
  try {
    const status = await fetchApi("settings/status", { room: roomSelect.value });
    const reason = status ? NO_SCORE_REASONS[status.activity] : "This room has no heartbeat.";
    showScores(status?.top_scores ?? [], reason ?? "No sound has been scored yet.");
    if (!status || status.is_applied) appliedAtMs = Date.now();
    byId("not-applied").hidden = Date.now() - appliedAtMs < APPLY_TIMEOUT_MS;
  } catch (error) {
    showScores([], `No scores: ${error.message}.`);
  }
}

async function keepPolling(loadNumber) {
  if (document.hidden) appliedAtMs = Date.now();
  else await pollRoomStatus();
  schedule(loadNumber, keepPolling, POLL_INTERVAL_MS);
}

function schedule(loadNumber, callback, delayMs) {
  if (loadNumber !== loadCount) return;
  timer = setTimeout(() => parseRoute().view === "settings" && callback(loadNumber), delayMs);
}

function showRoomOptions(rooms) {
  const requestedRoom = parseRoute().parameters.get("room") ?? roomSelect.value;
  if (rooms.join("\n") !== [...roomSelect.options].map(({ value }) => value).join("\n"))
    roomSelect.replaceChildren(...rooms.map((name) => createElement("option", { value: name }, name)));
  roomSelect.value = rooms.includes(requestedRoom) ? requestedRoom : rooms[0];
}

export async function loadSettings() {
  clearTimeout(timer);
  const loadNumber = ++loadCount;
  const errorNode = byId("settings-error");
  try {
    const { rooms, alerts } = await fetchApi("settings");
    if (!rooms.length) throw new Error("no room has sent a heartbeat yet");
    if (loadNumber !== loadCount) return;
    showRoomOptions(rooms);
    const labels = await loadLabels(roomSelect.value);
    if (loadNumber !== loadCount) return;
    showRules({ alerts, rooms, labels });
    errorNode.hidden = true;
    byId("settings-content").hidden = false;
    appliedAtMs = Date.now();
    keepPolling(loadNumber);
  } catch (error) {
    if (loadNumber !== loadCount) return;
    if (error.status === 401) errorNode.replaceChildren(createSignInNote("see and change the settings"));
    else showNote(errorNode, `Settings are unavailable: ${error.message}.`);
    errorNode.hidden = false;
    byId("settings-content").hidden = true;
    if (error.status !== 401) schedule(loadNumber, loadSettings, RETRY_INTERVAL_MS);
  }
}

roomSelect.addEventListener("change", () => {
  showScores([], "");
  location.replace(`#settings?${new URLSearchParams({ room: roomSelect.value })}`);
});
byId("settings-link").hidden = IS_REVIEW;
