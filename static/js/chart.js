// A queue's history, with marks for findings and jobs. Dragging zooms, and a click goes to that time.
const box = document.getElementById("chart");
const area = box?.querySelector(".plot");
const MARK_COLOURS = { job: "accent", critical: "critical", warning: "warning", cleared: "good" };
const GAP_NAMES = { "not-watching": "Queuedeck was not watching", "internal-error": "Queuedeck itself failed" };
const HINT = "Drag to zoom. Click to see that moment.";
const HEIGHT = 160;
const STEP = 5;
const SHORTEST = 30;
const WEEK = 604800;
const DRAG_PIXELS = 6;
const openedAt = Date.now();
let loaded = { series: { at: [] }, marks: [], gaps: [] };
let plot;
let loadedAt = 0;
let loads = 0;

// By the server's clock, which the browser's may differ from.
function now() {
  return Number(box.dataset.now) + (Date.now() - openedAt) / 1000;
}

// What the address asks for, or else the page. With no `until` it runs until now.
function range() {
  const asked = (name) => Number(new URL(location).searchParams.get(name)) || undefined;
  const { since, until, shown } = box.dataset;
  if (asked("since")) return { since: asked("since"), until: asked("until"), isZoomed: true };
  if (since && !asked("span")) return { since: Number(since), until: Number(until) || undefined };
  const seconds = asked("span") ?? 900;
  if (!shown && !until) return { seconds };
  const middle = Number(shown) || (Number(since) + Number(until)) / 2;
  return { seconds, until: Math.min(middle + seconds / 2, now()) };
}

function edges() {
  const { seconds, since, until = now() } = range();
  return [since ?? until - seconds, until];
}

function withQuery(address, changes) {
  const changed = new URL(address, location);
  for (const [name, value] of Object.entries(changes)) {
    if (value) changed.searchParams.set(name, value);
    else changed.searchParams.delete(name);
  }
  return changed;
}

function show({ since, until, span = new URL(location).searchParams.get("span") }) {
  history.pushState(null, "", withQuery(location, { since, until, span }));
  load();
}

function zoomTo(middle, seconds) {
  const length = Math.min(Math.max(seconds, SHORTEST), WEEK);
  const until = Math.min(Math.max(middle + length / 2, now() - WEEK + length), now());
  show({ since: Math.floor(until - length), until: Math.ceil(until) });
}

function zoom(way, middle) {
  const [since, until] = edges();
  if (way === "reset") show({ span: box.dataset.since ? null : undefined });
  else zoomTo(middle ?? (since + until) / 2, (until - since) * (way === "in" ? 1 / 3 : 3));
}

async function fetchHistory({ seconds, since, until }) {
  const address = withQuery(box.dataset.history, { seconds, since, until, group: box.dataset.group });
  const response = await fetch(address).catch(() => null); // the page's watchdog reports an outage
  return response?.json().catch(() => null);
}

// The highest of the points that reach into the range, and of equals the nearest to `at`.
function peakNear({ at: times, ready, in_flight }, at, reach) {
  const step = times[1] - times[0] || STEP;
  const height = (index) => ready[index] ?? in_flight[index];
  const distance = (index) => Math.abs(times[index] - at);
  const near = [...times.keys()].filter((index) => distance(index) <= Math.max(reach, step / 2) && height(index) !== null);
  const [index] = near.sort((a, b) => height(b) - height(a) || distance(a) - distance(b));
  return index === undefined ? null : { since: times[index], until: times[index] + step - 1 };
}

// A point may stand for half an hour, so the peak that it shows is looked for in finer history.
async function goTo(clicked, reach) {
  let point = peakNear(loaded.series, clicked, reach);
  for (let tries = 2; tries && point && point.until - point.since > STEP; tries--) {
    const finer = (await fetchHistory(point))?.series;
    point = (finer && peakNear(finer, clicked, Infinity)) ?? point;
  }
  let at = point?.since ?? clicked;
  const ends = loaded.gaps.filter((gap) => gap.since <= point?.until && at < gap.until && gap.until < point.until + 1);
  if (ends.some((gap) => gap.since <= at)) at = Math.ceil(ends.at(-1).until);
  const { since, until, isZoomed } = range();
  const span = new URL(location).searchParams.get("span");
  location.assign(withQuery(box.dataset.page, { at: Math.floor(Math.min(at, now())), span, ...(isZoomed && { since, until }) }));
}

function colour(name) {
  // A canvas cannot read CSS variables, so an element resolves each one.
  box.style.caretColor = `var(--${name})`;
  return getComputedStyle(box).caretColor;
}

function canvasX(at) {
  const { left, width } = plot.bbox;
  return Math.min(Math.max(plot.valToPos(at, "x", true), left), left + width);
}

function drawGaps({ ctx, bbox }) {
  ctx.save();
  for (const { since, until, reason } of loaded.gaps) {
    ctx.fillStyle = colour(reason === "not-watching" ? "raised" : "critical-wash");
    ctx.fillRect(canvasX(since), bbox.top, Math.max(canvasX(until) - canvasX(since), 2 * devicePixelRatio), bbox.height);
  }
  ctx.restore();
}

function drawMarks({ ctx, bbox, scales }) {
  const size = 4 * devicePixelRatio;
  ctx.save();
  const shown = Number(box.dataset.shown);
  if (shown >= scales.x.min && shown <= scales.x.max) {
    ctx.fillStyle = colour("text");
    ctx.fillRect(canvasX(shown) - devicePixelRatio, bbox.top - size, 2 * devicePixelRatio, bbox.height + size);
  }
  for (const mark of loaded.marks) {
    const x = canvasX(mark.at);
    ctx.strokeStyle = ctx.fillStyle = colour(MARK_COLOURS[mark.kind] ?? "muted");
    ctx.setLineDash(mark.kind === "job" ? [] : [size / 2, size]);
    ctx.lineWidth = devicePixelRatio;
    ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
    ctx.fill(new Path2D(`M${x - size} ${bbox.top - size}h${2 * size}L${x} ${bbox.top + size / 2}z`));
  }
  ctx.restore();
}

function nameMarks({ cursor }) {
  area.classList.toggle("pointed", cursor.left >= 0);
  const isNear = (since, until) => cursor.left >= 0 && plot.valToPos(since, "x") - 8 < cursor.left && cursor.left < plot.valToPos(until, "x") + 8;
  const names = [
    ...loaded.marks.filter((mark) => isNear(mark.at, mark.at)).map((mark) => mark.text),
    ...loaded.gaps.filter((gap) => isNear(gap.since, gap.until)).map((gap) => GAP_NAMES[gap.reason] ?? "The broker could not be read"),
  ];
  const hint = loaded.marks.length ? `${HINT} Lines mark jobs and findings.` : HINT;
  box.querySelector(".mark").textContent = [...new Set(names)].join(" · ") || hint;
}

function clocks(_, ticks, axis, space, seconds) {
  const spansDays = plot.scales.x.max - plot.scales.x.min > 86400 || now() - plot.scales.x.max > 43200;
  const parts = { hour: "numeric", minute: "2-digit", ...(seconds < 60 && { second: "2-digit" }), ...(spansDays && { weekday: "short" }) };
  const label = (at) => new Date(at * 1000).toLocaleString([], seconds >= 86400 ? { weekday: "short", day: "numeric" } : parts);
  const pixelsToEdge = (at) => ((plot.scales.x.max - at) / seconds) * space;
  return ticks.map((at) => (pixelsToEdge(at) < 28 ? "" : label(at))); // the edge would cut it off
}

// A point between two gaps has no line, so it needs a dot.
function lonePoints({ data }, series) {
  const values = data[series];
  return [...values.keys()].filter((n) => values[n] !== null && (values[n - 1] ?? values[n + 1] ?? null) === null);
}

function create(data) {
  const axis = { stroke: () => colour("muted"), ticks: { show: false }, font: "11px system-ui, sans-serif" };
  const points = (name) => ({ show: false, size: 4, fill: () => colour(name), filter: lonePoints });
  const line = (label, name, more) => ({ label, stroke: () => colour(name), width: 1.6, points: points(name), ...more });
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const options = {
    width: area.clientWidth,
    height: HEIGHT,
    padding: [12, 8, 0, 0],
    cursor: { y: false, bind: { mousedown: () => null, dblclick: () => null } },
    scales: {
      x: { range: () => [loaded.series.at[0], Math.max(loaded.series.at.at(-1), edges()[1])] },
      y: { range: (_, low, high) => [0, Math.max(4, high * 1.1)] },
    },
    axes: [
      { ...axis, size: 26, space: 100, grid: { show: false }, values: clocks },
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
      line(box.dataset.group ? "Pending" : "In flight", "muted", { dash: [4, 3] }),
    ],
    hooks: { drawClear: [drawGaps], draw: [drawMarks], setCursor: [nameMarks] },
  };
  plot = new uPlot(options, data, area);
  new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: HEIGHT })).observe(area);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  followPointer(plot.over);
  area.addEventListener("keydown", followKeys);
}

// uPlot's own dragging knows only the mouse.
function followPointer(over) {
  let from = null;
  const xOf = ({ clientX }) => Math.min(Math.max(clientX - over.getBoundingClientRect().left, 0), over.clientWidth);
  const select = (left, width) => plot.setSelect({ left, width, top: 0, height: over.clientHeight }, false);
  over.addEventListener("pointerdown", (event) => {
    from = event.isPrimary && event.button === 0 ? xOf(event) : null;
    if (from !== null) over.setPointerCapture(event.pointerId);
  });
  over.addEventListener("pointermove", (event) => {
    if (from !== null) select(Math.min(from, xOf(event)), Math.abs(xOf(event) - from));
  });
  over.addEventListener("pointerup", (event) => {
    if (from === null) return;
    const [start, end] = [from, xOf(event)].map((x) => plot.posToVal(x, "x"));
    if (Math.abs(xOf(event) - from) >= DRAG_PIXELS) zoomTo((start + end) / 2, Math.abs(end - start));
    else goTo(start, plot.posToVal(from + (event.pointerType === "touch" ? 10 : 3), "x") - start);
  });
  over.addEventListener("lostpointercapture", () => {
    from = null;
    select(0, 0);
  });
}

function followKeys(event) {
  const times = loaded.series.at;
  const index = plot.cursor.idx ?? times.findLastIndex((at) => at <= (Number(box.dataset.shown) || Infinity));
  const stride = event.shiftKey ? 10 : 1;
  const actions = {
    ArrowLeft: () => moveCursor(index - stride),
    ArrowRight: () => moveCursor(index + stride),
    Home: () => moveCursor(0),
    End: () => moveCursor(times.length),
    "+": () => zoom("in", times[index]),
    "=": () => zoom("in", times[index]),
    "-": () => zoom("out"),
    0: () => zoom("reset"),
    Enter: () => goTo(times[Math.max(index, 0)], 0),
  };
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
}

function moveCursor(wanted) {
  const { at, ready } = loaded.series;
  const index = Math.min(Math.max(wanted, 0), at.length - 1);
  plot.setCursor({ left: plot.valToPos(at[index], "x"), top: 0 });
  Object.assign(area, {
    ariaValueMax: at.length - 1,
    ariaValueNow: index,
    ariaValueText: `${new Date(at[index] * 1000).toLocaleString()}: ${ready[index] ?? "not known"}`,
  });
}

async function load() {
  const [asked, number] = [range(), ++loads];
  loadedAt = Date.now();
  for (const button of box.querySelectorAll("[data-seconds]")) {
    button.setAttribute("aria-pressed", Number(button.dataset.seconds) === asked.seconds);
  }
  const isReset = !asked.isZoomed && !(box.dataset.since && asked.seconds);
  box.querySelector("[data-zoom=reset]").hidden = isReset;
  const answer = await fetchHistory(asked);
  if (!answer || number !== loads) return;
  Object.assign(box.querySelector(".error"), { textContent: answer.detail ?? "", hidden: Boolean(answer.series) });
  if (!answer.series) return;
  const pointedAt = area.matches(":focus-visible") && loaded.series.at[plot?.cursor.idx];
  loaded = answer;
  const data = [answer.series.at, answer.series.ready, answer.series.in_flight];
  if (plot) plot.batch(() => plot.setData(data));
  else create(data);
  if (pointedAt) moveCursor(answer.series.at.findLastIndex((at) => at <= pointedAt));
  nameMarks(plot);
}

function follow() {
  const [since, until] = edges();
  if (!range().until && Date.now() - loadedAt > (until - since > 3700 ? 60000 : 4500)) load();
}

if (box) {
  box.addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.seconds) show({ span: dataset.seconds });
    else if (dataset.zoom) zoom(dataset.zoom);
  });
  addEventListener("popstate", load);
  document.addEventListener("refresh", follow);
  document.addEventListener("job-ended", load);
  load();
}
