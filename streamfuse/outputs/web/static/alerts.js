// Alerts: the card in the live view, and the view that lists them all.

import { setDeliveryProblems } from "./banners.js";
import {
  buildAddress,
  byId,
  createElement,
  fetchApi,
  focusWithin,
  parseRoute,
  reconcile,
  setText,
  showNote,
} from "./page.js";
import { formatTime } from "./times.js";

const POLL_MS = 3000;
const PAGE_ROW_COUNT = 50;
const MAX_PAGE_ROW_COUNT = 1000;
const RECENT_MS = 10 * 60e3;
const DELIVERY_NAMES = { retrying: "not delivered yet, retrying", failed: "not delivered" };

const cardRows = new Map();
const listRows = new Map();
let listRowCount = PAGE_ROW_COUNT;
let listRequestIndex = 0;

// The other fields change while an alert is being delivered.
const getAlertKey = ({ time, rule, room }) => JSON.stringify([time, rule, room]);

function describeFailures({ actions }) {
  const failures = actions.filter((action) => action.delivery in DELIVERY_NAMES);
  return failures
    .map(({ name, delivery, reason }) => `${name}: ${DELIVERY_NAMES[delivery]} (${reason})`)
    .join("\n");
}

function describeAlert({ rule, time, past, delivery }) {
  const outcome =
    delivery === "delivered" ? (past ? "sent late" : "sent") : past && "detected late";
  return [rule, formatTime(time), outcome].filter(Boolean).join(" · ");
}

function createAlertRow({ id }) {
  const title = createElement("span");
  const detail = createElement("span", { class: "mark" });
  const failures = createElement("strong", { class: "mark failures" });
  const body = createElement(id ? "a" : "div", {}, title, detail, failures);
  function update(alert) {
    if (id) body.href = buildAddress(id);
    setText(title, alert.text);
    setText(detail, describeAlert(alert));
    showNote(failures, describeFailures(alert));
    const isRecent = !alert.past && Date.now() - Date.parse(alert.time) < RECENT_MS;
    const isCritical = alert.priority === "critical";
    body.className = `note ${isCritical ? "bad" : isRecent || !failures.hidden ? "warn" : ""}`;
  }
  return { node: createElement("li", {}, body), update };
}

async function loadSummary() {
  // The banner reports a monitor that does not respond, and the last list stays true.
  const summary = await fetchApi("alerts/summary").catch(() => null);
  if (!summary) return;
  const alerts = [...summary.pinned, ...summary.latest];
  reconcile(byId("alert-list"), cardRows, alerts, getAlertKey, createAlertRow);
  byId("alerts").hidden = !alerts.length;
  setDeliveryProblems(summary.problems);
}

// Reloads every listed row, since the delivery of any of them can change.
export async function loadAlertList() {
  const requestIndex = ++listRequestIndex;
  const alerts = [];
  let cursor;
  try {
    do {
      const limit = Math.min(listRowCount - alerts.length, MAX_PAGE_ROW_COUNT);
      const page = await fetchApi("alerts", { limit, ...(cursor && { cursor }) });
      alerts.push(...page.alerts);
      cursor = page.cursor;
    } while (cursor && alerts.length < listRowCount);
  } catch (error) {
    return showNote(byId("alerts-error"), `Cannot read the alerts: ${error.message}`);
  }
  if (requestIndex !== listRequestIndex) return;
  const moreButton = byId("more-alerts");
  const firstNewIndex = listRows.size;
  showNote(byId("alerts-error"), "");
  reconcile(byId("all-alerts"), listRows, alerts, getAlertKey, createAlertRow);
  if (document.activeElement === moreButton && alerts.length > firstNewIndex)
    focusWithin(byId("all-alerts").children[firstNewIndex]);
  moreButton.hidden = !cursor;
  byId("no-alerts").hidden = alerts.length > 0;
}

export async function pollAlerts() {
  try {
    if (!document.hidden) await loadSummary();
    if (!document.hidden && parseRoute().view === "alerts") await loadAlertList();
  } finally {
    setTimeout(pollAlerts, POLL_MS);
  }
}

byId("more-alerts").addEventListener("click", () => {
  listRowCount = listRows.size + PAGE_ROW_COUNT;
  loadAlertList();
});
