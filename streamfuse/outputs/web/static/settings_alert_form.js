// The form of one alert rule. It submits only the keys that were changed.

import { createElement, showNote } from "./page.js";

const KINDS = { smoke: "smoke alarm", co: "CO alarm", low_battery: "low battery" };
const TRIGGERS = { sound: "A sound", deaf: "Lost input", summary: "A daily summary" };
const PRIORITIES = { "": "Default", low: "Low", normal: "Normal", high: "High", critical: "Critical" };
const MAX_EXPANDED_CHOICES = 8;

const createLabel = (text, control) => createElement("label", {}, text, control);
const createCheckLabel = (text, control) =>
  createElement("label", { class: "check" }, control, createElement("span", {}, text));

function createCheckbox(isChecked) {
  return Object.assign(createElement("input", { type: "checkbox" }), { checked: isChecked });
}

function createSelect(options, value) {
  const nodes = Object.entries(options).map(([key, text]) => createElement("option", { value: key }, text));
  return Object.assign(createElement("select", {}, ...nodes), { value });
}

// A field is `{ node, getValue }`. A value of null removes its key from the rule.
function createTextField(text, value, attributes = {}, parse = (entry) => entry) {
  const input = createElement("input", { autocomplete: "off", autocapitalize: "none", ...attributes });
  input.value = value ?? "";
  const getValue = () => (input.value.trim() ? parse(input.value.trim()) : null);
  return { node: createLabel(text, input), getValue };
}

function createListField(text, values, placeholder) {
  const splitEntries = (entries) => entries.split(";").map((entry) => entry.trim()).filter(Boolean);
  const description = `${text} (separate with ;)`;
  return createTextField(description, values?.join("; "), { placeholder }, splitEntries);
}

// `options` are pairs of a value and its text. Selected values that it lacks are added.
function createChoiceField(text, options, selectedValues = []) {
  const allOptions = new Map([...selectedValues.map((value) => [value, value]), ...options]);
  const entries = [...allOptions].map(([value, name]) => ({
    value,
    name,
    checkbox: createCheckbox(selectedValues.includes(value)),
  }));
  const nodes = entries.map(({ name, checkbox }) => createCheckLabel(name, checkbox));
  function getValue() {
    const values = entries.filter(({ checkbox }) => checkbox.checked).map(({ value }) => value);
    return values.length ? values : null;
  }
  const summary = createElement("summary");
  const group = createElement("div", { class: "options", role: "group", "aria-label": text }, ...nodes);
  const node = createElement("details", {}, summary, group);
  const showSelection = () => showNote(summary, `${text}: ${getValue()?.join(", ") ?? "none chosen"}`);
  node.open = entries.length <= MAX_EXPANDED_CHOICES;
  node.addEventListener("change", showSelection);
  showSelection();
  return { node, getValue };
}

function createFields(values, { rooms, labels }) {
  const toOptions = (names) => names.map((name) => [name, name]);
  const createNumberField = (text, value, attributes, parse = Number) =>
    createTextField(text, value || null, { type: "number", ...attributes }, parse);
  const priority = createSelect(PRIORITIES, values.priority?.toLowerCase() ?? "");
  const attachClip = createCheckbox(values.attach_clip ?? true);
  return {
    name: createTextField("Name", values.name, { name: "name", maxlength: 100 }),
    summary: createTextField("Time of day", values.summary, { placeholder: "07:00" }),
    kinds: createChoiceField("Alarms", Object.entries(KINDS), values.kinds),
    labels: createChoiceField("Sounds", toOptions(labels), values.labels),
    rooms: createChoiceField("Only in these rooms", toOptions(rooms), values.rooms),
    min_score: createNumberField(
      "Minimum score, %",
      Number((100 * (values.min_score ?? 0)).toFixed(4)),
      { min: 0, max: 100, step: "any" },
      (entry) => Number((entry / 100).toFixed(6)),
    ),
    for: createTextField("Lasting for", values.for, { placeholder: "such as 2m" }),
    max_gap: createTextField("With gaps of up to", values.max_gap, { placeholder: "30s" }),
    times: createNumberField("Number of times", values.times > 1 && values.times, { min: 1 }),
    within: createTextField("Within", values.within, { placeholder: "such as 10m" }),
    cooldown: createTextField("Cooldown", values.cooldown, { placeholder: "5m" }),
    hours: createListField("Hours", values.hours, "such as 22:00-07:00"),
    zones: createListField("Only in zones", values.zones, ""),
    ignore_zones: createListField("Not in zones", values.ignore_zones, ""),
    daily_limit: createNumberField("Messages a day, at most", values.daily_limit, { min: 1 }),
    priority: { node: createLabel("Priority", priority), getValue: () => priority.value || null },
    attach_clip: {
      node: createCheckLabel("Attach the clip, if one was saved", attachClip),
      getValue: () => (attachClip.checked ? null : false),
    },
  };
}

const EXCLUDED_KEYS = {
  sound: ["summary"],
  deaf: ["summary", "kinds", "labels", "min_score", "times", "within", "zones", "ignore_zones"],
  summary: ["for", "max_gap", "times", "within", "cooldown"],
};

// `rule` is undefined for a new one. `save` takes the change, and throws if it is refused.
export function createRuleForm(rule, choices, save, cancel) {
  const values = rule?.values ?? {};
  const fields = createFields(values, choices);
  const trigger = createSelect(TRIGGERS, values.deaf ? "deaf" : values.summary ? "summary" : "sound");
  const retainedUrls = (rule?.services ?? []).map(() => createCheckbox(true));
  const url = createTextField("Add a notification URL", "", {
    placeholder: "ntfy://TOPIC",
    inputmode: "url",
    spellcheck: "false",
  });
  const errorText = createElement("p", { class: "note bad", role: "alert", hidden: "" });
  const saveButton = createElement("button", { class: "primary" }, "Save");

  function readValues() {
    const entries = Object.entries(fields).map(([key, { node, getValue }]) => [
      key,
      node.hidden ? null : getValue(),
    ]);
    return { ...Object.fromEntries(entries), deaf: trigger.value === "deaf" || null };
  }
  function showTriggerFields() {
    for (const [key, { node }] of Object.entries(fields))
      node.hidden = EXCLUDED_KEYS[trigger.value].includes(key);
    fields.summary.node.control.required = trigger.value === "summary";
  }
  showTriggerFields();
  const initialValues = rule ? readValues() : {};

  async function submit(event) {
    event.preventDefault();
    if (saveButton.ariaBusy) return;
    const isChanged = ([key, value]) =>
      JSON.stringify(value) !== JSON.stringify(initialValues[key] ?? null);
    saveButton.ariaBusy = "true";
    try {
      await save({
        values: Object.fromEntries(Object.entries(readValues()).filter(isChanged)),
        added_urls: url.getValue() ? [url.getValue()] : [],
        removed_url_indices: retainedUrls.flatMap(({ checked }, index) => (checked ? [] : [index])),
      });
    } catch (error) {
      showNote(errorText, `Not saved: ${error.message.replace(/^alerts\[\d+\]\./, "")}`);
      errorText.scrollIntoView({ block: "nearest" });
    }
    saveButton.ariaBusy = null;
  }

  const { name, summary, kinds, labels, rooms, ...conditions } = fields;
  trigger.addEventListener("change", showTriggerFields);
  return createElement(
    "form",
    {
      class: "rule-form",
      "aria-label": rule ? `Edit ${rule.title}` : "New alert",
      onsubmit: submit,
      onkeydown: ({ key }) => key === "Escape" && cancel(),
    },
    name.node,
    createLabel("Trigger", trigger),
    ...[summary, kinds, labels, rooms].map(({ node }) => node),
    ...retainedUrls.map((checkbox, index) =>
      createCheckLabel(`Keep the stored ${rule.services[index]} URL`, checkbox),
    ),
    rule?.has_command && createElement("p", { class: "muted" }, "Its command stays as it is."),
    url.node,
    createElement(
      "details",
      {},
      createElement("summary", {}, "Conditions and priority"),
      createElement("div", { class: "conditions" }, ...Object.values(conditions).map(({ node }) => node)),
    ),
    errorText,
    createElement(
      "div",
      { class: "actions" },
      saveButton,
      createElement("button", { type: "button", onclick: cancel }, "Cancel"),
    ),
  );
}
