// The header's badge and banners: active alarms, problems and paused rooms. Also the tab's title.

import {
  buildAddress,
  byId,
  createElement,
  formatCount,
  IS_REVIEW,
  reconcile,
  setText,
  showNote,
} from "./page.js";
import { formatTime } from "./times.js";

const TITLE = document.title;
const MAX_ALARM_ROWS = 3;
// A European CO alarm may sound the smoke pattern.
const ALARM_NAMES = { smoke: "Smoke or CO alarm", co: "Carbon monoxide alarm" };
const PAUSE_CAUSES = { schedule: " by schedule", request: " on request" };

// A modal dialog covers the header, so it has its own copy of the alarm banner.
const alarmBanners = [...document.querySelectorAll(".alarm-banner")].map((node) => ({
  node,
  rows: new Map(),
}));
let lastAlarms = [];
let deliveryProblems = [];

export const getAlarmName = (kind) => ALARM_NAMES[kind];

function createAlarmRow() {
  const [title, detail] = [createElement("strong"), createElement("span")];
  const node = createElement("a", {}, title, " ", detail);
  function update(row) {
    setText(title, row.title);
    setText(detail, row.detail);
    if (row.id) node.href = buildAddress(row.id);
  }
  return { node, update };
}

// With `alarms` undefined, the server did not respond: the last known alarms stay.
export function showAlarms(alarms) {
  lastAlarms = alarms ?? lastAlarms;
  const rows = lastAlarms.slice(0, MAX_ALARM_ROWS).map(({ room, kind, id, time }) => ({
    id,
    title: `${getAlarmName(kind)} in ${room}`,
    detail: `since ${formatTime(time)}${alarms ? "" : " (last known state)"}`,
  }));
  const otherRooms = lastAlarms.slice(MAX_ALARM_ROWS).map((alarm) => alarm.room);
  if (otherRooms.length) rows.push({ title: "Also in", detail: otherRooms.join(", ") });
  for (const banner of alarmBanners) {
    banner.node.hidden = !rows.length;
    reconcile(banner.node, banner.rows, rows, (row) => row.title, createAlarmRow);
  }
  const title = rows.length ? `⚠ ${rows[0].title} · ${TITLE}` : TITLE;
  if (document.title !== title) document.title = title;
}

export function setDeliveryProblems(problems) {
  deliveryProblems = problems;
}

function formatRooms({ rooms, room_count }) {
  const otherCount = room_count - rooms.length;
  return rooms.join(", ") + (otherCount ? ` and ${formatCount(otherCount, "more room")}` : "");
}

const formatOtherRooms = ({ other_room_count }) =>
  other_room_count ? [formatCount(other_room_count, "more room")] : [];

// Takes a status, or any object with its pause fields.
export function describePause({ paused_by, paused_until }) {
  const end = paused_until ? formatTime(paused_until) : "resumed";
  // A monitor of an earlier release sends neither field.
  return paused_by ? `paused${PAUSE_CAUSES[paused_by]} until ${end}` : "paused";
}

function showPauses(pauses) {
  const lines = pauses.groups.map((group) => {
    const alarms = group.alarms_while_paused ? "still" : "not";
    return `${formatRooms(group)}: ${describePause(group)}. Smoke and CO alarms are ${alarms} reported.`;
  });
  showNote(byId("pause-banner"), [...lines, ...formatOtherRooms(pauses)].join("\n"));
}

function showConnection(severity, label, message = "") {
  byId("connection").className = `pill ${severity}`;
  setText(byId("connection"), label);
  byId("banner").className = `banner ${severity}`;
  showNote(byId("banner"), message);
}

function formatProblems(problems) {
  const roomLines = problems.groups
    .filter((group) => !deliveryProblems.includes(group.problem))
    .map((group) => `${formatRooms(group)}: ${group.problem}`);
  const deliveryLines = deliveryProblems.map((line) => line[0].toUpperCase() + line.slice(1));
  return [...roomLines, ...formatOtherRooms(problems), ...deliveryLines].join("\n");
}

export function showBanners(view) {
  const { room_count, rooms_up, rooms_with_input, rooms_paused, endpoint } = view;
  const problems = formatProblems(view.problems);
  showAlarms(view.alarms);
  showPauses(view.pauses);
  if (IS_REVIEW) showConnection("good", "No monitor");
  else if (!room_count)
    showConnection(
      "warn",
      "Waiting",
      `Nothing has come from ${endpoint} yet. Is a monitor or hub running there, and do the keys match?`,
    );
  else if (!rooms_up)
    showConnection("bad", "Stale", `${endpoint} has stopped sending. ${problems}`);
  else if (view.alarms.length) showConnection("bad", "Alarm", problems);
  else if (!rooms_with_input) showConnection("bad", "No input", problems);
  else if (problems) showConnection("warn", "Unhealthy", problems);
  else if (rooms_paused === room_count) showConnection("warn", "Paused");
  else showConnection("good", "Live");
}

export function showDisconnected(message) {
  showAlarms();
  showNote(byId("pause-banner"), "");
  showConnection("bad", "Reconnecting", message);
}

// So that the sticky header never covers a control that gets the keyboard focus.
new ResizeObserver(([{ contentRect }]) =>
  document.documentElement.style.setProperty("--header-height", `${contentRect.height}px`),
).observe(document.querySelector("header"));
