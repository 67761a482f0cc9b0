// Keeps the page's panel fresh without moving anything that the user holds.
const panel = document.querySelector("[data-live]");
const pulse = document.getElementById("pulse");
const pause = document.getElementById("pause");
const offline = document.getElementById("offline");
const interval = Math.min(Math.max(document.body.dataset.interval * 1000, 250), 5000);
const patience = Math.max(3 * interval, 5000);
const isPast = "past" in document.body.dataset;
let seen = {};
let answeredAt = Date.now();
let unansweredSince = null;
let asking = false;
let pressed = false;

Object.assign(Idiomorph.defaults.callbacks, {
  beforeNodeMorphed: (old) => !old.hasAttribute?.("data-static") && !holdsSelection(old),
  beforeAttributeUpdated: (name, element) =>
    name !== "open" && !(element.matches("input") && ["checked", "value"].includes(name)),
});

function holdsSelection(node) {
  const selection = getSelection();
  return node.nodeType === Node.TEXT_NODE && !selection.isCollapsed && selection.containsNode(node, true);
}

function isPaused() {
  return pause.getAttribute("aria-pressed") === "true";
}

function refresh() {
  htmx.trigger(panel, "tick");
  document.dispatchEvent(new Event("refresh"));
}

function tick() {
  if (!document.hidden && !isPaused() && !asking) refresh();
}

function showPulse() {
  const lost = unansweredSince !== null && Date.now() - unansweredSince > patience && !isPaused();
  const seconds = Math.floor((Date.now() - answeredAt) / 1000);
  pulse.className = `pulse ${lost ? "lost" : isPaused() ? "paused" : ""}`;
  pulse.textContent = lost || isPaused() ? `${lost ? "no answer" : "paused"}, ${seconds} s` : "live";
  const warning = "Queuedeck is not answering, so these figures are old. This page keeps trying.";
  if (lost === offline.hidden) Object.assign(offline, { hidden: !lost, textContent: warning });
  document.body.classList.toggle("offline", lost);
}

function showWorst(worst) {
  const [severity, count] = worst.split(" ");
  const icon = document.querySelector("link[rel=icon]");
  const title = document.title.replace(/^\(\d+ \w+\) /, "");
  document.title = severity === "ok" ? title : `(${count} ${severity}) ${title}`;
  if (icon.getAttribute("href") !== icon.dataset[severity]) icon.href = icon.dataset[severity];
}

function showBanners(answer) {
  for (const banner of document.querySelectorAll(".banner.above")) {
    const text = decodeURIComponent(answer.getResponseHeader(`X-${banner.id}`) ?? "");
    if (banner.textContent !== text) Object.assign(banner, { hidden: !text, textContent: text });
  }
}

// When a refresh removes what had the focus, the keyboard goes on from its row, and not from the top of the page.
function keepFocus() {
  let focused = null;
  document.addEventListener("focusin", ({ target }) => {
    if (target.closest("dialog")) return;
    focused = panel.contains(target) ? { target, row: target.closest("[data-row]") } : null;
  });
  addEventListener("pointerdown", () => (focused = null), true);
  const restore = () => {
    if (!focused?.row || focused.target.isConnected || document.activeElement !== document.body) return;
    const rows = [focused.row, ...panel.querySelectorAll("[data-row]")];
    rows.find((row) => row.checkVisibility())?.querySelector("a, button")?.focus({ preventScroll: true });
  };
  panel.addEventListener("htmx:afterSwap", restore);
  document.getElementById("dialog").addEventListener("close", restore);
}

function connectPanel() {
  keepFocus();
  panel.addEventListener("htmx:configRequest", ({ target, detail }) => {
    if (target !== panel) return;
    detail.path = location.pathname + location.search;
    if (seen.path === detail.path) detail.headers["X-Seen"] = seen.version;
    detail.timeout = 2 * patience;
  });
  panel.addEventListener("htmx:beforeSend", ({ target }) => {
    if (target !== panel) return;
    asking = true;
    unansweredSince ??= Date.now();
  });
  panel.addEventListener("htmx:beforeSwap", ({ target, detail }) => {
    if (target !== panel) return;
    // Under a pressed button, a swap would turn the click into one on something else.
    if (pressed) detail.shouldSwap = false;
    else if (detail.shouldSwap) {
      seen = { path: detail.requestConfig.path, version: detail.xhr.getResponseHeader("X-Version") };
      // Rows leave the page while they are reordered, and a page that shrinks loses its scroll.
      panel.style.minHeight = `${panel.offsetHeight}px`;
    }
  });
  panel.addEventListener("htmx:afterRequest", ({ target, detail }) => {
    if (target !== panel) return;
    asking = false;
    panel.style.minHeight = "";
    // An open dialog may be showing the job that deleted this queue, with its undo.
    if (detail.xhr.status === 404 && !document.querySelector("dialog[open]")) location.reload();
    if (detail.xhr.status === 404) unansweredSince = null;
    if (!detail.successful) return;
    answeredAt = Date.now();
    unansweredSince = null;
    showBanners(detail.xhr);
    if (!isPast) showWorst(detail.xhr.getResponseHeader("X-Worst"));
  });
  for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "dragend"]) {
    addEventListener(name, () => (pressed = name === "pointerdown"), true);
  }
  document.addEventListener("changed", refresh);
  document.querySelector("[data-filter]")?.addEventListener("input", ({ target }) => {
    const address = new URL(location);
    address.searchParams.delete("page");
    if (target.value) address.searchParams.set("q", target.value);
    else address.searchParams.delete("q");
    history.replaceState(null, "", address);
    refresh();
  });
  // Sorting keeps the scroll and the focus. A click with a modifier still opens the link.
  panel.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-in-place]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.replaceState(null, "", link.href);
    refresh();
  });
  document.querySelector(".filter")?.addEventListener("submit", (event) => {
    event.preventDefault();
    panel.querySelector("tr[data-row] a")?.focus();
  });
}

function keepLive() {
  pulse.hidden = pause.hidden = false;
  pause.addEventListener("click", () => {
    pause.setAttribute("aria-pressed", !isPaused());
    showPulse();
    tick();
  });
  document.addEventListener("visibilitychange", () => {
    unansweredSince = null;
    tick();
  });
  setInterval(tick, interval);
  setInterval(showPulse, 500);
}

if (panel) connectPanel();
if (panel && !isPast) keepLive();

document.addEventListener("pointerover", ({ target }) => {
  const at = target.dataset?.at;
  if (at) target.title = new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
});
