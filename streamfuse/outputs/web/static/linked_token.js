// A link may hold the token, as in `#token=TOKEN` or `#token=TOKEN&event=ID`.

// Returns that token, or null, and removes it from the address bar and the browser's history.
export function removeLinkedToken() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const token = parameters.get("token");
  if (token === null) return null;
  parameters.delete("token");
  history.replaceState(null, "", `#${parameters.toString() || "live"}`);
  return token;
}
