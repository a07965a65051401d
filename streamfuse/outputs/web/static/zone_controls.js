// A room's zones, and the form that has the room learn one.

import { createElement, sendJson, setText, showError, showNote } from "./page.js";

function describeEnrolment({ zone, state, remaining_s, reason }) {
  if (state === "listening")
    return ["active", `Listening for ${Math.ceil(remaining_s)} s more. Let only ${zone} sound.`];
  if (state === "failed") return ["bad", `Cannot learn ${zone}: ${reason}.`];
  return ["", `Learnt ${zone}. To ignore it, add it to ignore_zones in the config.`];
}

export function createZoneControls(room) {
  let hasSeenListening = false; // so that a new page does not show an old outcome

  function setFormOpen(isOpen) {
    form.hidden = !isOpen;
    toggle.ariaExpanded = isOpen;
    (isOpen ? nameInput : toggle).focus();
  }

  async function requestZone(submit) {
    submit.preventDefault();
    try {
      await sendJson("zones", "POST", { room, name: nameInput.value });
      setFormOpen(false);
    } catch (error) {
      showError(`Cannot learn a zone in ${room}: ${error.message}`);
    }
  }

  const names = createElement("span", { class: "muted" });
  const toggle = createElement(
    "button",
    { class: "quiet", "aria-expanded": false, onclick: () => setFormOpen(form.hidden) },
    "Learn a zone",
  );
  const nameInput = createElement("input", {
    required: "",
    maxlength: 100,
    placeholder: "television",
    "aria-label": "Name of the zone",
  });
  const form = createElement(
    "form",
    { class: "bar", hidden: "", onsubmit: requestZone },
    createElement("span", { class: "muted" }, "Play only that source, then"),
    nameInput,
    createElement("button", {}, "Listen for 20 s"),
  );
  const progress = createElement("p");
  const node = createElement(
    "div",
    { class: "column", hidden: "" },
    createElement("div", { class: "bar" }, names, toggle),
    form,
    progress,
  );

  function update({ reachable, up, status }) {
    // Only a live monitor is pausable.
    node.hidden = !reachable || !up || !status.pausable || status.microphones.length < 2;
    if (node.hidden) return;
    setText(names, status.zones.length ? `Zones: ${status.zones.join(", ")}` : "No zones");
    hasSeenListening ||= status.enrolment?.state === "listening";
    const isShown = hasSeenListening && status.enrolment;
    const [tone, text] = isShown ? describeEnrolment(status.enrolment) : ["", ""];
    progress.className = `note ${tone}`;
    showNote(progress, text);
  }
  return { node, update };
}
