// A room's labels: on or off, the threshold, and its effect on the last week's events.

import { createTag } from "./labels.js";
import {
  byId,
  createElement,
  fetchApi,
  formatCount,
  reconcile,
  sendJson,
  setText,
  showError,
  showNote,
} from "./page.js";

const rows = new Map();
let selectedRoom;
let requestCount = 0;
let lastSave = Promise.resolve();

function describeEffect({ histogram }, percent, isEnabled) {
  const countEvents = (isMatch) =>
    histogram.filter(isMatch).reduce((sum, { count }) => sum + count, 0);
  const isAccepted = (bin) => isEnabled && bin.percent >= percent;
  const isDropped = (bin) => bin.reported && !isAccepted(bin);
  const isAdded = (bin) => !bin.reported && isAccepted(bin);
  function describeChange(isChanged, format) {
    const count = countEvents(isChanged);
    if (!count) return "";
    const falseCount = countEvents((bin) => isChanged(bin) && bin.correct === false);
    const confirmedCount = countEvents((bin) => isChanged(bin) && bin.correct);
    const details = [
      falseCount && formatCount(falseCount, "false alarm"),
      confirmedCount && `${confirmedCount} confirmed`,
    ].filter(Boolean);
    return format(count.toLocaleString()) + (details.length ? ` (${details.join(", ")})` : "");
  }
  const changes = [
    describeChange(isDropped, (count) => `${count} fewer`),
    describeChange(isAdded, (count) => `up to ${count} more`),
  ].filter(Boolean);
  const reportedCount = countEvents((bin) => bin.reported);
  const total = `${formatCount(reportedCount, "event")} in the last 7 days.`;
  if (!changes.length) return total;
  return `${total} ${isEnabled ? `At ${percent}%` : "Switched off"}: ${changes.join(" and ")}.`;
}

function describeSuggestion({ suggestion, percent }) {
  const { false_alarm_count: falseCount, confirmed_count: confirmedCount } = suggestion;
  const effects = [
    falseCount && `drops ${suggestion.suppressed_count} of ${formatCount(falseCount, "false alarm")}`,
    confirmedCount &&
      `keeps ${suggestion.retained_count} of ${formatCount(confirmedCount, "confirmed event")}`,
  ].filter(Boolean);
  const verb = suggestion.percent === percent ? "agree with" : "suggest";
  return `Your corrections ${verb} ${suggestion.percent}%: it ${effects.join(" and ")}.`;
}

function createRow({ label }) {
  const room = selectedRoom;
  let setting;
  let pendingCount = 0;
  const createButton = (text, name, onclick) =>
    createElement("button", { type: "button", "aria-label": name, onclick }, text);
  const checkbox = createElement("input", { type: "checkbox", "aria-label": `Report ${label}` });
  const slider = createElement("input", {
    type: "range",
    max: 100,
    "aria-label": `Threshold of ${label}`,
  });
  const valueText = createElement("span", { class: "number" });
  const effectText = createElement("p", { class: "muted" });
  const suggestionText = createElement("p", { class: "suggestion" });
  const statusText = createElement("span", { class: "mark corrected", role: "status" });
  const saveButton = createElement("button", { class: "primary", "aria-label": `Save ${label}` }, "Save");
  const resetButton = createButton("Reset", `Reset ${label}`, () => save({ min_score: null }));
  const suggestionButton = createButton("Use suggestion", `Use suggestion for ${label}`, () =>
    save({ min_score: setting.suggestion.percent / 100 }),
  );
  const buttons = [saveButton, suggestionButton, resetButton];

  function render() {
    const percent = slider.valueAsNumber;
    const { suggestion } = setting;
    const focusedButton = buttons.find((button) => button === document.activeElement);
    setText(valueText, `${percent}%`);
    showNote(effectText, setting.hasHistory ? describeEffect(setting, percent, checkbox.checked) : "");
    showNote(suggestionText, suggestion ? describeSuggestion(setting) : "");
    slider.ariaValueText = `${percent}%. ${effectText.textContent}`;
    saveButton.hidden = percent === setting.percent;
    suggestionButton.hidden = !suggestion || suggestion.percent === setting.percent;
    resetButton.hidden = !setting.has_own_threshold;
    form.classList.toggle("off", !checkbox.checked);
    if (focusedButton?.hidden) slider.focus();
  }

  // Saves run in order, so that the last click decides.
  function save(change) {
    pendingCount += 1;
    setText(statusText, "Saving…");
    lastSave = lastSave.then(async () => {
      let result = "Saved";
      try {
        await sendJson("settings/labels", "PATCH", { room, label, ...change });
        if ("min_score" in change) setting.percent = slider.valueAsNumber; // no longer a draft
      } catch (error) {
        result = "Not saved";
        showError(`Cannot change ${label}: ${error.message}`);
      }
      pendingCount -= 1;
      if (room === selectedRoom) await loadLabels(room).catch(() => update(setting));
      setText(statusText, result);
    });
  }

  function update(newSetting) {
    const isDraft = setting && slider.valueAsNumber !== setting.percent;
    setting = newSetting;
    slider.min = setting.min_percent;
    if (!isDraft) slider.value = setting.percent;
    if (!pendingCount) checkbox.checked = setting.enabled;
    render();
  }

  const form = createElement(
    "form",
    { class: "label-setting", "aria-label": label },
    createElement("label", { class: "check" }, checkbox, createTag(label), statusText),
    createElement("div", { class: "slider" }, slider, valueText),
    label === "alarm" &&
      createElement("p", {}, "Other alarms only: smoke and CO alarms cannot be switched off."),
    effectText,
    suggestionText,
    createElement("div", { class: "actions" }, ...buttons),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!saveButton.hidden) save({ min_score: slider.valueAsNumber / 100 });
  });
  slider.addEventListener("input", () => {
    setText(statusText, "");
    render();
  });
  checkbox.addEventListener("change", () => {
    render();
    save({ enabled: checkbox.checked });
  });
  return { node: createElement("li", {}, form), update };
}

// Returns the labels' names.
export async function loadLabels(room) {
  const requestNumber = ++requestCount;
  const { labels, warnings, history_error: historyError } = await fetchApi("settings/labels", { room });
  if (requestNumber === requestCount) {
    selectedRoom = room;
    const settings = labels.map((setting) => ({ ...setting, hasHistory: !historyError }));
    reconcile(byId("label-settings"), rows, settings, ({ label }) => `${room}/${label}`, createRow);
    showNote(byId("no-preview"), historyError ? `There is no preview: ${historyError}.` : "");
    showNote(byId("label-warnings"), warnings.map((warning) => `Warning: ${warning}`).join("\n"));
  }
  return labels.map(({ label }) => label);
}

export const reloadLabels = () => loadLabels(selectedRoom);
