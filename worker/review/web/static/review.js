// The keyboard, and live updates. Every page also works without this file.
"use strict";

const REFRESH_MS = 3000;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rows = () => all("tr[data-row]");
const selected = () => document.querySelector("tr.selected");
const rowOf = (key) => rows().find((row) => row.dataset.row === key);

function select(row, reveal = true) {
  for (const old of all(".selected")) old.classList.remove("selected");
  if (!row) return;
  for (const it of [row, ...all(`[data-dot="${row.dataset.row}"]`)]) it.classList.add("selected");
  if (reveal) row.scrollIntoView({ block: "center" });
}

function move(step) {
  const list = rows();
  const next = selected() ? list[list.indexOf(selected()) + step] : list.find((row) => row.matches(".ours")) ?? list[0];
  if (next) select(next);
}

function press(control) {
  if (!control.matches("input, textarea")) return control.click();
  control.focus();
  if (control.matches("input")) control.select();
}

// Returns the control that a key stands for. With Shift, F and G mean the selected row's buttons.
function controlFor(event) {
  const key = event.key.toLowerCase();
  if (key === "enter") return event.target.closest("a, button, summary") ? null : selected()?.querySelector("[data-open]");
  if (event.shiftKey && /^[a-z]$/.test(key)) return selected()?.querySelector(`[data-row-key="${key.toUpperCase()}"]`);
  // The message about the last action comes last in the page, and its Undo is the one meant.
  return all("[data-key]").findLast((control) => control.dataset.key === key);
}

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) document.getElementById("save-note")?.click();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector(":popover-open") && event.key !== "?") return;
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (step) return move(step);
  // A key that is held down would decide one case after another, unseen.
  const control = event.repeat ? null : controlFor(event);
  if (control) {
    event.preventDefault();
    press(control);
  }
});

document.addEventListener("click", (event) => {
  // The second half of a double click would land on the next case's button.
  if (event.detail > 1 && event.target.closest("button")) return event.preventDefault();
  const dot = event.target.closest("[data-dot]");
  if (dot) return select(rowOf(dot.dataset.dot));
  const row = event.target.closest("tr[data-row]");
  if (!row || event.target.closest("a, button") || String(getSelection())) return;
  select(row, false);
  row.querySelector("[data-open]")?.click();
});

document.addEventListener("change", (event) => event.target.closest(".filters")?.submit());

// A second press before the next page has come would be refused as a conflict with the first.
let leaving = false;
document.addEventListener("submit", (event) => {
  if (leaving) return event.preventDefault();
  leaving = true;
  setTimeout(() => (leaving = false), REFRESH_MS);
  const row = event.submitter?.closest("tr");
  if (row) sessionStorage.setItem("place", JSON.stringify([location.pathname, row.dataset.row, scrollY]));
});

// A note that is not yet saved stays with its case, in this tab, while the analyst looks elsewhere.
function keepDraft() {
  const box = document.querySelector("textarea[name=note]");
  if (!box) return;
  const key = `note ${location.pathname}`;
  const keep = () => (box.value ? sessionStorage.setItem(key, box.value) : sessionStorage.removeItem(key));
  box.value ||= sessionStorage.getItem(key) ?? "";
  keep();
  box.addEventListener("input", keep);
  box.form.addEventListener("submit", () => sessionStorage.removeItem(key));
}

// After a verdict on one event, come back to its row. Otherwise show the case's own rows.
function restorePlace() {
  for (const box of all(".scroll")) {
    const row = box.querySelector(".ours");
    if (row) box.scrollTop = row.offsetTop - box.querySelector("thead").offsetHeight - 3 * row.offsetHeight;
  }
  const [path, key, y] = JSON.parse(sessionStorage.getItem("place") ?? "[]");
  sessionStorage.removeItem("place");
  if (path !== location.pathname) return;
  select(rowOf(key));
  scrollTo(0, y);
}

// Replaces the elements that the answer has ids for.
function patch(html) {
  const [before, chosen] = [new Set(rows().map((row) => row.dataset.row)), selected()?.dataset.row];
  for (const fresh of [...new DOMParser().parseFromString(html, "text/html").body.children]) {
    const old = document.getElementById(fresh.id);
    const inUse = old?.querySelector(":focus-visible, :active") || (String(getSelection()) && old?.contains(getSelection().anchorNode));
    if (old && !inUse && !old.isEqualNode(fresh)) old.replaceWith(fresh);
  }
  for (const row of rows()) if (!before.has(row.dataset.row)) row.classList.add("fresh");
  select(rowOf(chosen), false);
}

async function refresh() {
  try {
    if (document.hidden) return;
    const answer = await fetch(document.body.dataset.live, { redirect: "error" });
    if (!answer.ok) throw new Error(answer.statusText);
    patch(await answer.text());
  } catch {
    Object.assign(document.getElementById("status"), { className: "status bad", textContent: "No connection" });
  } finally {
    setTimeout(refresh, REFRESH_MS);
  }
}

keepDraft();
restorePlace();
setTimeout(refresh, REFRESH_MS);
