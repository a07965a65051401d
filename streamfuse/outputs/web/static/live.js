// The live view: rooms, the timeline and the latest events.

import { drawChart, escapeHtml } from "./charts.js";
import { createLabelNodes, formatLabel, getColour, hasScore, modelLabels } from "./labels.js";
import {
  byId,
  createElement,
  fetchApi,
  formatCount,
  formatPercent,
  parseRoute,
  persistSelection,
  reconcile,
  setText,
  showNote,
} from "./page.js";
import { createRoomCard } from "./room.js";
import { formatTime } from "./times.js";

const MAX_EVENT_COUNT = 5000;
const LIST_ROW_COUNT = 12;
const MIN_ROOM_COUNT_FOR_SEARCH = 5;
const REDRAW_MS = 1000;
const TICKS_S = { 120: 30, 600: 120, 3600: 900 };

const cards = new Map();
const listRows = new Map();
// By start time, newest first. `endedAt` is by this browser's clock, since a publisher's may be wrong.
let events = [];
let completeSince = 0; // older events may be missing
let rooms = [];
let cursor = "";
let upCount = 0;
let drawnAt = 0;
let selectedId = null;
let serverInstance;

const getSearchText = () => byId("find").value.trim();

export const getLiveQuery = () => ({ find: getSearchText(), cursor });

function addEvents(rows) {
  if (!rows.length) return;
  const knownIds = new Set(events.map((event) => event.id));
  const now = Date.now();
  const newEvents = rows
    .filter((row) => !knownIds.has(row.id))
    .map((row) => ({ ...row, endedAt: now - 1000 * row.ended_ago_s }));
  const getStartMs = (event) => event.endedAt - 1000 * event.duration_s;
  events = [...newEvents, ...events].sort((a, b) => getStartMs(b) - getStartMs(a));
  const [dropped] = events.splice(MAX_EVENT_COUNT);
  completeSince = Math.max(completeSince, dropped?.endedAt ?? 0);
}

async function addPastEvents() {
  const query = { find: getSearchText() };
  // A publisher may keep no history; the live view does without.
  const past = await fetchApi("recent", query).catch(() => null);
  if (!past || query.find !== getSearchText()) return;
  completeSince = Date.now() - 1000 * past.complete_s;
  addEvents(past.events);
}

function createListRow(event) {
  const label = createElement("span");
  const time = createElement("span", { class: "muted number" });
  const link = createElement(
    "a",
    { href: `#live?event=${event.id}` },
    label,
    createElement("span", { class: "number" }, hasScore(event) && formatPercent(event.score)),
    createElement("span", { class: "muted" }, event.room),
    time,
  );
  const node = createElement("li", {}, link);
  function update() {
    const parts = createLabelNodes(event);
    if (label.textContent !== parts.map((part) => part.textContent).join(""))
      label.replaceChildren(...parts);
    setText(time, formatTime(event.time)); // it gains its date at midnight
    node.classList.toggle("selected", event.id === selectedId);
  }
  return { node, update };
}

// The focused row stays listed, also while its dialog is open, so that it keeps the focus.
function showLatestEvents() {
  const focusedEntry = [...listRows].find(([, { node }]) => node.contains(document.activeElement));
  selectedId = focusedEntry?.[0] ?? (byId("event").open ? parseRoute().parameters.get("event") : null);
  const isRetained = ({ id }) => id === selectedId && listRows.has(id);
  const latest = events.filter((event, index) => index < LIST_ROW_COUNT || isRetained(event));
  reconcile(byId("recent"), listRows, latest, (event) => event.id, createListRow);
}

function clearEvents() {
  events = [];
  completeSince = 0;
}

// Omits the bars that a later one in their row would cover, since each costs drawing time.
function omitCoveredBars(shown, getAgeS, minWidthS) {
  const coveredUntilS = new Map();
  return shown.filter((event) => {
    if (getAgeS(event) < (coveredUntilS.get(event.label) ?? -1)) return false;
    coveredUntilS.set(event.label, getAgeS(event) + minWidthS / 2);
    return true;
  });
}

const buildMissingRange = (fromAgoS, toAgoS) => ({
  type: "rect",
  x0: -fromAgoS,
  x1: -toAgoS,
  yref: "paper",
  y0: 0,
  y1: 1,
  fillcolor: "rgba(128,128,128,0.2)",
  line: { width: 0 },
  label: { text: "Too many events: see History" },
});

function drawTimeline() {
  drawnAt = Date.now();
  const spanS = Number(byId("span").value);
  const getAgeS = (event) => (drawnAt - event.endedAt) / 1000 + event.duration_s;
  const minWidthS = (5 * spanS) / (byId("timeline").offsetWidth || 1);
  const inSpan = events.filter((event) => drawnAt - event.endedAt < 1000 * spanS);
  const shown = omitCoveredBars(inSpan, getAgeS, minWidthS);
  const completeS = (drawnAt - completeSince) / 1000;
  const rowLabels = [...new Set(shown.map((event) => event.label))].sort(
    (a, b) => (a === "unknown") - (b === "unknown") || a.localeCompare(b),
  );
  const ticks = Array.from(
    { length: spanS / TICKS_S[spanS] + 1 },
    (_, index) => index * TICKS_S[spanS],
  );
  const bars = {
    type: "bar",
    orientation: "h",
    width: 0.62,
    y: shown.map((event) => rowLabels.indexOf(event.label)),
    base: shown.map((event) => -getAgeS(event)),
    x: shown.map((event) => Math.max(event.duration_s, minWidthS)),
    marker: { color: shown.map((event) => getColour(event.label)), cornerradius: 3 },
    customdata: shown.map((event) => event.id),
    hovertext: shown.map((event) =>
      escapeHtml(
        `${formatLabel(event)} ${hasScore(event) ? formatPercent(event.score) : ""} · ${event.room} · ${formatTime(event.time)}`,
      ),
    ),
    hoverinfo: "text",
  };
  const layout = {
    height: 40 + Math.max(120, 22 * rowLabels.length),
    barmode: "overlay",
    xaxis: {
      range: [-spanS, 0],
      tickvals: ticks.map((tick) => -tick),
      ticktext: ticks.map((tick) =>
        !tick ? "now" : spanS > 120 ? `−${tick / 60} min` : `−${tick} s`,
      ),
      tickangle: 0,
      showgrid: true,
    },
    yaxis: {
      range: [Math.max(rowLabels.length, 1) - 0.5, -0.5],
      tickvals: rowLabels.map((_, index) => index),
      ticktext: rowLabels.map(escapeHtml),
      showgrid: true,
    },
    shapes: completeS < spanS - 1 ? [buildMissingRange(spanS, completeS)] : [],
    annotations: rowLabels.length
      ? []
      : [
          {
            text: upCount ? "No event in this time" : "No room is listening",
            showarrow: false,
            xref: "paper",
            yref: "paper",
          },
        ],
  };
  drawChart(
    byId("timeline"),
    [bars],
    layout,
    (point) => (location.hash = `#live?event=${point.customdata}`),
  );
}

export function redrawLive() {
  if (!byId("live-view").hidden) drawTimeline();
}

function explainEmptyList(view) {
  if (!view) return "The dashboard's server does not answer.";
  if (getSearchText() && !view.found_count) return `No room matches “${getSearchText()}”.`;
  if (!view.rooms_up) return "No monitor is sending, so what was heard is not known.";
  if (!view.rooms_with_input) return "No microphone delivers any sound.";
  return getSearchText() ? "Nothing has been heard in these rooms yet." : "Nothing has been heard yet.";
}

function showRoomCount(view) {
  byId("room-search").hidden = view.room_count < MIN_ROOM_COUNT_FOR_SEARCH && !getSearchText();
  const more = view.found_count > view.rooms.length ? ", those with alarms or problems first" : "";
  const stale = view.room_count - view.rooms_up;
  const count = `Showing ${view.rooms.length} of ${formatCount(view.room_count, "room")}${more}`;
  setText(byId("room-count"), stale ? `${count}; ${stale} without a heartbeat` : count);
}

// Takes the server's response to `query`, or undefined if there was none.
export function applyView(view, query) {
  if (query.find !== getSearchText()) return;
  if (view) {
    const [instance] = view.cursor.split("-");
    const hasRestarted = serverInstance && instance !== serverInstance;
    serverInstance = instance;
    if (hasRestarted) {
      clearEvents();
      dispatchEvent(new Event("restarted"));
    }
    for (const label of view.rooms.flatMap((room) => room.status?.labels ?? []))
      modelLabels.add(label);
    if (hasRestarted || !cursor || (view.rooms_up && !upCount)) addPastEvents();
    ({ cursor, rooms, rooms_up: upCount } = view);
    addEvents(view.events);
    showRoomCount(view);
  }
  const shown = rooms.map((room) => ({
    ...room,
    reachable: Boolean(view),
    last: events.find((event) => event.room === room.name),
  }));
  reconcile(byId("rooms"), cards, shown, (room) => room.name, createRoomCard);
  showLatestEvents();
  showNote(byId("no-recent"), events.length ? "" : explainEmptyList(view));
  if (view?.events.length || Date.now() - drawnAt >= REDRAW_MS) redrawLive();
}

persistSelection(byId("span"));
byId("span").addEventListener("change", redrawLive);
byId("find").addEventListener("input", () => {
  clearEvents();
  cursor = "";
});
