// A Plotly axis of Unix milliseconds with ticks at local times. Plotly's own date axis has no time
// zones, so it would draw the hour that repeats when the clocks go back over the one before.

import { formatOffsetIfAmbiguous } from "./times.js";

const MINUTE_MS = 60e3;
const DAY_MS = 86400e3;
const MONTH_MS = 30.4 * DAY_MS;
const MIN_TICK_SPACING_PX = 80;
const MINUTE_STEPS = [1, 5, 15, 30, 60, 120, 180, 360, 720];
const DAY_STEPS = [1, 2, 4, 7, 14];

const createFormat = (options) => new Intl.DateTimeFormat(undefined, options).format;
const formatMinute = createFormat({ timeStyle: "short" });
const formatDay = createFormat({ day: "numeric", month: "short" });
const formatMonth = createFormat({ month: "short", year: "numeric" });

function listMinuteTicks(startMs, endMs, stepMinutes) {
  const ticks = [];
  // Every UTC offset is a multiple of 15 minutes.
  const strideMs = Math.min(stepMinutes, 15) * MINUTE_MS;
  for (let timeMs = Math.ceil(startMs / strideMs) * strideMs; timeMs <= endMs; timeMs += strideMs) {
    const date = new Date(timeMs);
    const minuteOfDay = 60 * date.getHours() + date.getMinutes();
    if (minuteOfDay % stepMinutes) continue;
    const caption = !ticks.length || !minuteOfDay ? formatDay(date) : "";
    ticks.push([timeMs, `${formatMinute(date)}<br>${formatOffsetIfAmbiguous(date) || caption}`]);
  }
  return ticks;
}

// `getDate(index)` is the tick with that index; the first may precede `startMs`.
function listCalendarTicks(startMs, endMs, getDate, format) {
  const ticks = [];
  for (let index = 0; getDate(index) <= endMs; index++)
    if (getDate(index) >= startMs) ticks.push([+getDate(index), format(getDate(index))]);
  return ticks;
}

function listTicks(startMs, endMs, minStepMs) {
  const stepMinutes = MINUTE_STEPS.find((step) => step * MINUTE_MS >= minStepMs);
  if (stepMinutes) return listMinuteTicks(startMs, endMs, stepMinutes);
  const start = new Date(startMs);
  const [year, month, day] = [start.getFullYear(), start.getMonth(), start.getDate()];
  const stepDays = DAY_STEPS.find((step) => step * DAY_MS >= minStepMs);
  const stepMonths = Math.ceil(minStepMs / MONTH_MS);
  const [getDate, format] = stepDays
    ? [(index) => new Date(year, month, day + index * stepDays), formatDay]
    : [(index) => new Date(year, month + 1 + index * stepMonths), formatMonth];
  return listCalendarTicks(startMs, endMs, getDate, format);
}

export function buildTimeAxis(startMs, endMs, widthPx) {
  const intervalCount = Math.max(3, widthPx / MIN_TICK_SPACING_PX);
  const ticks = listTicks(startMs, endMs, (endMs - startMs) / intervalCount);
  return {
    type: "linear",
    range: [startMs, endMs],
    tickvals: ticks.map(([timeMs]) => timeMs),
    ticktext: ticks.map(([, text]) => text),
    tickangle: 0,
  };
}
