// What the views share. Text enters the page only as text nodes, never as markup.

// Each has the elements `NAME-link` and `NAME-view`.
export const IS_REVIEW = Boolean(document.getElementById("review-view")); // `--history`
export const VIEWS = [IS_REVIEW ? "review" : "live", "alerts", "history", "settings"];

export const byId = (id) => document.getElementById(id);

export function createElement(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const createMutedText = (text) => createElement("p", { class: "muted" }, text);

// Leaves unchanged text alone, so that a selection survives and a screen reader does not repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function showNote(node, text) {
  setText(node, text);
  node.hidden = !text;
}

// Focuses the first control in `node`, or `node` itself if it has none.
export function focusWithin(node) {
  const controls = [...node.querySelectorAll("a[href], button, select, input")];
  const control = controls.find((candidate) => candidate.offsetParent && !candidate.disabled);
  if (!control) node.tabIndex = -1;
  (control ?? node).focus({ preventScroll: true });
}

// Keeps one part for each item, in order, and moves only nodes that are at the wrong index.
// If the focused part is removed, the part that takes its index gets the focus.
export function reconcile(parent, parts, items, key, create) {
  const focused = document.activeElement;
  const focusedIndex = [...parent.children].findIndex((child) => child.contains(focused));
  const keys = new Set(items.map(key));
  for (const [name, part] of parts) {
    if (!keys.has(name)) {
      part.node.remove();
      parts.delete(name);
    }
  }
  items.forEach((item, index) => {
    if (!parts.has(key(item))) parts.set(key(item), create(item));
    const { node, update } = parts.get(key(item));
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    update?.(item);
  });
  if (focusedIndex < 0 || document.activeElement !== document.body) return;
  if (focused.isConnected) focused.focus({ preventScroll: true });
  else focusWithin(parent.children[focusedIndex] ?? parent.lastElementChild ?? getViewNode());
}

export async function fetchApi(path, parameters = {}, { timeoutMs = 30000, signal, ...options } = {}) {
  let response;
  try {
    const url = `api/${path}?${new URLSearchParams(parameters)}`;
    const signals = [AbortSignal.timeout(timeoutMs), signal].filter(Boolean);
    response = await fetch(url, { signal: AbortSignal.any(signals), ...options });
    if (response.ok) return await response.json(); // reading the body can time out too
  } catch {
    throw new Error("the dashboard's server does not answer");
  }
  const body = await response.json().catch(() => ({}));
  const { status } = response;
  const cause = status === 401 ? "sign in first" : body.error;
  throw Object.assign(new Error(cause ?? `the server answered ${status}`), { status });
}

export const sendJson = (path, method, body) => fetchApi(path, {}, { method, body: JSON.stringify(body) });

export const getLoginAddress = () => `static/login.html${location.hash}`;

export const createSignInNote = (purpose) =>
  createElement("span", {}, createElement("a", { href: getLoginAddress() }, "Sign in"), ` to ${purpose}.`);

const ERROR_DURATION_MS = 12000;
let errorTimer;

// Shows an error message at a fixed position in the viewport.
export function showError(text) {
  showNote(byId("error-toast"), text);
  clearTimeout(errorTimer);
  errorTimer = setTimeout(() => showNote(byId("error-toast"), ""), ERROR_DURATION_MS);
}

export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatDecibels = (value) =>
  value == null ? "–" : `${Math.round(value)} dB`.replace("-", "−");
export const formatCount = (count, noun) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

// Restores a select's value after a reload of this tab.
export function persistSelection(select) {
  try {
    const value = sessionStorage.getItem(select.id);
    if ([...select.options].some((option) => option.value === value)) select.value = value;
    select.addEventListener("change", () => sessionStorage.setItem(select.id, select.value));
  } catch {
    // The browser's settings can block storage.
  }
}

// The address holds the view, its filters and the open event: `#history?label=cough&event=ID`.
// Notifications link to `#event=ID`, with no view.
export function parseRoute() {
  const [view, query = view.includes("=") ? view : ""] = location.hash.slice(1).split("?");
  return { view: VIEWS.includes(view) ? view : VIEWS[0], parameters: new URLSearchParams(query) };
}

export const getViewNode = () => byId(`${parseRoute().view}-view`);

export function buildAddress(event) {
  const { view, parameters } = parseRoute();
  if (event) parameters.set("event", event);
  else parameters.delete("event");
  return `#${view}?${parameters}`.replace(/\?$/, "");
}

// Stores `state` in the current entry of the browser's history, for Back and for a reload.
export const saveHistoryState = (state) => history.replaceState({ ...history.state, ...state }, "");
