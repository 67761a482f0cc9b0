// The messages form: its place in the URL, ticks, and stopping a search.
const form = document.getElementById("browse");
const IN_ADDRESS = ["view", "consumer", "search", "start", "by"];
const TAIL_ROWS = 1000;

let isGrouped = false; // what the results show
let beforeGroup = null; // the form's values before a group's Show narrowed them
let wanted = null; // the latest request for results; an earlier one may answer after it
let isGroupsJob = false; // the last dialog was opened from a group's row

function show(grouped = false) {
  (document.getElementById(grouped ? "group" : "show") ?? document.getElementById("show"))?.click();
}

function ticks() {
  return [...form.querySelectorAll("[name=ids]")];
}

function state() {
  return form.elements.view?.value.split(":")[0] ?? "waiting";
}

function fill(values) {
  for (const [name, value] of Object.entries(values)) if (form.elements[name]) form.elements[name].value = value;
}

function describeScope() {
  const { consumer, search } = form.elements;
  const pending = state() === "pending";
  const ticked = ticks().filter((box) => box.checked).length;
  const scope = document.getElementById("scope");
  const narrowed = search.value.trim() || (pending && consumer.value);
  if (consumer) consumer.hidden = !pending;
  const all = form.querySelector("[data-ticks-all]");
  if (all) all.checked = ticked > 0 && ticked === ticks().length;
  for (const each of form.querySelectorAll("[data-changes]")) each.hidden = each.dataset.changes !== state();
  if (scope) {
    scope.textContent = ticked ? `${ticked} ticked:` : narrowed ? "All matching:" : "All:";
    scope.hidden = !form.querySelector("[data-changes]:not([hidden])");
  }
  for (const bar of form.querySelectorAll(".toolbar")) bar.hidden = !isListed();
  document.getElementById("back").hidden = isGrouped || !beforeGroup;
}

function isListed() {
  return form.dataset.listed?.split(" ").includes(state()) ?? true;
}

function isHarmless() {
  return form.matches("[data-harmless]") || Boolean(form.dataset.browsable?.split(" ").includes(state()));
}

// Failures open grouped. A look touches the queue, so it waits to be asked for.
function showAtFirst() {
  const { by, search } = form.elements;
  const opensGrouped = Boolean(by?.value) || (["failed", "retrying"].includes(state()) && !search.value);
  const results = document.getElementById("results");
  if (form.dataset.listed && (isHarmless() || !isListed())) {
    results.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent: "Loading…" }));
  }
  if (isHarmless()) show(opensGrouped);
  else if (!isListed()) htmx.ajax("POST", form.dataset.table, { source: form, target: results });
  else if (form.dataset.listed) results.querySelector("[data-presses]")?.toggleAttribute("hidden", !opensGrouped);
}

function markTab() {
  for (const tab of document.querySelectorAll(".tabs [data-view]")) {
    if (tab.dataset.view === state()) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
}

function wireTabs() {
  const panel = document.querySelector("[data-live]");
  const results = document.getElementById("results");
  const unasked = results.firstElementChild;
  panel.addEventListener("htmx:afterSwap", markTab);
  panel.addEventListener("click", (event) => {
    const tab = event.target.closest("[data-view]");
    if (!tab || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // A typed search follows from tab to tab; the open tab starts afresh.
    const search = tab.dataset.view === state() ? "" : (beforeGroup?.search ?? form.elements.search.value);
    fill({ view: tab.dataset.view, search, by: "" });
    beforeGroup = wanted = null;
    results.replaceChildren(unasked);
    form.querySelector("[data-errors]").hidden = true;
    remember(false);
    markTab();
    describeScope();
    showAtFirst();
    if (!tab.closest(".tabs")) document.getElementById("messages").scrollIntoView();
  });
}

// While someone works in the table, a panel that grows above it must not push it about.
function holdStill() {
  const panel = document.querySelector("[data-live]");
  let top = null;
  panel.addEventListener("htmx:beforeSwap", () => {
    const inUse = form.matches(":hover, :focus-within") || form.querySelector("input:checked, [open]");
    top = inUse && scrollY > 0 ? form.getBoundingClientRect().top : null;
  });
  panel.addEventListener("htmx:afterSwap", () => top !== null && scrollBy(0, form.getBoundingClientRect().top - top));
}

function remember(grouped) {
  const address = new URL(location);
  for (const name of IN_ADDRESS) {
    const value = name === "by" && !grouped ? "" : form.elements[name]?.value;
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  history.replaceState(null, "", address);
}

function stop(button) {
  const status = button.closest("div");
  for (const asker of status.querySelectorAll("[hx-post]")) {
    asker.dataset.stopped = "";
    asker.hidden = !asker.matches("[data-goes-on]");
  }
  status.querySelector("[role=status]").append(" Stopped.");
  status.querySelector("progress")?.remove();
  button.remove();
}

function trimTail() {
  const lastDropped = [...form.querySelectorAll(".tail [data-row]")].at(-TAIL_ROWS - 1);
  if (!lastDropped) return;
  form.querySelector(".tail caption").hidden = false;
  while (lastDropped.previousElementSibling) lastDropped.previousElementSibling.remove();
  lastDropped.remove();
}

function wire() {
  if (form.elements.zone) form.elements.zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  form.addEventListener("htmx:configRequest", ({ target, detail }) => {
    const owners = new Set(ticks().filter((box) => box.checked).map((box) => box.dataset.owner ?? ""));
    if (target.matches("[data-changes]") && owners.size === 1) detail.parameters.owner = [...owners][0];
    if (target.matches("#show, #group")) {
      isGrouped = target.id === "group";
      if (isGrouped) beforeGroup = null;
      remember(isGrouped);
    }
  });
  for (const name of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
    form.addEventListener(name, (event) => {
      const { elt, triggeringEvent } = event.detail.requestConfig;
      const stopped = "stopped" in elt.dataset && triggeringEvent?.type !== "click";
      if (stopped || !elt.isConnected) event.preventDefault();
    });
  }
  form.addEventListener("htmx:beforeSend", ({ detail }) => {
    if (detail.target.id === "results") wanted = detail.xhr;
  });
  form.addEventListener("htmx:beforeSwap", (event) => {
    if (event.detail.target.id === "results" && event.detail.xhr !== wanted) event.preventDefault();
  });
  form.addEventListener("htmx:afterSettle", ({ target, detail }) => {
    const cause = detail.requestConfig?.triggeringEvent;
    const wasAsked = cause?.type === "click" && cause.isTrusted; // not the first load
    if (wasAsked && document.activeElement === document.body) {
      target.querySelector("summary")?.focus({ preventScroll: true });
    }
    if (target.matches("[data-row]")) return; // each added row has an event, and the status row's is the last
    trimTail();
    describeScope();
  });
  form.addEventListener("input", ({ target }) => {
    if (target.matches("[data-ticks-all]")) for (const box of ticks()) box.checked = target.checked;
    if (target.name === "view") {
      form.elements.consumer.value = "";
      beforeGroup = null;
      show();
    }
    describeScope();
  });
  form.addEventListener("keydown", (event) => {
    // Enter would otherwise submit the form, and so drop every tick.
    const { target } = event;
    const pressed = target.type === "checkbox" ? target : document.getElementById(target.dataset.enter);
    if (event.key === "Enter" && pressed) {
      event.preventDefault();
      pressed.click();
    }
  });
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-stops]")) stop(target);
    if (target.dataset.shows) {
      const values = JSON.parse(target.dataset.shows);
      beforeGroup = { ...values, search: target.dataset.within };
      fill(values);
      show();
    }
    if (target.dataset.presses) document.getElementById(target.dataset.presses).click();
    if (target.id === "back") {
      fill(beforeGroup);
      show(true);
    }
  });
  document.addEventListener("htmx:configRequest", ({ target }) => {
    const opensDialog = target.getAttribute("hx-target") === "#dialog-body" && !target.closest("dialog");
    if (opensDialog) isGroupsJob = Boolean(target.closest(".groups"));
  });
  document.addEventListener("job-ended", () => {
    if (isHarmless() || (isGrouped && isGroupsJob)) return show(isGrouped);
    // A look touches the queue, so it is repeated only for the groups that were just acted on.
    const status = form.querySelector(":is(.messages:not(.tail), .groups) [role=status]");
    if (status) status.textContent = "A job has changed the queue since this look.";
    for (const box of form.querySelectorAll("input:checked")) box.checked = false;
    describeScope();
  });
  holdStill();
  describeScope();
  if (form.dataset.listed) wireTabs();
  showAtFirst();
}

// htmx must have seen the form before its first request.
if (form) addEventListener("load", wire);
