// Plays one event from its source file, under a spectrogram that marks the event's bounds.

import { createElement, createSignInNote, showNote } from "./page.js";

const RANGE_DB = 65;
const LOAD_DELAY_MS = 60; // a held key skips events without loading each

const canvas = createElement("canvas", { role: "img", "aria-label": "Spectrogram, 0 to 8 kHz" });
const bounds = createElement("div", { class: "event-bounds" });
const figure = createElement("div", { class: "review-spectrogram" }, canvas, bounds);
const audio = createElement("audio", { controls: "", "aria-label": "Play the event" });
const errorNote = createElement("p", { id: "review-audio-error", class: "note warn", role: "alert" });
let loading = new AbortController();

export const playerNode = createElement("div", { class: "review-player" }, errorNote, figure, audio);

function drawSpectrogram({ power_db: rows }) {
  const maxDb = Math.max(...rows.map((row) => Math.max(...row)));
  [canvas.width, canvas.height] = [rows[0].length, rows.length];
  if (!canvas.width) return;
  const image = new ImageData(canvas.width, canvas.height);
  rows.toReversed().flat().forEach((levelDb, index) => {
    const heat = Math.max(0, 1 + (levelDb - maxDb) / RANGE_DB);
    image.data.set([380 * heat, 250 * heat ** 3, 30 + 140 * heat, 255], 4 * index);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

async function fetchResource(event, name, signal) {
  const response = await fetch(`api/events/${event.id}/${name}`, { signal });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error ?? `the server answered ${status}`), { status });
}

export function stopPlayer() {
  loading.abort();
  URL.revokeObjectURL(audio.src);
  audio.removeAttribute("src");
  audio.load();
}

export function restartPlayback() {
  audio.currentTime = 0;
  if (audio.src) audio.play().catch(() => {}); // a browser may refuse before the first key press
}

// The excerpt begins `contextS` before the event, unless the recording begins later.
export async function loadPlayer(event, contextS, shouldPlay) {
  stopPlayer();
  loading = new AbortController();
  const { signal } = loading;
  showNote(errorNote, "");
  figure.hidden = audio.hidden = false;
  figure.ariaBusy = true;
  try {
    await new Promise((resolve) => setTimeout(resolve, LOAD_DELAY_MS));
    const [wav, spectrogram] = await Promise.all([
      fetchResource(event, "clip.wav", signal).then((response) => response.blob()),
      fetchResource(event, "spectrogram", signal).then((response) => response.json()),
    ]);
    signal.throwIfAborted();
    audio.src = URL.createObjectURL(wav);
    if (shouldPlay) restartPlayback();
    drawSpectrogram(spectrogram);
    const excerptS = spectrogram.edges_s.at(-1);
    bounds.style.left = `${(100 * Math.min(contextS, event.onset)) / excerptS}%`;
    bounds.style.width = `${(100 * (event.offset - event.onset)) / excerptS}%`;
    figure.ariaBusy = false;
  } catch (error) {
    if (signal.aborted) return;
    errorNote.replaceChildren(
      error.status === 401 ? createSignInNote("hear and correct events") : `No audio: ${error.message}.`,
    );
    errorNote.hidden = false;
    figure.hidden = audio.hidden = true;
  }
}
