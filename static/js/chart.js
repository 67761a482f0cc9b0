// A queue's history, with marks for findings and jobs.
const box = document.getElementById("chart");
const MARK_COLOURS = { job: "accent", critical: "critical", warning: "warning", cleared: "good" };
const HEIGHT = 160;
let seconds = Number(new URL(location).searchParams.get("span")) || 900;
let marks = [];
let plot;
let loadedAt = 0;

function colour(name) {
  // A canvas cannot read CSS variables, so an element resolves each one.
  box.style.caretColor = `var(--${name})`;
  return getComputedStyle(box).caretColor;
}

function drawMarks({ ctx, bbox }) {
  const size = 4 * devicePixelRatio;
  ctx.save();
  for (const mark of marks) {
    const x = Math.min(plot.valToPos(mark.at, "x", true), bbox.left + bbox.width);
    ctx.strokeStyle = ctx.fillStyle = colour(MARK_COLOURS[mark.kind]);
    ctx.setLineDash(mark.kind === "job" ? [] : [size / 2, size]);
    ctx.lineWidth = devicePixelRatio;
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    ctx.fill(new Path2D(`M${x - size} ${bbox.top - size}h${2 * size}L${x} ${bbox.top + size / 2}z`));
  }
  ctx.restore();
}

function nameMarks({ cursor }) {
  const near = marks.filter((mark) => Math.abs(plot.valToPos(mark.at, "x") - cursor.left) < 8);
  const hint = marks.length ? "Lines mark jobs and findings; point at one." : "";
  box.querySelector(".mark").textContent = near.map((mark) => mark.text).join(" · ") || hint;
}

function create(data) {
  const area = box.querySelector(".plot");
  const axis = { stroke: () => colour("muted"), ticks: { show: false }, font: "11px system-ui, sans-serif" };
  const line = (label, name, more) => ({ label, stroke: () => colour(name), width: 1.6, points: { size: 3 }, ...more });
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const clock = (at) =>
    new Date(at * 1000).toLocaleString([], seconds > 86400 ? { weekday: "short", hour: "numeric" } : { timeStyle: "short" });
  const options = {
    width: area.clientWidth,
    height: HEIGHT,
    padding: [12, 8, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: { y: { range: (_, low, high) => [0, Math.max(4, high * 1.1)] } },
    axes: [
      { ...axis, size: 26, space: 90, grid: { show: false }, values: (_, ticks) => ticks.map(clock) },
      {
        ...axis,
        size: 44,
        incrs: [...Array(30).keys()].map((n) => [1, 2, 5][n % 3] * 10 ** Math.floor(n / 3)),
        grid: { stroke: () => colour("line"), width: 1 },
        values: (_, ticks) => ticks.map(compact.format),
      },
    ],
    series: [
      { label: "Time", value: (_, at) => (at ? new Date(at * 1000).toLocaleString() : "–") },
      line(box.dataset.first, "accent", { fill: () => colour("accent").replace(")", ", 0.12)") }),
      line("In flight", "muted", { dash: [4, 3] }),
    ],
    hooks: { draw: [drawMarks], setCursor: [nameMarks] },
  };
  plot = new uPlot(options, data, area);
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: HEIGHT })).observe(area);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
}

async function load() {
  const asked = seconds;
  loadedAt = Date.now();
  for (const button of box.querySelectorAll("[data-seconds]")) {
    button.setAttribute("aria-pressed", Number(button.dataset.seconds) === seconds);
  }
  const response = await fetch(`${box.dataset.history}?seconds=${seconds}`).catch(() => null);
  if (!response?.ok || asked !== seconds) return; // the page's watchdog reports an outage
  const history = await response.json();
  const data = [history.series.at, history.series.ready, history.series.in_flight];
  marks = history.marks;
  if (plot) plot.setData(data);
  else create(data);
}

if (box) {
  box.addEventListener("click", ({ target }) => {
    if (!target.dataset.seconds) return;
    const address = new URL(location);
    address.searchParams.set("span", (seconds = Number(target.dataset.seconds)));
    history.replaceState(null, "", address);
    load();
  });
  document.addEventListener("refresh", () => Date.now() - loadedAt > (seconds > 3600 ? 60000 : 4500) && load());
  document.addEventListener("job-ended", load);
  load();
}
