// Plotly, in the page's own colours. It is large, so the page does not wait for it.

import { createElement } from "./page.js";

let loading;
// Renders can finish out of order, so a click looks up the latest handler.
const clickHandlers = new WeakMap();

function loadPlotly() {
  loading ??= new Promise((resolve) => {
    const onerror = () => {
      loading = undefined; // the next drawing tries again
      resolve(undefined);
    };
    const onload = () => resolve(window.Plotly);
    document.head.append(createElement("script", { src: "plotly.js", onload, onerror }));
  });
  return loading;
}

// Plotly reads a subset of HTML in its labels.
export const escapeHtml = (text) =>
  text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);

// Plotly reports the hovered point as the clicked one, and updates it at most every 50 ms. After a
// reset it finds the point at the click's own position.
const resetHover = ({ currentTarget }) => window.Plotly.Fx.unhover(currentTarget);

export async function drawChart(node, traces, { xaxis, yaxis, height, ...layout }, onclick) {
  node.style.height = `${height}px`;
  const plotly = await loadPlotly();
  if (!plotly || !node.offsetWidth) return;
  const style = getComputedStyle(document.body);
  const line = style.getPropertyValue("--line");
  const axis = {
    gridcolor: line,
    zeroline: false,
    fixedrange: true,
    automargin: true,
    ticklabelstandoff: 6,
  };
  clickHandlers.set(node, onclick);
  if (onclick) node.addEventListener("pointerdown", resetHover, { capture: true });
  await plotly.react(
    node,
    traces,
    {
      height,
      width: node.offsetWidth,
      font: { family: style.fontFamily, size: 12, color: style.getPropertyValue("--muted") },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      margin: { l: 8, r: 16, t: 6, b: 26 },
      showlegend: false,
      hovermode: "closest",
      dragmode: false,
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { displayModeBar: false },
  );
  node.removeAllListeners("plotly_click");
  node.on("plotly_click", ({ points }) => clickHandlers.get(node)?.(points[0]));
}

export const purgeChart = (node) => window.Plotly?.purge(node);
