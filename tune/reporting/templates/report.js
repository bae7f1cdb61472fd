// The page is whole without this script. It adds a switch for the theme, sorting, filtering, pointing and
// pinning. Under tune.ui it also keeps the page up to date.
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];

// In MLflow's frame there is no storage, and the choice lasts as long as the page.
const stored = (action) => {
  try {
    return action(localStorage);
  } catch {}
};
const theme = byId("theme");
const system = matchMedia("(prefers-color-scheme: dark)");
const chosen = document.documentElement.style;
chosen.colorScheme = stored((storage) => storage.getItem("warmsweep-theme")) ?? "";
const isDark = () => (chosen.colorScheme ? chosen.colorScheme === "dark" : system.matches);
const nameTheme = () => (theme.textContent = isDark() ? "Light theme" : "Dark theme");
nameTheme();
theme.hidden = false;
system.addEventListener("change", nameTheme);
theme.addEventListener("click", () => {
  chosen.colorScheme = isDark() ? "light" : "dark";
  stored((storage) => storage.setItem("warmsweep-theme", chosen.colorScheme));
  nameTheme();
});

// The cookie has the token now, so it need not show in a screenshot or a copied link.
if (location.search.startsWith("?token=")) history.replaceState(null, "", location.pathname + location.hash);

// The leaderboard's parts, which an update replaces, and what the reader has done to it, which stays.
let headings, body, rows, pane, matching, shown, tabStop, sorting, pinned;
// Laying out thousands of rows takes seconds, so they appear as they are scrolled to.
const batch = 200;
const collator = new Intl.Collator(undefined, { numeric: true });
const buttonOf = (row) => row.cells[1].firstChild;
const trialOf = (element) => element?.closest("[data-trial]")?.dataset.trial;
const rowOf = (trial) => rows.find((row) => row.dataset.trial === trial);
const facts = (row) => [...row.cells].filter((cell) => !cell.matches(".links"));

// The rows are one stop for the Tab key. The arrow keys move among them.
function makeTabStop(row) {
  if (tabStop) tabStop.tabIndex = -1;
  tabStop = buttonOf(row);
  tabStop.tabIndex = 0;
}

function showMore() {
  for (const row of matching.slice(shown, (shown += batch))) row.hidden = false;
}

// What the filter's text asks of a row: trial numbers, a comparison, or words of the legend or of a cell.
function testFor(wanted) {
  if (/^(trials?)?[\s,]*\d+([\s,]+\d*)*$/.test(wanted)) {
    const numbers = wanted.match(/\d+/g).map(Number);
    const isBare = /^\d+$/.test(wanted);
    return (row) =>
      numbers.includes(Number(row.dataset.trial)) ||
      (isBare && facts(row).some((cell) => cell.dataset.value && Number(cell.dataset.value) === numbers[0]));
  }
  const [, name, sign, number] = wanted.match(/^(.*?)\s*([<>]=?|=)\s*([-+]?[\d.]+(?:e[-+]?\d+)?)$/) ?? [];
  const names = headings.map((heading) => heading.textContent.toLowerCase());
  const column = name === "score" && !names.includes(name) ? 2 : names.indexOf(name);
  if (sign && (!name || column >= 0)) {
    const holds = (value) =>
      (sign.includes("<") && value < +number) ||
      (sign.includes(">") && value > +number) ||
      (sign.includes("=") && value === +number);
    return name
      ? (row) => holds(parseFloat(row.cells[column].dataset.value ?? row.cells[column].textContent))
      : (row) => facts(row).some((cell) => holds(parseFloat(cell.dataset.value)));
  }
  return (row) =>
    row.classList.contains(wanted === "stopped early" ? "stopped" : wanted) ||
    facts(row).some((cell) => cell.textContent.toLowerCase().includes(wanted));
}

function showFirst() {
  const wanted = byId("filter").value.trim().toLowerCase();
  matching = [...body.rows].filter(wanted ? testFor(wanted) : () => true);
  for (const row of rows) row.hidden = true;
  shown = pane.scrollTop = 0;
  showMore();
  if (matching.length) makeTabStop(matching[0]);
  const total = `${rows.length} trial${rows.length > 1 ? "s" : ""}`;
  byId("count").value = wanted ? `${matching.length} of ${total}` : total;
}

function sort() {
  const column = headings.findIndex((heading) => heading.textContent === sorting?.name);
  if (column < 0) return;
  for (const other of headings) other.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", sorting.order);
  const compare = (a, b) =>
    a.dataset.value && b.dataset.value
      ? a.dataset.value - b.dataset.value
      : collator.compare(a.textContent, b.textContent);
  const sign = sorting.order === "ascending" ? 1 : -1;
  const cells = rows.map((row) => row.cells[column]);
  // Empty cells go last in both directions, and ties keep the leaderboard's order.
  cells.sort((a, b) => !a.textContent - !b.textContent || sign * compare(a, b));
  body.replaceChildren(...cells.map((cell) => cell.parentNode));
}

function mark(name, trial) {
  for (const element of all(`.${name}`)) element.classList.remove(name);
  for (const element of all(`[data-trial="${trial}"]`)) element.classList.add(name);
}

const factsOn = (trial) =>
  facts(rowOf(trial))
    .map((cell) => cell.textContent && `${headings[cell.cellIndex].textContent}: ${cell.textContent}`)
    .slice(1)
    .filter(Boolean);

// SVG draws in the order of the page, so a pinned path moves to the end, and back afterwards.
let raised = [];
function pin(trial) {
  if (pinned && rowOf(pinned)) buttonOf(rowOf(pinned)).ariaPressed = "false";
  for (const [path, next] of raised.reverse()) path.parentNode.insertBefore(path, next);
  pinned = trial;
  mark("pinned", trial);
  raised = all("path.pinned").map((path) => [path, path.nextSibling, path.parentNode.append(path)]);
  document.body.classList.toggle("pinning", Boolean(trial));
  const bar = byId("pin");
  bar.hidden = !trial;
  if (!trial) return;
  buttonOf(rowOf(trial)).ariaPressed = "true";
  bar.children[1].textContent = `Trial ${trial} is pinned\n${factsOn(trial).slice(1).join(" · ")}`;
  bar.children[2].replaceChildren(...(rowOf(trial).querySelector(".links")?.cloneNode(true).childNodes ?? []));
}

// It scrolls the table, and not the page.
function reveal(row) {
  if (!matching.includes(row)) {
    byId("filter").value = "";
    showFirst();
  }
  while (row.hidden) showMore();
  pane.scrollTop += row.getBoundingClientRect().top - pane.getBoundingClientRect().top - pane.clientHeight / 2;
}

function takeOverTable() {
  const board = document.querySelector("#leaderboard table");
  if (!board) return;
  headings = [...board.tHead.rows[0].cells];
  body = board.tBodies[0];
  rows = [...body.rows];
  pane = board.parentNode;
  for (const row of rows) Object.assign(buttonOf(row), { tabIndex: -1, ariaPressed: "false" });
  sort();
  showFirst();
  body.classList.add("managed");
  pane.addEventListener("scroll", () => {
    if (pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) showMore();
  });
  // MLflow shows the page in a frame that may not download. It has trials.csv among the run's artifacts.
  byId("export").hidden = self !== top;
}
takeOverTable();

document.addEventListener("pointerover", (event) => {
  const trial = event.pointerType === "touch" ? undefined : trialOf(event.target);
  const tip = byId("tip");
  mark("pointed", trial);
  tip.hidden = !trial || pane.contains(event.target);
  if (tip.hidden) return;
  tip.textContent = factsOn(trial).join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
});

// A finger, or a mouse, seldom lands exactly on a thin line.
function trialNear({ clientX: x, clientY: y }) {
  for (const reach of [1, 2, 3, 4, 6, 8, 10, 12])
    for (let turn = 0; turn < 2 * Math.PI; turn += Math.PI / 4) {
      const trial = trialOf(document.elementFromPoint(x + reach * Math.cos(turn), y + reach * Math.sin(turn)));
      if (trial) return trial;
    }
}

document.addEventListener("click", (event) => {
  if (!rows || event.target.closest("a")) return;
  const heading = event.target.closest("#leaderboard th:not(.links)");
  if (heading) {
    const reverse = { ascending: "descending", descending: "ascending" };
    const order = reverse[heading.getAttribute("aria-sort")] ?? heading.dataset.first ?? "ascending";
    sorting = { name: heading.textContent, order };
    sort();
    return showFirst();
  }
  if (event.target.closest("#pin button")) return pin(undefined);
  const inChart = event.target.closest("svg");
  const trial = trialOf(event.target) ?? (inChart ? trialNear(event) : undefined);
  if (trial || inChart) pin(trial === pinned ? undefined : trial);
  if (inChart && pinned) reveal(rowOf(pinned));
});

document.addEventListener("input", (event) => event.target.id === "filter" && showFirst());
document.addEventListener("keydown", (event) => {
  if (!rows) return;
  if (event.key === "Escape") pin(undefined);
  if (event.key === "Enter" && event.target.id === "filter")
    pin((rowOf(event.target.value.trim()) ?? matching[0])?.dataset.trial);
  const step = body.contains(event.target) && { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const next = step && matching[matching.indexOf(event.target.closest("tr")) + step];
  if (!next) return;
  event.preventDefault();
  if (next.hidden) showMore();
  makeTabStop(next);
  tabStop.focus();
  if (pinned) pin(next.dataset.trial);
});

// Makes a change, and scrolls so that the section which the reader is in stays where it was.
function inPlace(change) {
  const sections = scrollY ? all("#content section[id]:not(#progress)") : [];
  const section = sections.find((one) => one.getBoundingClientRect().bottom > 0);
  const top = section?.getBoundingClientRect().top;
  change();
  const after = section && byId(section.id);
  if (after) scrollBy(0, after.getBoundingClientRect().top - top);
}

function replaceContent(content) {
  const filter = byId("filter");
  const focused = document.activeElement;
  const focusedTrial = pane?.contains(focused) && trialOf(focused);
  const place = pane && { shown, top: pane.scrollTop, left: pane.scrollLeft };
  const open = all("details").map((details) => details.open);
  const sideways = all(".plot").map((plot) => plot.scrollLeft);
  byId("content").replaceWith(content);
  if (filter) byId("filter")?.replaceWith(filter);
  all("details").forEach((details, index) => (details.open = open[index]));
  all(".plot").forEach((plot, index) => sideways[index] && (plot.scrollLeft = sideways[index]));
  takeOverTable();
  if (!place) return;
  while (shown < place.shown) showMore();
  pane.scrollTo(place.left, place.top);
  pin(pinned);
  if (focusedTrial) makeTabStop(rowOf(focusedTrial));
  if (focusedTrial || focused === filter) (focusedTrial ? tabStop : filter).focus({ preventScroll: true });
}

async function update() {
  const answer = await (await fetch("progress")).json();
  if (answer.version !== byId("content").dataset.version) {
    const page = new DOMParser().parseFromString(await (await fetch("./")).text(), "text/html");
    const content = document.adoptNode(page.getElementById("content"));
    inPlace(() => replaceContent(content));
  }
  inPlace(() => (byId("progress").innerHTML = answer.progress));
}

async function follow() {
  // An update would take away what the reader has selected.
  if (!document.hidden && (getSelection().isCollapsed || document.activeElement.id === "filter")) {
    const isUp = await update().then(() => true, () => false);
    byId("offline").hidden = isUp;
  }
  setTimeout(follow, 2000);
}
if (byId("content").dataset.version) follow();
