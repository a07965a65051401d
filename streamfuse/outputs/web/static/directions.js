// The history's polar histogram of one room's events.

import { drawChart, escapeHtml } from "./charts.js";
import { form } from "./filters.js";
import { getColour } from "./labels.js";
import { byId, fetchApi, formatCount, setText } from "./page.js";

const SECTOR_DEG = 10;
const NO_ZONE_COLOUR = "#12a594";

let sectors = [];
let narrowFilter; // takes the parameters to change in the address

export async function fetchDirections(filter, signal) {
  let note = "Counter-clockwise from the x axis";
  let hasFailed = false;
  const counts = await fetchApi("directions", filter, { signal }).catch((error) => {
    note = `Cannot read the directions: ${error.message}`;
    hasFailed = true;
    return [];
  });
  return { counts, note, hasFailed };
}

export function showDirections({ counts, note, hasFailed }, onNarrow) {
  // Each room has its own axes.
  const isOneRoom = counts.every(({ room }) => room === counts[0].room);
  sectors = isOneRoom ? counts : [];
  narrowFilter = onNarrow;
  setText(byId("directions-title"), sectors.length ? `Directions in ${counts[0].room}` : "Directions");
  setText(byId("directions-note"), isOneRoom ? note : "Choose a room to see its directions.");
  byId("direction-card").hidden = !counts.length && !hasFailed;
  if (counts.length) form.elements.azimuth.parentElement.hidden = false;
}

export function redrawDirections() {
  byId("directions").hidden = !sectors.length;
  if (!sectors.length) return;
  const zones = [...new Set(sectors.map(({ zone }) => zone))];
  const traces = zones.map((zone) => {
    const bars = sectors.filter((sector) => sector.zone === zone);
    const name = escapeHtml(zone ?? "no zone");
    return {
      type: "barpolar",
      name,
      r: bars.map(({ count }) => count),
      theta: bars.map(({ azimuth_deg }) => azimuth_deg),
      width: SECTOR_DEG,
      hovertext: bars.map((bar) => `${bar.azimuth_deg}°, ${name}: ${formatCount(bar.count, "event")}`),
      hoverinfo: "text",
      marker: { color: zone ? getColour(zone) : NO_ZONE_COLOUR },
    };
  });
  const line = getComputedStyle(document.body).getPropertyValue("--line");
  const axis = { gridcolor: line, linecolor: line };
  const layout = {
    height: 320,
    margin: { l: 40, r: 40, t: 26, b: 26 },
    showlegend: zones.some(Boolean),
    legend: { orientation: "h", x: 0.5, xanchor: "center" },
    polar: {
      bgcolor: "rgba(0,0,0,0)",
      angularaxis: axis,
      radialaxis: { ...axis, showticklabels: false, showline: false, ticks: "" },
    },
  };
  drawChart(byId("directions"), traces, layout);
}

// Plotly reports no click on a polar chart that cannot be zoomed, so the angle is computed here.
byId("directions").addEventListener("click", ({ currentTarget, clientX, clientY }) => {
  const box = currentTarget.querySelector(".plotbg")?.getBoundingClientRect();
  if (!box) return;
  const [x, y] = [clientX - box.left - box.width / 2, box.top + box.height / 2 - clientY];
  const angleDeg = (Math.atan2(y, x) * 180) / Math.PI + 360;
  const centreDeg = (Math.round(angleDeg / SECTOR_DEG) * SECTOR_DEG) % 360;
  const sector = sectors.find(({ azimuth_deg }) => azimuth_deg === centreDeg);
  if (!sector || Math.hypot(x, y) > box.width / 2) return;
  const endsDeg = [-1, 1].map((side) => (centreDeg + (side * SECTOR_DEG) / 2 + 360) % 360);
  narrowFilter({ room: sector.room, azimuth: endsDeg.join("-") });
});
