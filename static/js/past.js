// Times are typed and shown in the browser's zone.
const format = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });

function short(date) {
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit", second: "2-digit" });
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
