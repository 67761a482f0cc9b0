// Times are typed and shown in the browser's zone.
const format = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });
const clock = { hour: "numeric", minute: "2-digit", second: "2-digit" };
const today = new Intl.DateTimeFormat([], clock);
const otherDay = new Intl.DateTimeFormat([], { month: "short", day: "numeric", ...clock });

function short(date) {
  return (date.toDateString() === new Date().toDateString() ? today : otherDay).format(date);
}

function showTimes() {
  for (const time of document.querySelectorAll("time[data-clock]")) {
    const date = new Date(time.dataset.clock * 1000);
    const text = "short" in time.dataset ? short(date) : format.format(date);
    if (time.textContent !== text) time.textContent = text;
  }
}

showTimes();
document.addEventListener("htmx:afterSwap", showTimes);
for (const zone of document.querySelectorAll(":is(.when-form, .range) [name=zone]")) {
  zone.value = format.resolvedOptions().timeZone;
}
