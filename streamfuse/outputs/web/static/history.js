// The history view. The monitor counts and pages; the browser holds only what it shows.

import { fetchDirections, redrawDirections, showDirections } from "./directions.js";
import { fillForm, form, readFilter, readForm, setNameOptions } from "./filters.js";
import { createGauge, createLabelNodes, hasScore, loadCorrections } from "./labels.js";
import {
  buildAddress,
  byId,
  createElement,
  fetchApi,
  formatDecibels,
  parseRoute,
  reconcile,
  saveHistoryState,
  setText,
  showError,
  showNote,
} from "./page.js";
import { formatTime } from "./times.js";
import { fetchTrends, hasCountChanged, redrawTrends, showTrends } from "./trends.js";

const PAGE_ROWS = 50;
const MAX_PAGE_ROWS = 1000;
const MAX_RESTORED_ROWS = 5000;

const rows = new Map();
let events = [];
let requested = null; // the filter in the address, with its period resolved
let pinned = null; // the filter of what is shown, which later events do not pass
let cursor = null;
let loading = new AbortController();
let shownAddress = null;
let editedField = null;

function createRow(event) {
  const link = createElement("a");
  const label = createElement("td");
  const node = createElement(
    "tr",
    {
      onclick: (click) => {
        if (click.target !== link) location.hash = link.hash;
      },
    },
    createElement("td", {}, link),
    label,
    createElement("td", {}, event.room),
    createElement("td", { class: "number" }, ...(hasScore(event) ? createGauge(event.score, event.label) : [])),
    createElement(
      "td",
      { class: "number wide" },
      event.interrupted ? "–" : `${event.duration_s.toFixed(1)} s`,
    ),
    createElement("td", { class: "number wide" }, formatDecibels(event.interrupted ? null : event.level_db)),
  );
  function update() {
    link.href = `${shownAddress}${shownAddress.includes("?") ? "&" : "?"}event=${event.id}`;
    setText(link, formatTime(event.time));
    label.replaceChildren(...createLabelNodes(event));
    if (event.clip) label.append(createElement("span", { class: "mark" }, "clip"));
  }
  return { node, update };
}

function showEvents() {
  if (!shownAddress) return;
  reconcile(byId("events").tBodies[0], rows, events, (event) => event.id, createRow);
  byId("more").hidden = !cursor;
  byId("no-events").hidden = events.length > 0 || !requested; // null until the first load
}

// So that Live and back again keeps the filters.
function recordAddress() {
  shownAddress = buildAddress(null);
  byId("history-link").href = shownAddress;
}

async function loadEvents(filter, count, signal) {
  const loadedEvents = [];
  let page = {};
  do {
    const limit = Math.min(count - loadedEvents.length, MAX_PAGE_ROWS);
    const after = page.cursor && { cursor: page.cursor };
    page = await fetchApi("events", { ...filter, limit, ...after }, { signal });
    loadedEvents.push(...page.events);
  } while (page.cursor && loadedEvents.length < count);
  return { ...page, events: loadedEvents };
}

// With `retained`, which is an earlier `{ requested, pinned }`, the period stays the same.
async function loadHistory(parameters, signal, retained) {
  const rethrowWithContext = (error) => {
    throw new Error(`Cannot read the history: ${error.message}`);
  };
  readFilter(parameters); // throws at once for an invalid address
  const [names] = await Promise.all([fetchApi("names", {}, { signal }), loadCorrections()]).catch(
    rethrowWithContext,
  );
  signal.throwIfAborted();
  setNameOptions(names);
  fillForm(parameters);
  const filter = retained?.requested ?? readFilter(parameters);
  const requestedRowCount = Math.min(parseInt(parameters.get("shown"), 10) || 0, MAX_RESTORED_ROWS);
  const rowCount = Math.max(requestedRowCount, PAGE_ROWS);
  const page = await loadEvents(retained?.pinned ?? filter, rowCount, signal).catch(rethrowWithContext);
  const untilMs = page.events.length
    ? Date.parse(page.events[0].time) + 1
    : Math.min(Date.parse(filter.until) || Infinity, Date.now());
  const until = retained?.pinned.until ?? new Date(untilMs).toISOString();
  const [trends, directions] = await Promise.all([
    fetchTrends(filter, { ...filter, until }, names.rooms.length, signal).catch(rethrowWithContext),
    fetchDirections({ ...filter, until }, signal),
  ]);
  signal.throwIfAborted();
  // After the last response, so that the totals, the charts and the list never have different filters.
  showTrends(trends, narrowFilter);
  showDirections(directions, narrowFilter);
  ({ events, cursor } = page);
  requested = filter;
  pinned = { ...filter, until };
  showEvents();
}

async function reloadHistory(parameters, retained) {
  // Pending requests would use up the browser's few connections to the server.
  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  const scroll = history.state?.scroll;
  recordAddress();
  fillForm(parameters);
  pinned = null;
  byId("history-view").ariaBusy = true;
  byId("exports").disabled = !retained; // disabling a button would drop its focus
  const failure = await loadHistory(parameters, signal, retained).catch((error) => error);
  if (signal.aborted) return;
  byId("history-view").ariaBusy = false;
  showNote(byId("history-error"), failure?.message ?? "");
  // Results for other filters must not be mistaken for these.
  byId("results").hidden = byId("exports").disabled = Boolean(failure);
  if (failure) return;
  redrawTrends();
  redrawDirections();
  if (scroll && !byId("history-view").hidden) scrollTo(0, scroll);
}

function reloadCurrentAddress(retained) {
  const { view, parameters } = parseRoute();
  parameters.delete("event");
  if (view === "history") return reloadHistory(parameters, retained);
}

const reloadPinnedPeriod = () => reloadCurrentAddress(pinned && { requested, pinned });

// Opening and closing an event leaves the list as it is.
export function showHistory(parameters, isEntering) {
  if (isEntering || buildAddress(null) !== shownAddress) reloadHistory(parameters);
}

function navigateTo(parameters, replace = false) {
  const address = `#history?${parameters}`;
  if (address === location.hash) reloadHistory(parameters);
  else if (replace) location.replace(address);
  else location.hash = address;
}

function narrowFilter(changes) {
  const parameters = readForm();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  navigateTo(parameters);
}

// A date changes at each keystroke, but all of them together are one step for Back.
form.addEventListener("change", ({ target }) => {
  navigateTo(readForm(), target === editedField);
  editedField = target.closest(".custom") ? target : null;
});
// A partial date fires no change event, but must not be treated as no limit.
form.addEventListener("focusout", ({ target }) => {
  if (target.validity?.badInput) navigateTo(readForm(), target === editedField);
  editedField = null;
});
form.addEventListener("submit", (submit) => {
  submit.preventDefault();
  const parameters = readForm();
  if (events.length > PAGE_ROWS) parameters.set("shown", events.length);
  navigateTo(parameters, true);
});

async function showMore() {
  const { signal } = loading;
  const page = await fetchApi("events", { ...pinned, cursor, limit: PAGE_ROWS }, { signal });
  if (signal.aborted || parseRoute().view !== "history") return;
  events = [...events, ...page.events];
  cursor = page.cursor;
  const { parameters } = parseRoute();
  parameters.set("shown", events.length);
  history.replaceState(history.state, "", `#history?${parameters}`);
  recordAddress();
  showEvents();
  rows.get(page.events[0]?.id)?.node.querySelector("a").focus();
}

// An event is stored when it ends, so one can still enter the pinned period: the list is then
// reloaded to match the file. That request also finds a failure that a download would not explain.
async function downloadExport(format) {
  const filter = pinned;
  if (await hasCountChanged(filter)) await reloadPinnedPeriod();
  const query = new URLSearchParams({ ...filter, format, join: byId("join").checked });
  const href = `api/export?${query}`;
  createElement("a", { href, download: "" }).click();
}

function addClickHandler(button, failure, action) {
  button.addEventListener("click", async () => {
    if (!pinned || button.ariaBusy === "true") return;
    const { signal } = loading;
    button.ariaBusy = true;
    await action().catch((error) => signal.aborted || showError(`${failure}: ${error.message}`));
    button.ariaBusy = false;
  });
}

addClickHandler(byId("more"), "Cannot read older events", showMore);
for (const button of byId("exports").querySelectorAll("button"))
  addClickHandler(button, "Cannot export", () => downloadExport(button.value));

byId("join").addEventListener("change", (change) => change.stopPropagation()); // it is no filter
addEventListener("corrected", showEvents);
addEventListener("correction-saved", reloadPinnedPeriod);
addEventListener("restarted", () => reloadCurrentAddress());
addEventListener("midnight", showEvents);
addEventListener("scrollend", () => parseRoute().view === "history" && saveHistoryState({ scroll: scrollY }));
