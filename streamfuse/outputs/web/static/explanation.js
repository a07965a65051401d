// Why an event has its label: what decided it, and the scores of each microphone and system.

import { createBar, createGauge, createTag } from "./labels.js";
import { createElement, createMutedText, formatDecibels, formatPercent } from "./page.js";

const MAX_SCORE_COUNT = 5;
const MIN_SHOWN_SCORE = 0.005;
const SCORE_MEANING = "The score is the probability that the label is right.";
// By `decided_by`: the title of the scores, and the explanation.
const SOURCES = {
  fusion: [
    "Scores after fusion",
    "Decided by fusing the scores of the systems and microphones below.",
  ],
  detector: [
    "The frame detector's scores",
    "Decided by the frame detector alone. The sound lay under other sound, so the other systems " +
      "could not score it. Speech and music are separate events, and are not among its competitors.",
  ],
  pattern: [
    "Scores",
    "Decided by the alarm pattern detector, from the pitch and timing of the beeps.",
  ],
  lesson: [
    "Scores after lessons",
    "Decided by a lesson. Lessons apply after fusion, so the systems below may disagree.",
  ],
  audioset: ["AudioSet scores", "Decided by YAMNet's score for this AudioSet class."],
};

const sortScores = (scores) => Object.entries(scores).sort((a, b) => b[1] - a[1]);
const createSection = (title, ...children) =>
  createElement("section", {}, createElement("h3", {}, title), ...children);

function createScoresSection(event) {
  const topScores = sortScores(event.scores)
    .slice(0, MAX_SCORE_COUNT)
    .filter(([, score], rank) => rank < 2 || score >= MIN_SHOWN_SCORE);
  const cells = topScores.flatMap(([label, score]) => [
    createElement("span", {}, label),
    createBar(score, label),
    createElement("span", { class: "number" }, formatPercent(score)),
  ]);
  // Earlier releases stored no `decided_by`, and their scores were not calibrated.
  const source = event.decided_by ?? (event.taught ? "lesson" : null);
  const [title = "Scores", explanation] = SOURCES[source] ?? [];
  const [topLabel = "unknown"] = topScores[0] ?? [];
  const isSuppressed = event.label === "unknown" && !event.taught && topLabel !== "unknown";
  const sentences = [explanation, event.decided_by && event.label !== "unknown" && SCORE_MEANING];
  return createSection(
    title,
    explanation && createElement("p", { class: "note" }, sentences.filter(Boolean).join(" ")),
    isSuppressed &&
      createMutedText(
        `Reported as unknown: the score of ${topLabel} is below its threshold, or the config excludes it.`,
      ),
    createElement("div", { class: "scores" }, ...cells),
  );
}

function createMicrophoneRows(microphone) {
  const createWeightCell = (value) =>
    createElement("td", { class: "number" }, ...(value == null ? [] : createGauge(value)));
  const systems = Object.entries(microphone.systems).map(([system, scores]) => {
    const [first, ...others] = sortScores(scores).slice(0, 3);
    const otherScores = others
      .filter(([, score]) => score >= MIN_SHOWN_SCORE)
      .map(([label, score]) => `${label} ${formatPercent(score)}`);
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, system),
      createWeightCell(microphone.system_weights[system]),
      createElement(
        "td",
        {},
        first && createTag(first[0]),
        first && ` ${formatPercent(first[1])}`,
        createElement("span", { class: "mark wide" }, otherScores.join(" · ")),
      ),
    );
  });
  const snrText = `${formatDecibels(microphone.snr_db)} over its noise${systems.length ? "" : "; left out"}`;
  const head = createElement(
    "tr",
    { class: "microphone" },
    createElement("th", { scope: "rowgroup" }, `Mic ${microphone.name}`),
    createWeightCell(microphone.weight),
    createElement("td", { class: "muted" }, snrText),
  );
  return createElement("tbody", {}, head, ...systems);
}

function createMicrophonesSection(event) {
  const titles = [
    ["Source", ""],
    ["Weight", "number"],
    ["Best scores", ""],
  ];
  const head = createElement(
    "tr",
    {},
    ...titles.map(([title, style]) => createElement("th", { class: style }, title)),
  );
  const microphones = [...event.microphones].sort((a, b) => b.weight - a.weight);
  const table = createElement(
    "table",
    { class: "votes" },
    createElement("thead", {}, head),
    ...microphones.map(createMicrophoneRows),
  );
  const isFused = microphones.some((microphone) => Object.keys(microphone.systems).length > 1);
  return createSection(
    "Scores by microphone and system",
    isFused &&
      createMutedText(
        "A Choquet integral fuses each microphone's systems, and a second one the microphones. Weights are the shares in those integrals for this event.",
      ),
    createElement("div", { class: "scroll" }, table),
  );
}

export function createExplanation(event) {
  if (!Object.values(event.scores).some(Boolean))
    return [createMutedText("No system scored this sound. That can happen under overload.")];
  return [createScoresSection(event), createMicrophonesSection(event)];
}
