// The messages form: its place in the URL, ticks, and stopping a search.
const form = document.getElementById("browse");
const IN_ADDRESS = ["view", "consumer", "search", "start", "by"];
const TAIL_ROWS = 1000;

function show() {
  document.getElementById("show").click();
}

function ticks() {
  return [...form.querySelectorAll("[name=ids]")];
}

function describeScope() {
  const { view, consumer, search } = form.elements;
  const pending = view?.value.startsWith("pending");
  const ticked = ticks().filter((box) => box.checked).length;
  const scope = document.getElementById("scope");
  const narrowed = search.value.trim() || (pending && consumer.value);
  if (scope) scope.textContent = ticked ? `${ticked} ticked:` : narrowed ? "All matching:" : "All:";
  if (consumer) consumer.hidden = !pending;
  const all = form.querySelector("[data-ticks-all]");
  if (all) all.checked = ticked > 0 && ticked === ticks().length;
  for (const each of form.querySelectorAll("[data-changes]")) each.hidden = Boolean(view) && !pending;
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
    if (target.matches("#show, #group")) remember(target.id === "group");
    if (target.matches("[data-sends-text]")) {
      detail.parameters.text = target.closest("details").querySelector("pre").textContent;
    }
  });
  for (const name of ["htmx:beforeRequest", "htmx:beforeSwap"]) {
    form.addEventListener(name, (event) => {
      const { elt, triggeringEvent } = event.detail.requestConfig;
      const stopped = "stopped" in elt.dataset && triggeringEvent?.type !== "click";
      if (stopped || !elt.isConnected) event.preventDefault();
    });
  }
  form.addEventListener("htmx:afterSettle", ({ target, detail }) => {
    const cause = detail.requestConfig?.triggeringEvent;
    const wasAsked = cause?.type === "click" && cause.isTrusted; // not the first load
    if (wasAsked && document.activeElement === document.body) {
      target.querySelector("summary")?.focus({ preventScroll: true });
    }
    for (const time of form.querySelectorAll("[data-clock]:empty")) {
      time.textContent = new Date(time.dataset.at * 1000).toLocaleTimeString();
    }
    trimTail();
    describeScope();
  });
  form.addEventListener("input", ({ target }) => {
    if (target.matches("[data-ticks-all]")) for (const box of ticks()) box.checked = target.checked;
    if (target.name === "view") {
      form.elements.consumer.value = "";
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
      for (const [name, value] of Object.entries(JSON.parse(target.dataset.shows))) {
        if (form.elements[name]) form.elements[name].value = value;
      }
      show();
    }
  });
  document.addEventListener("job-ended", () => {
    if (form.matches("[data-harmless]")) return show();
    // A look touches the queue, so it is never repeated unasked.
    const status = form.querySelector(".messages:not(.tail) [role=status]");
    if (status) status.textContent = "A job has changed the queue since this look.";
    for (const box of form.querySelectorAll("input:checked")) box.checked = false;
    describeScope();
  });
  holdStill();
  describeScope();
  if (form.matches("[data-harmless]")) document.getElementById(form.elements.by?.value ? "group" : "show").click();
}

// htmx must have seen the form before its first request.
if (form) addEventListener("load", wire);
