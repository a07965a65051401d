// The list of alert rules, with Add, Edit, Test and Remove.

import {
  byId,
  createElement,
  fetchApi,
  reconcile,
  sendJson,
  setText,
  showError,
  showNote,
} from "./page.js";
import { createRuleForm } from "./settings_alert_form.js";
import { reloadLabels } from "./settings_labels.js";

const APPRISE_TIMEOUT_MS = 120000; // its first use loads every plugin

const items = new Map();
let choices; // the rooms and labels that the form offers

function describeRule({ values, services, has_command: hasCommand }) {
  const sounds = [...values.kinds, ...values.labels].join(", ");
  const actions = [...services, hasCommand && "a command"].filter(Boolean);
  return [
    values.summary && `summary at ${values.summary}`,
    values.deaf ? "lost input" : sounds,
    values.rooms.length ? `in ${values.rooms.join(", ")}` : "in every room",
    values.for && `for ${values.for}`,
    values.times > 1 && `${values.times} times in ${values.within}`,
    values.hours.join(", "),
    actions.length ? `to ${actions.join(", ")}` : "on the dashboard only",
  ]
    .filter(Boolean)
    .join(" · ");
}

const describeDelivery = ({ name, delivery, reason }) =>
  delivery === "delivered" ? `${name}: sent` : `${name}: not delivered: ${reason}`;

async function reloadRules() {
  try {
    showRules({ ...choices, ...(await fetchApi("settings")) });
    await reloadLabels(); // for the warnings about rules whose labels are off
  } catch (error) {
    showError(`Cannot load the alerts: ${error.message}`);
  }
}

// Without a `rule`, it adds one. `button` is hidden while the form is open.
function openForm(button, rule) {
  const list = byId("rule-list");
  const index = rule ? [...list.children].indexOf(button.closest("li")) : -1;
  function close() {
    form.remove();
    button.hidden = false;
    button.focus();
  }
  async function save(change) {
    const options = { body: JSON.stringify(change), timeoutMs: APPRISE_TIMEOUT_MS };
    if (rule) await fetchApi(`settings/alerts/${rule.id}`, {}, { method: "PATCH", ...options });
    else await fetchApi("settings/alerts", {}, { method: "POST", ...options });
    close();
    await reloadRules();
    setText(byId("rule-status"), "Saved");
    // A changed rule has a new id, so its row was replaced.
    if (rule) list.children[index]?.querySelector("button").focus();
  }
  const form = createRuleForm(rule, choices, save, close);
  setText(byId("rule-status"), "");
  button.hidden = true;
  (button.closest("li") ?? byId("rules")).append(form);
  form.elements.name.focus();
}

function createItem(rule) {
  const resultText = createElement("p", { class: "note", role: "status", hidden: "" });
  async function test() {
    if (testButton.ariaBusy) return;
    testButton.ariaBusy = "true";
    resultText.className = "note";
    showNote(resultText, "Sending…");
    try {
      const options = { method: "POST", timeoutMs: APPRISE_TIMEOUT_MS };
      const deliveries = await fetchApi(`settings/alerts/${rule.id}/test`, {}, options);
      const isDelivered = deliveries.every(({ delivery }) => delivery === "delivered");
      resultText.classList.add(isDelivered ? "good" : "bad");
      showNote(resultText, deliveries.map(describeDelivery).join("\n"));
    } catch (error) {
      resultText.classList.add("bad");
      showNote(resultText, `Not sent: ${error.message}`);
    }
    testButton.ariaBusy = null;
  }
  async function remove() {
    const warning = rule.covers_life_safety ? " It reports smoke or CO alarms." : "";
    if (!confirm(`Remove the alert “${rule.title}”?${warning}`)) return;
    try {
      await sendJson(`settings/alerts/${rule.id}`, "DELETE");
      setText(byId("rule-status"), "Removed");
    } catch (error) {
      showError(`Cannot remove the alert: ${error.message}`);
    }
    await reloadRules();
  }
  const createButton = (text, onclick) =>
    createElement("button", { "aria-label": `${text} ${rule.title}`, onclick }, text);
  const testButton = createButton("Test", test);
  testButton.hidden = !rule.services.length && !rule.has_command;
  const editButton = createButton("Edit", () => openForm(editButton, rule));
  const node = createElement(
    "li",
    {},
    createElement("h3", {}, rule.title),
    createElement("p", { class: "muted" }, describeRule(rule)),
    createElement("div", { class: "actions" }, editButton, testButton, createButton("Remove", remove)),
    resultText,
  );
  return { node };
}

export function showRules({ alerts, rooms, labels }) {
  choices = { rooms, labels };
  reconcile(byId("rule-list"), items, alerts, ({ id }) => id, createItem);
  byId("no-safety-rule").hidden = alerts.some((rule) => rule.covers_life_safety);
}

byId("add-rule").addEventListener("click", () => openForm(byId("add-rule")));
