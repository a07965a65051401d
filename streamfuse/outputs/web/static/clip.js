// An event's saved audio: its spectrogram and a player.

import { drawChart, purgeChart } from "./charts.js";
import { createElement, createMutedText, createSignInNote, fetchApi } from "./page.js";

const SPECTROGRAM_RANGE_DB = 65;
const COLOUR_SCALE = [
  [0, "#05040f"],
  [0.3, "#451077"],
  [0.55, "#a8327d"],
  [0.78, "#f8765c"],
  [1, "#fcf9c2"],
];
const NO_CLIP_REASONS = {
  off: "the monitor saves clips only with --clips",
  speech: "it may hold speech, and keep_speech is off",
  no_speech_label: "the model cannot tell speech, and keep_speech is off",
  failed: "the clip could not be written; the disk may be full",
};

let redrawSpectrogram = null;

function drawSpectrogram(chart, { edges_s, frequencies_hz, power_db }) {
  const maxDb = Math.max(...power_db.map((row) => Math.max(...row)));
  const heatmap = {
    type: "heatmap",
    x: edges_s,
    y: frequencies_hz.map((frequency) => frequency / 1000),
    z: power_db,
    zmin: maxDb - SPECTROGRAM_RANGE_DB,
    zmax: maxDb,
    zsmooth: "fast",
    colorscale: COLOUR_SCALE,
    showscale: false,
    hovertemplate: "%{x:.2f} s, %{y:.2f} kHz<extra></extra>",
  };
  drawChart(chart, [heatmap], {
    height: 200,
    xaxis: { ticksuffix: " s" },
    yaxis: { ticksuffix: " kHz" },
  });
}

async function loadClip(node, event) {
  try {
    const path = `events/${event.id}`;
    const [spectrogram, wav] = await Promise.all([
      fetchApi(`${path}/spectrogram`),
      // Fetched whole: a player can seek in a blob, where a URL would need range requests.
      fetch(`api/${path}/clip.wav`).then((response) => response.blob()),
    ]);
    if (!node.isConnected) return;
    const chart = createElement("div", {
      class: "spectrogram",
      role: "img",
      "aria-label": "Spectrogram of the clip",
    });
    const audio = createElement("audio", {
      controls: "",
      src: URL.createObjectURL(wav),
      "aria-label": "Play the clip",
    });
    node.replaceChildren(chart, audio);
    redrawSpectrogram = () => drawSpectrogram(chart, spectrogram);
    redrawSpectrogram();
  } catch (error) {
    const cause =
      error.status === 401 ? createSignInNote("hear the clip") : `Cannot load the clip: ${error.message}`;
    node.replaceChildren(createElement("p", { class: "note warn" }, cause));
  }
}

export function createClipSection(event) {
  const reason = ["No audio was saved", NO_CLIP_REASONS[event.no_clip]].filter(Boolean).join(": ");
  const node = createElement(
    "section",
    {},
    createMutedText(event.clip ? "Loading the clip…" : `${reason}.`),
  );
  if (event.clip) loadClip(node, event);
  return node;
}

export function releaseClip(container) {
  redrawSpectrogram = null;
  for (const audio of container.querySelectorAll("audio")) URL.revokeObjectURL(audio.src);
  container.querySelectorAll(".spectrogram").forEach(purgeChart);
}

export const redrawClip = () => redrawSpectrogram?.();
