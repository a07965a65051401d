// One room's card: its scene, its microphones, and why events are or are not coming.

import { describePause, getAlarmName } from "./banners.js";
import { formatLabel } from "./labels.js";
import {
  createElement,
  formatCount,
  formatDecibels,
  formatPercent,
  reconcile,
  setText,
  showNote,
} from "./page.js";
import { createRoomControls } from "./room_controls.js";
import { formatDuration, formatTime } from "./times.js";
import { createZoneControls } from "./zone_controls.js";

const MIN_LEVEL_DB = -90;
const MIN_SHOWN_LAG_S = 1;
const SAMPLES_PER_S = 16000;
const MIN_SHOWN_SKEW_S = 60;
const NO_INPUT_STATES = new Set(["absent", "frozen", "silent"]);

const levelToPosition = (levelDb) => `${100 * Math.min(1, Math.max(0, 1 - levelDb / MIN_LEVEL_DB))}%`;

function describeThresholdGap({ microphones }) {
  const gaps = microphones
    .filter(
      (microphone) => !NO_INPUT_STATES.has(microphone.state) && microphone.level_db != null && microphone.threshold_db != null,
    )
    .map((microphone) => microphone.threshold_db - microphone.level_db);
  const gap = Math.round(Math.min(...gaps));
  return gaps.length && gap > 0
    ? `Quiet: ${gap} dB below the threshold.`
    : "Nothing stays above the threshold.";
}

const describePauseScope = ({ alarms_while_paused }) =>
  alarms_while_paused
    ? "Nothing is recorded, and only smoke and CO alarms are detected. " +
      "To stop those too, set alarms_while_paused = false in the config."
    : "Nothing is detected or recorded, not even a smoke or CO alarm.";

function describeActivity({ reachable, up, age_s, status, sound, alarms }) {
  if (!reachable) return ["bad", "Not known: the dashboard's server does not answer."];
  if (!status) return ["", "Waiting for this room's first heartbeat."];
  if (!up)
    return [
      "bad",
      `No heartbeat for ${formatDuration(age_s)}: this room's monitor has stopped or is out of reach.`,
    ];
  if (alarms.length)
    return ["bad", `${alarms.map((alarm) => getAlarmName(alarm.kind)).join(" and ")} detected.`];
  switch (status.activity) {
    case "paused":
      return ["warn", `This room is ${describePause(status)}. ${describePauseScope(status)}`];
    case "no_input":
      return ["bad", "No input: no microphone delivers any sound."];
    case "sounding":
      return [
        "active",
        sound?.label && sound.label !== "unknown"
          ? `Sounds like ${formatLabel(sound)} (${formatPercent(sound.score)})…`
          : "Hearing a sound…",
      ];
    case "rejected":
      return ["warn", "Loud enough, but not recognised."];
    case "detected":
      return ["active", "A sound has just been recognised."];
    default:
      return ["", describeThresholdGap(status)];
  }
}

function describeProblems({ problems, lag_s, drops }) {
  const dropped = [
    drops.events && formatCount(drops.events, "event label"),
    drops.samples && `${formatDuration(drops.samples / SAMPLES_PER_S)} of audio`,
    drops.updates && formatCount(drops.updates, "provisional label"),
    drops.scenes && formatCount(drops.scenes, "scene"),
  ].filter(Boolean);
  return [
    ...problems.map((problem) => problem.replace(/\.?$/, ".")),
    lag_s > MIN_SHOWN_LAG_S && `Processing is ${formatDuration(lag_s)} behind the audio.`,
    dropped.length && `Dropped under overload: ${dropped.join(", ")}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function createMicrophoneRow(name) {
  const [level, floor, threshold] = ["level", "floor", "threshold"].map((kind) =>
    createElement("i", { class: kind }),
  );
  const range = {
    role: "meter",
    "aria-label": `Level of microphone ${name}`,
    "aria-valuemin": MIN_LEVEL_DB,
    "aria-valuemax": 0,
  };
  const meter = createElement("div", { class: "meter", ...range }, level, floor, threshold);
  const number = createElement("span", { class: "number muted" });
  const state = createElement("span");
  const detail = createElement("span", { class: "detail" });
  const shownName = /^\d+$/.test(name) ? `Mic ${name}` : name;
  const node = createElement(
    "div",
    {},
    createElement("span", { class: "name", title: name }, shownName),
    meter,
    number,
    state,
    detail,
  );

  function update(microphone) {
    const { level_db, noise_floor_db, threshold_db, lost_samples } = microphone;
    level.style.width = levelToPosition(level_db ?? MIN_LEVEL_DB);
    for (const [mark, value] of [
      [floor, noise_floor_db],
      [threshold, threshold_db],
    ]) {
      mark.hidden = value == null || NO_INPUT_STATES.has(microphone.state);
      mark.style.left = levelToPosition(value);
    }
    meter.classList.toggle(
      "over",
      threshold_db != null && level_db != null && level_db >= threshold_db,
    );
    meter.ariaValueNow = level_db ?? MIN_LEVEL_DB;
    meter.title =
      meter.ariaValueText = `level ${formatDecibels(level_db)}, noise floor ${formatDecibels(noise_floor_db)}, threshold ${formatDecibels(threshold_db)}`;
    setText(number, formatDecibels(level_db));
    setText(state, microphone.state);
    state.className = `pill ${microphone.state === "ok" ? "good" : NO_INPUT_STATES.has(microphone.state) ? "bad" : "warn"}`;
    const lost =
      lost_samples >= SAMPLES_PER_S &&
      `${formatDuration(lost_samples / SAMPLES_PER_S)} of audio lost`;
    setText(detail, [microphone.why, lost].filter(Boolean).join(" · "));
  }
  return { node, update };
}

function formatFootnote({ status, level, clock_ahead_s }, isCurrent) {
  const unit = level?.calibrated ? "(A)" : "(A) full scale";
  const skew = `${formatDuration(Math.abs(clock_ahead_s))} ${clock_ahead_s > 0 ? "ahead" : "behind"}`;
  return [
    isCurrent && level && !status.paused && `Leq ${formatDecibels(level.leq_db)}${unit}`,
    Math.abs(clock_ahead_s) > MIN_SHOWN_SKEW_S && `clock ${skew}`,
    `${formatCount(status.events, "sound")}, ${status.rejected.toLocaleString()} unknown`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function createRoomCard({ name }) {
  const scene = createElement("span", { class: "pill active" });
  const activityNote = createElement("p");
  const lastEventLink = createElement("a", { class: "last" });
  const actions = createRoomControls(name);
  const zones = createZoneControls(name);
  const problemNote = createElement("p", { class: "note warn" });
  const microphones = createElement("div", { class: "microphones" });
  const footnoteNode = createElement("span");
  const keys = [
    ["level", "level"],
    ["floor", "noise floor"],
    ["threshold", "threshold"],
  ].map(([kind, text]) => createElement("span", {}, createElement("i", { class: kind }), text));
  const node = createElement(
    "section",
    { class: "card room", "aria-label": name },
    createElement("div", { class: "bar" }, createElement("h2", {}, name), scene, ...actions.buttons),
    actions.choices,
    activityNote,
    lastEventLink,
    problemNote,
    microphones,
    createElement("p", { class: "key" }, ...keys, footnoteNode),
    zones.node,
  );
  const rows = new Map();

  function update(room) {
    const [severity, text] = describeActivity(room);
    activityNote.className = `note ${severity}`;
    setText(activityNote, text);
    const isCurrent = room.reachable && room.up;
    node.classList.toggle("stale", !isCurrent);
    showNote(scene, isCurrent && room.scene ? `Scene: ${room.scene.label}` : "");
    showNote(problemNote, isCurrent ? describeProblems(room.status) : "");
    showNote(
      lastEventLink,
      room.last ? `Last heard: ${formatLabel(room.last)}, ${formatTime(room.last.time)}` : "",
    );
    lastEventLink.href = `#live?event=${room.last?.id}`;
    actions.update(room);
    zones.update(room);
    if (!room.status) return;
    reconcile(
      microphones,
      rows,
      room.status.microphones,
      (microphone) => microphone.name,
      (microphone) => createMicrophoneRow(microphone.name),
    );
    setText(footnoteNode, formatFootnote(room, isCurrent));
  }
  return { node, update };
}
