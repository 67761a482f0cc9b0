// Times are typed and shown in the browser's zone.
const format = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "long" });

for (const time of document.querySelectorAll("time[data-clock]")) {
  time.textContent = format.format(time.dataset.clock * 1000);
}
for (const zone of document.querySelectorAll(".when-form [name=zone]")) {
  zone.value = format.resolvedOptions().timeZone;
}

document.addEventListener("keydown", (event) => {
  const field = document.querySelector(".when-form [name=at]");
  const isBusy = event.target.closest("input, textarea, select, dialog");
  if (event.key !== "t" || !field || isBusy || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  field.focus();
});
