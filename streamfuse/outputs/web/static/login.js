// Signs in, and continues to the address that was requested.

import { removeLinkedToken } from "./linked_token.js";

const form = document.forms[0];
const problem = document.getElementById("problem");

async function signIn(token, refusalMessage) {
  const body = new URLSearchParams({ token });
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  if (response?.ok) return location.replace(`../${location.hash}`);
  problem.textContent =
    response?.status === 401 ? refusalMessage : "The dashboard's server does not answer.";
  problem.hidden = false;
  form.token.focus();
  form.token.select();
}

function signInFromLink() {
  const token = removeLinkedToken();
  if (token) signIn(token, "The token in the link was not accepted.");
}

form.addEventListener("submit", (submit) => {
  submit.preventDefault();
  signIn(form.token.value, "That is not the token of this dashboard.");
});
addEventListener("hashchange", signInFromLink);
signInFromLink();
