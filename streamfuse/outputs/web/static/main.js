// Shows the view that the address names, and polls the server for the current state.

import { loadAlertList, pollAlerts } from "./alerts.js";
import { showAlarms, showBanners, showDisconnected } from "./banners.js";
import { redrawClip } from "./clip.js";
import { redrawDirections } from "./directions.js";
import { closeEvent, openEvent } from "./event.js";
import { showHistory } from "./history.js";
import { loadCorrections } from "./labels.js";
import { showLessons } from "./lessons.js";
import { removeLinkedToken } from "./linked_token.js";
import { applyView, getLiveQuery, redrawLive } from "./live.js";
import {
  buildAddress,
  byId,
  fetchApi,
  getLoginAddress,
  IS_REVIEW,
  parseRoute,
  saveHistoryState,
  showError,
  showNote,
  VIEWS,
} from "./page.js";
import { loadSettings } from "./settings.js";
import { formatTime } from "./times.js";
import { redrawTrends } from "./trends.js";

const POLL_MS = 250;
const IDLE_POLL_MS = 1000;
const TIMEOUT_MS = 4000;

const review = IS_REVIEW ? await import("./review.js") : null;

let lastResponseMs;
let signedIn = false;
let today = new Date().toDateString();

async function pollLiveView() {
  const query = getLiveQuery();
  let view;
  try {
    view = await fetchApi("live", query, { timeoutMs: TIMEOUT_MS });
    lastResponseMs = Date.now();
  } catch (error) {
    if (error.status === 401) location.replace(getLoginAddress());
    const since = lastResponseMs ? ` since ${formatTime(lastResponseMs)}` : "";
    showDisconnected(`Nothing new${since}: ${error.message}.`);
  }
  if (view) {
    showBanners(view);
    signedIn = view.signed_in;
    showNote(byId("account"), view.signed_in ? "Sign out" : "Sign in");
  }
  if (today !== new Date().toDateString()) {
    today = new Date().toDateString();
    dispatchEvent(new Event("midnight"));
  }
  applyView(view, query);
  return view;
}

// A background tab still shows an alarm in its title.
async function pollAlarms() {
  const view = await fetchApi("alarms", {}, { timeoutMs: TIMEOUT_MS }).catch(() => null);
  showAlarms(view?.alarms);
}

async function keepPolling() {
  let isLive = false;
  try {
    if (document.hidden) await pollAlarms();
    else isLive = (await pollLiveView()) && parseRoute().view === "live";
  } finally {
    setTimeout(keepPolling, isLive ? POLL_MS : IDLE_POLL_MS);
  }
}

// `from` is the address before, if that was on this page.
function navigate(from) {
  const { view, parameters } = parseRoute();
  const event = parameters.get("event");
  parameters.delete("event");
  const isEntering = byId(`${view}-view`).hidden;
  if (from && isEntering) scrollTo(0, 0);
  for (const name of VIEWS) {
    byId(`${name}-link`).ariaCurrent = name === view ? "page" : null;
    byId(`${name}-view`).hidden = name !== view;
  }
  if (view !== "review") review?.leaveReview();
  if (view === "review") review.showReview(parameters);
  else if (view === "history") showHistory(parameters, isEntering);
  else if (view === "alerts") loadAlertList();
  else if (view === "settings") loadSettings();
  else if (isEntering) redrawLive();
  // Closing an event that was opened from the page is then a step back.
  if (event && from === buildAddress(null)) saveHistoryState({ opened: true });
  if (event) openEvent(event);
  else closeEvent();
}

async function useLinkedToken() {
  const token = removeLinkedToken();
  if (!token) return;
  const body = new URLSearchParams({ token });
  const response = await fetch("login", { method: "POST", body }).catch(() => null);
  if (!response?.ok) showError("The token in the link was not accepted.");
}

async function signInOrOut() {
  if (!signedIn) return location.assign(getLoginAddress());
  const response = await fetch("logout", { method: "POST" }).catch(() => null);
  if (response?.ok) location.reload();
  else {
    const body = await response?.json().catch(() => null);
    showError(`Cannot sign out: ${body?.error ?? "the dashboard's server does not answer"}`);
  }
}

function redraw() {
  if (parseRoute().view === "history") redrawTrends();
  else redrawLive();
  redrawDirections();
  redrawClip();
}

addEventListener("hashchange", async ({ oldURL }) => {
  await useLinkedToken();
  navigate(new URL(oldURL).hash || "#live");
});
byId("account").addEventListener("click", signInOrOut);
// Another monitor may now have this port, so nothing that the page has loaded can be retained.
addEventListener("restarted", () => {
  loadCorrections();
  showLessons();
  if (parseRoute().parameters.has("event")) openEvent(parseRoute().parameters.get("event"));
});
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
await useLinkedToken();
navigate();
keepPolling();
pollAlerts();
loadCorrections();
showLessons();
