// The history's filters, as the address, the form and the server each have them.

import { byId } from "./page.js";
import { toLocalIso } from "./times.js";

const HOUR_MS = 3600e3;
const MAX_OPTION_COUNT = 2000;
const LISTED_FIELDS = ["room", "label", "min_score", "from_zone", "azimuth"];
const PARAMETERS = ["period", "since", "until", "corrected", "shown", ...LISTED_FIELDS];
const TIME_PATTERN =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+ ]\d\d:\d\d)?)?$/;
const ENDS = { since: "From", until: "To" };

export const form = byId("filters");
const fields = form.elements;
let knownNames = { room: [], label: [], from_zone: [] };
// For each end, its text in the address and the fields' value that shows it, which has no offset.
const filledEnds = {};

// The instant, and its date and time in this browser's zone. The time may be empty.
function parseTime(text) {
  const [, date, time = "", offset] = TIME_PATTERN.exec(text) ?? [];
  if (!date || new Date(date).toJSON()?.slice(0, 10) !== date || date < "1970") return null;
  const instant = new Date(`${date}T${time || "00:00"}${offset?.replace(" ", "+") ?? ""}`);
  if (Number.isNaN(instant.getTime())) return null;
  if (!offset) return { instant, date, time };
  const [localDate, localTime] = toLocalIso(instant).split("T");
  return { instant, date: localDate, time: localTime.replace(/:00$/, "") };
}

function readEnd(parameters, end) {
  const text = parameters.get(end);
  if (!text) return null;
  const parsed = parseTime(text);
  if (!parsed)
    throw new Error(`${ENDS[end]} needs a whole date from 1970 to 9999, such as 2027-01-31.`);
  const date = parsed.instant;
  if (end === "until" && !parsed.time) date.setDate(date.getDate() + 1); // that day is included
  return date.getUTCFullYear() > 9999 ? null : date;
}

const getPeriod = (parameters) =>
  parameters.get("since") || parameters.get("until") ? "custom" : parameters.get("period") || "24";

function getTimeRange(parameters) {
  const selectedPeriod = getPeriod(parameters);
  if (selectedPeriod === "all") return [];
  if (selectedPeriod === "today") return [new Date(new Date().setHours(0, 0, 0, 0))];
  if (selectedPeriod !== "custom") {
    if (!(selectedPeriod > 0 && selectedPeriod < 1e6))
      throw new Error(`The period must be today, all or a number of hours, not “${selectedPeriod}”.`);
    return [new Date(Date.now() - selectedPeriod * HOUR_MS)];
  }
  const [since, until] = Object.keys(ENDS).map((end) => readEnd(parameters, end));
  if (since && until && since >= until) throw new Error("From must be before To.");
  return [since, until];
}

// `Dog bark` finds `dog_bark`, as it does in the config.
function resolveName(parameters, name) {
  const key = (text) => text.normalize().trim().toLowerCase().replace(/[- ]/g, "_");
  const text = parameters.get(name) ?? "";
  if (knownNames[name].includes(text)) return text;
  return knownNames[name].find((option) => key(option) === key(text)) ?? text;
}

const isCorrected = (parameters) =>
  !["0", "false", "no", ""].includes(parameters.get("corrected") ?? "");

// The query for the server. Throws an error if the address is invalid.
export function readFilter(parameters) {
  const unknownParameter = [...parameters.keys()].find((name) => !PARAMETERS.includes(name));
  if (unknownParameter) throw new Error(`The address has “${unknownParameter}”, which is no filter.`);
  const score = parameters.get("min_score") || 0;
  if (!(score >= 0 && score <= 1))
    throw new Error(`The score must be from 0 to 1, not “${score}”.`);
  const azimuth = parameters.get("azimuth");
  if (azimuth && !(/^\d+-\d+$/.test(azimuth) && Math.max(...azimuth.split("-")) <= 360))
    throw new Error(`The direction must be two angles up to 360, as in 350-20, not “${azimuth}”.`);
  const [since, until] = getTimeRange(parameters);
  const filter = {
    since: since?.toISOString(),
    until: until?.toISOString(),
    room: resolveName(parameters, "room"),
    label: resolveName(parameters, "label"),
    min_score: Number(score),
    from_zone: resolveName(parameters, "from_zone"),
    azimuth,
    corrected: isCorrected(parameters),
  };
  return Object.fromEntries(Object.entries(filter).filter(([, value]) => value));
}

// A value that the list lacks is added to it, so that the form never hides a filter.
function selectValue(select, value, text = value) {
  if (![...select.options].some((option) => option.value === value))
    select.add(new Option(text, value));
  select.value = value;
}

export function setNameOptions({ rooms, labels, zones }) {
  knownNames = { room: rooms, label: labels, from_zone: [...zones, ...zones.map((zone) => `!${zone}`)] };
  const zoneOptions = knownNames.from_zone.map((value) => new Option(value.replace("!", "Not "), value));
  fields.from_zone.replaceChildren(fields.from_zone.options[0], ...zoneOptions);
  for (const name of ["room", "label"]) {
    const sorted = knownNames[name].toSorted(new Intl.Collator(undefined, { numeric: true }).compare);
    const options = sorted.slice(0, MAX_OPTION_COUNT).map((option) => new Option(option, option));
    fields[name].replaceChildren(fields[name].options[0], ...options);
  }
}

// What is typed for one end, which may be only part of a date.
function readTypedTime(end) {
  const [date, time] = [fields[end], fields[`${end}_time`]];
  if (date.validity.badInput || (time.value && !date.value)) return "incomplete";
  return [date.value, time.value].filter(Boolean).join("T");
}

export function fillForm(parameters) {
  const selectedPeriod = getPeriod(parameters);
  selectValue(fields.period, selectedPeriod, selectedPeriod > 0 ? `Last ${selectedPeriod} hours` : selectedPeriod);
  for (const name of ["room", "label"]) selectValue(fields[name], resolveName(parameters, name));
  const score = parameters.get("min_score") ?? "";
  selectValue(fields.min_score, score, `${+(100 * score).toFixed(4)}% or more`);
  selectValue(fields.from_zone, resolveName(parameters, "from_zone"));
  fields.from_zone.parentElement.hidden = fields.from_zone.length < 2;
  const azimuth = parameters.get("azimuth") ?? "";
  selectValue(fields.azimuth, azimuth, `${azimuth.replace("-", "° to ")}°`);
  if (azimuth) fields.azimuth.parentElement.hidden = false;
  fields.corrected.checked = isCorrected(parameters);
  for (const end of Object.keys(ENDS)) {
    const text = parameters.get(end) ?? "";
    // Writing to a field would move the cursor of someone who is typing in it.
    if (readTypedTime(end) !== text) {
      const { date = "", time = "" } = parseTime(text) ?? {};
      fields[end].value = date;
      fields[`${end}_time`].value = time.slice(0, 8);
    }
    filledEnds[end] = { text, value: readTypedTime(end) };
  }
  for (const group of form.querySelectorAll(".custom")) group.hidden = selectedPeriod !== "custom";
}

export function readForm() {
  const parameters = new URLSearchParams({ period: fields.period.value });
  for (const end of fields.period.value === "custom" ? Object.keys(ENDS) : []) {
    const value = readTypedTime(end);
    if (value) parameters.set(end, value === filledEnds[end]?.value ? filledEnds[end].text : value);
  }
  for (const name of LISTED_FIELDS)
    if (fields[name].value) parameters.set(name, fields[name].value);
  if (fields.corrected.checked) parameters.set("corrected", "1");
  return parameters;
}
