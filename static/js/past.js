// Times are typed and shown in the browser's zone.
const format = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });
const clock = { hour: "numeric", minute: "2-digit", second: "2-digit" };
const today = new Intl.DateTimeFormat([], clock);
const otherDay = new Intl.DateTimeFormat([], { month: "short", day: "numeric", ...clock });

function short(date) {
  return (date.toDateString() === new Date().toDateString() ? today : otherDay).format(date);
}

function showTimes(within) {
  for (const time of within.querySelectorAll("time[data-clock]")) {
    const date = new Date(time.dataset.clock * 1000);
    const text = "short" in time.dataset ? short(date) : format.format(date);
    if (time.textContent !== text) time.textContent = text;
  }
}

showTimes(document);
// More rows of a table come with an event each, and the whole page must not be gone through for each.
document.addEventListener("htmx:afterSwap", ({ target }) => showTimes(target.matches("tr") ? target : document));
for (const zone of document.querySelectorAll(":is(.when-form, .range) [name=zone]")) {
  zone.value = format.resolvedOptions().timeZone;
}
