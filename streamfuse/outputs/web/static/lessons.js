// Lists the monitors' lessons, and removes them.

import { createTag } from "./labels.js";
import {
  byId,
  createElement,
  fetchApi,
  formatCount,
  formatPercent,
  reconcile,
  sendJson,
  showError,
} from "./page.js";

const POLL_MS = 15000;
export const BUSY_POLL_MS = 500;
const MAX_NAMED_ROOMS = 3;

const items = new Map();
let timer;
let isForgetting = false;

function describeLesson({ examples, takes, rooms }, hasSeveralMonitors) {
  const effects = Object.entries(takes ?? {}).map(([name, fraction]) => `${formatPercent(fraction)} of ${name}`);
  const roomNames =
    rooms.slice(0, MAX_NAMED_ROOMS).join(", ") + (rooms.length > MAX_NAMED_ROOMS ? "…" : "");
  return [
    formatCount(examples, "example"),
    effects.length && `takes ${effects.join(", ")}`,
    hasSeveralMonitors && roomNames,
  ]
    .filter(Boolean)
    .join(" · ");
}

function createLessonRow({ label, rooms }) {
  async function forgetLesson() {
    if (!confirm(`Forget what was taught as ${label}?`)) return;
    try {
      await sendJson("lessons/forget", "POST", { label, room: rooms[0] });
      isForgetting = true;
      showLessons();
    } catch (error) {
      showError(`Cannot forget ${label}: ${error.message}`);
    }
  }
  const text = createElement("span", { class: "mark" });
  const button = createElement("button", { onclick: forgetLesson, "aria-label": `Forget ${label}` }, "Forget");
  function update(lesson) {
    text.textContent = describeLesson(lesson, lesson.hasSeveralMonitors);
    button.disabled = lesson.busy;
  }
  return { node: createElement("li", {}, createElement("span", {}, createTag(label), text), button), update };
}

export async function showLessons() {
  clearTimeout(timer);
  // A replay or the demo refuses this request, and has no lessons.
  const onError = (error) => (error.status === 400 ? [] : null);
  const monitors = document.hidden ? null : await fetchApi("lessons").catch(onError);
  const busy = monitors?.some((monitor) => monitor.busy);
  if (monitors) {
    const hasSeveralMonitors = monitors.length > 1;
    const lessons = monitors.flatMap(({ labels, rooms, busy }) =>
      labels.map((lesson) => ({ ...lesson, rooms, busy, hasSeveralMonitors })),
    );
    const key = ({ label, rooms }) => JSON.stringify([label, rooms[0]]);
    reconcile(byId("lesson-list"), items, lessons, key, createLessonRow);
    byId("lessons").hidden = !lessons.length && !busy;
    byId("lessons-busy").hidden = !busy;
    const problem = monitors.find((monitor) => monitor.problem)?.problem;
    if (isForgetting && problem) showError(`Not forgotten: ${problem}`);
    isForgetting &&= busy;
  }
  clearTimeout(timer);
  timer = setTimeout(showLessons, busy ? BUSY_POLL_MS : POLL_MS);
}
