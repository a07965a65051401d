// The history's charts: events and sound levels over time.

import { drawChart, escapeHtml } from "./charts.js";
import { createTag, getColour } from "./labels.js";
import {
  byId,
  createElement,
  fetchApi,
  formatCount,
  persistSelection,
  setText,
  showNote,
} from "./page.js";
import { buildTimeAxis } from "./time_axis.js";
import { formatDateTime, formatDuration, toOffsetIso } from "./times.js";

const STEP_MS = { minute: 60e3, hour: 3600e3, day: 86400e3 };
const MAX_HOURLY_BARS = 8 * 24;
const MAX_MINUTELY_HOURS = 25;
const MAX_LEVEL_ROOMS = 6;
const ROOM_COLOURS = ["#12a594", "#e8890c", "#3e63dd", "#d6409f", "#a1683a", "#8e4ec6"];
const MEASURES = {
  events: (row) => row.count,
  bursts: (row) => row.bursts ?? 0,
  minutes: (row) => (row.seconds ?? 0) / 60,
};

let shown = { filter: {}, by: "hour", counts: [], levels: [] };
let narrowFilter; // takes the parameters to change in the address

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);

function groupRows(rows, key) {
  const groups = new Map(rows.map((row) => [row[key], []]));
  for (const row of rows) groups.get(row[key]).push(row);
  return [...groups];
}

function formatTotals(rows) {
  const bursts = sum(rows, MEASURES.bursts);
  const length = formatDuration(60 * sum(rows, MEASURES.minutes));
  const parts = [
    formatCount(sum(rows, MEASURES.events), "event"),
    bursts && `count ${bursts.toLocaleString()}`,
  ];
  return [...parts, length].filter(Boolean).join(" · ");
}

// `filter` is the period that was requested, and `pinned` ends it at the newest listed event.
export async function fetchTrends(filter, pinned, roomCount, signal) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const end = filter.until ? Date.parse(filter.until) : Date.now();
  const hoursFrom = (time) => (end - Date.parse(time)) / STEP_MS.hour;
  const fetchCounts = (by) => fetchApi("counts", { ...pinned, by, zone }, { signal });
  let by = hoursFrom(filter.since) <= MAX_HOURLY_BARS ? "hour" : "day";
  let counts = await fetchCounts(by);
  const hours = hoursFrom(filter.since ?? counts[0]?.time);
  if (by === "day" && hours <= MAX_HOURLY_BARS) {
    by = "hour";
    counts = await fetchCounts(by);
  }
  const levelsBy = hours <= MAX_MINUTELY_HOURS ? "minute" : by;
  let levels = [];
  let levelsNote = "";
  if (!filter.room && roomCount > MAX_LEVEL_ROOMS) levelsNote = "Choose a room to see its level.";
  else
    levels = await fetchApi("levels", { ...filter, by: levelsBy, zone }, { signal }).catch((error) => {
      levelsNote = `Cannot read the levels: ${error.message}`;
      return [];
    });
  return { filter, by, counts, levels, levelsBy, levelsNote };
}

// `trends` is a result of `fetchTrends`.
export function showTrends(trends, onNarrow) {
  const { by, counts, levels, levelsBy, levelsNote } = trends;
  shown = trends;
  narrowFilter = onNarrow;
  setText(byId("counts-title"), `Totals by ${by}`);
  setText(byId("total"), formatCount(sum(counts, MEASURES.events), "event"));
  setText(byId("levels-title"), `Sound level by ${levelsBy}`);
  showNote(byId("levels-note"), levelsNote);
  byId("level-card").hidden = !levels.length && !levelsNote;
  showTotals();
}

// Whether the history has gained or lost events in the pinned period since they were counted.
export async function hasCountChanged(pinned) {
  const counts = await fetchApi("counts", { ...pinned, by: "day" });
  return sum(counts, MEASURES.events) !== sum(shown.counts, MEASURES.events);
}

function showTotals() {
  const totals = byId("totals");
  const focused = totals.contains(document.activeElement) && document.activeElement.value;
  const labels = groupRows(shown.counts, "label");
  labels.sort((a, b) => sum(b[1], MEASURES.events) - sum(a[1], MEASURES.events));
  totals.replaceChildren(
    ...labels.map(([label, rows]) => {
      const isSelected = shown.filter.label === label;
      const onclick = () => narrowFilter({ label: isSelected ? "" : label });
      const amount = createElement("span", { class: "mark" }, formatTotals(rows));
      return createElement(
        "button",
        { value: label, "aria-pressed": isSelected, onclick },
        createTag(label),
        amount,
      );
    }),
  );
  [...totals.children].find((button) => button.value === focused)?.focus();
}

function buildAxis(chart, rows, stepMs) {
  const { since, until } = shown.filter;
  const ends = [since, until ?? (since && Date.now())].filter(Boolean).map((time) => +new Date(time));
  if (rows.length) ends.push(Date.parse(rows[0].time), Date.parse(rows.at(-1).time) + stepMs);
  return buildTimeAxis(Math.min(...ends), Math.max(...ends), chart.offsetWidth);
}

function drawCounts() {
  const { by, counts } = shown;
  byId("counts").hidden = byId("measure").hidden = !counts.length;
  if (!counts.length) return;
  const measure = byId("measure").value;
  const stepMs = STEP_MS[by];
  const traces = groupRows(counts, "label").map(([label, bars]) => ({
    type: "bar",
    x: bars.map((bar) => Date.parse(bar.time)),
    y: bars.map(MEASURES[measure]),
    customdata: bars.map((bar) => bar.time),
    hovertext: bars.map((bar) =>
      escapeHtml(`${label} from ${formatDateTime(bar.time)}: ${formatTotals([bar])}`),
    ),
    hoverinfo: "text",
    offset: 0.08 * stepMs,
    width: 0.84 * stepMs,
    marker: { color: getColour(label) },
  }));
  const hasSmallValues = counts.every((row) => MEASURES[measure](row) < 3);
  const ticks =
    measure === "minutes" ? { ticksuffix: " min" } : { tickformat: ",d", dtick: hasSmallValues ? 1 : null };
  const layout = {
    height: 220,
    barmode: "stack",
    xaxis: buildAxis(byId("counts"), counts, stepMs),
    yaxis: { rangemode: "tozero", nticks: 5, ...ticks },
  };
  drawChart(byId("counts"), traces, layout, ({ customdata }) => {
    const start = new Date(customdata);
    // A local day can have 23 or 25 hours.
    const end = by === "day" ? new Date(start).setHours(24, 0, 0, 0) : +start + stepMs;
    narrowFilter({ period: "custom", since: toOffsetIso(start), until: toOffsetIso(end) });
  });
}

function drawLevels() {
  const { levels, levelsBy } = shown;
  byId("levels").hidden = !levels.length;
  if (!levels.length) return;
  const stepMs = STEP_MS[levelsBy];
  const traces = groupRows(levels, "room").flatMap(([room, rows], index) => {
    // A null breaks the line where nothing was measured.
    const isGap = (rowIndex) =>
      rowIndex && Date.parse(rows[rowIndex].time) - Date.parse(rows[rowIndex - 1].time) > 1.5 * stepMs;
    const points = rows.flatMap((row, rowIndex) => (isGap(rowIndex) ? [null, row] : [row]));
    const unit = (row) => (row.calibrated ? "dB(A) SPL" : "dB(A) full scale");
    const text = (row) =>
      `${room} from ${formatDateTime(row.time)}: Leq ${row.leq_db.toFixed(1)}, ` +
      `maximum ${row.max_db.toFixed(1)} ${unit(row)}`;
    return ["leq_db", "max_db"].map((value) => ({
      mode: "lines+markers",
      name: escapeHtml(`${room}, ${unit(rows.at(-1))}`),
      legendgroup: room,
      showlegend: value === "leq_db",
      opacity: value === "leq_db" ? 1 : 0.35,
      x: points.map((row) => row && Date.parse(row.time) + stepMs / 2),
      y: points.map((row) => row?.[value] ?? null),
      hovertext: points.map((row) => row && escapeHtml(text(row))),
      hoverinfo: "text",
      line: { color: ROOM_COLOURS[index % ROOM_COLOURS.length], width: 1.5 },
      marker: { size: rows.length > 200 ? 1.5 : 4 },
    }));
  });
  drawChart(byId("levels"), traces, {
    height: 220,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: buildAxis(byId("levels"), levels, stepMs),
    yaxis: { ticksuffix: " dB", nticks: 5 },
  });
}

export function redrawTrends() {
  drawCounts();
  drawLevels();
}

persistSelection(byId("measure"));
byId("measure").addEventListener("change", drawCounts);
