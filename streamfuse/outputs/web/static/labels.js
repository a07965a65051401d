// How labels look, and the corrections that events were given.

import { createElement, fetchApi, formatPercent } from "./page.js";

const COLOURS = new Map(
  Object.entries({
    alarm: "#e5484d",
    baby_cry: "#d6409f",
    cat_meow: "#c79a6b",
    clapping: "#e8890c",
    cough: "#3e63dd",
    dishes: "#7d8f69",
    dog_bark: "#a1683a",
    door: "#b5651d",
    doorbell: "#46c263",
    footsteps: "#6b9a1f",
    glass_break: "#00a2c7",
    keyboard: "#8e4ec6",
    knock: "#12a594",
    laughter: "#d4b106",
    music: "#bf9cf2",
    phone_ring: "#1f7a4d",
    scream: "#ff6a3d",
    siren: "#a8233c",
    sneeze: "#f47fa4",
    snoring: "#55618f",
    speech: "#5b9df0",
    unknown: "#98a2ad",
    vacuum_cleaner: "#6e56cf",
    water: "#6fd3dc",
  }),
);

// It depends on the name alone, so it is the same on every page and every day.
export function getColour(label) {
  const hash = [...label].reduce((sum, letter) => (sum * 137 + letter.codePointAt(0)) % 1080, 0);
  return COLOURS.get(label) ?? `hsl(${hash % 360}, 58%, ${40 + 10 * (hash % 3)}%)`;
}

const KINDS = { smoke: "smoke", co: "carbon monoxide", low_battery: "low battery" };
export function formatLabel({ label, kind, interrupted }) {
  if (interrupted) return "interrupted sound";
  return kind ? `${label}: ${KINDS[kind] ?? kind}` : label;
}

export const createTag = (label, text = label) =>
  createElement("span", { class: "tag", style: `--colour: ${getColour(label)}` }, text);

export function createBar(fraction, label) {
  const colourStyle = label ? `; --colour: ${getColour(label)}` : "";
  const style = `--share: ${100 * fraction}%${colourStyle}`;
  return createElement("span", { class: "share", style });
}

export const createGauge = (fraction, label) => [
  createBar(fraction, label),
  createElement("span", { class: "percent" }, formatPercent(fraction)),
];

// The labels that the displayed rooms can report.
export const modelLabels = new Set();
addEventListener("restarted", () => modelLabels.clear());

// The corrected label by event id. A change is announced as "corrected" on the window.
export const corrections = new Map();

export async function loadCorrections() {
  const labelsById = await fetchApi("corrections").catch(() => null); // there may be no history
  if (!labelsById) return;
  corrections.clear();
  for (const [id, label] of Object.entries(labelsById)) corrections.set(id, label);
  dispatchEvent(new Event("corrected"));
}

// An unknown sound whose best label was withheld has no score of its own worth showing.
const isWithheld = (event) => event.likeliest !== event.label;
export const hasScore = (event) => !event.interrupted && !isWithheld(event);

// What a list shows of an event's label.
export function createLabelNodes(event) {
  const createMark = (text, style = "") => createElement("span", { class: `mark ${style}` }, text);
  const correctedLabel = corrections.get(event.id);
  return [
    createTag(event.label, formatLabel(event)),
    event.interrupted && createMark("the monitor stopped"),
    event.count > 1 && createMark(`×${event.count}`),
    event.zone && createMark(`from ${event.zone}`),
    isWithheld(event) && createMark(`maybe ${event.likeliest}`),
    correctedLabel && createMark(correctedLabel === event.label ? "confirmed" : `corrected to ${correctedLabel}`, "corrected"),
  ].filter(Boolean);
}
