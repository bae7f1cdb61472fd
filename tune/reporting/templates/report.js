// The page is whole without this script. It adds a switch for the theme, sorting, filtering, pointing and pinning.
const theme = document.getElementById("theme");
const system = matchMedia("(prefers-color-scheme: dark)");
const chosen = document.documentElement.style;
const isDark = () => (chosen.colorScheme ? chosen.colorScheme === "dark" : system.matches);
const nameTheme = () => (theme.textContent = isDark() ? "Light theme" : "Dark theme");
nameTheme();
theme.hidden = false;
system.addEventListener("change", nameTheme);
theme.addEventListener("click", () => {
  chosen.colorScheme = isDark() ? "light" : "dark";
  nameTheme();
});

const board = document.querySelector("#leaderboard table");
if (board) {
  const headings = [...board.tHead.rows[0].cells];
  const body = board.tBodies[0];
  const rows = [...body.rows];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const filter = document.getElementById("filter");
  const pane = board.parentNode;
  const buttonOf = (row) => row.cells[1].firstChild;

  // The rows are one stop for the Tab key. The arrow keys move among them.
  let tabStop;
  const makeTabStop = (row) => {
    if (tabStop) tabStop.tabIndex = -1;
    tabStop = buttonOf(row);
    tabStop.tabIndex = 0;
  };
  for (const row of rows) Object.assign(buttonOf(row), { tabIndex: -1, ariaPressed: "false" });

  // Laying out thousands of rows takes seconds, so they appear as they are scrolled to.
  const batch = 200;
  let matching, shown;
  const showMore = () => {
    for (const row of matching.slice(shown, (shown += batch))) row.hidden = false;
  };
  const showFirst = () => {
    const wanted = filter.value.trim().toLowerCase();
    const numbers = /^trials?[\s,]*\d[\d\s,]*$/.test(wanted) && wanted.match(/\d+/g).map(Number);
    const fits = (row) =>
      numbers
        ? numbers.includes(Number(row.dataset.trial))
        : [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    matching = [...body.rows].filter(fits);
    for (const row of rows) row.hidden = true;
    shown = pane.scrollTop = 0;
    showMore();
    if (matching.length) makeTabStop(matching[0]);
    const all = `${rows.length} trial${rows.length > 1 ? "s" : ""}`;
    document.getElementById("count").value = wanted ? `${matching.length} of ${all}` : all;
  };
  showFirst();
  body.classList.add("managed");
  filter.addEventListener("input", showFirst);
  pane.addEventListener("scroll", () => {
    if (pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) showMore();
  });

  const compare = (a, b) =>
    a.dataset.value && b.dataset.value
      ? a.dataset.value - b.dataset.value
      : collator.compare(a.textContent, b.textContent);

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const reverse = { ascending: "descending", descending: "ascending" };
      const order = reverse[heading.getAttribute("aria-sort")] ?? heading.dataset.first ?? "ascending";
      const sign = order === "ascending" ? 1 : -1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", order);
      const cells = rows.map((row) => row.cells[column]);
      // Empty cells go last in both directions, and ties keep the leaderboard's order.
      cells.sort((a, b) => !a.textContent - !b.textContent || sign * compare(a, b));
      body.replaceChildren(...cells.map((cell) => cell.parentNode));
      showFirst();
    });
  });

  const trialOf = (element) => element?.closest("[data-trial]")?.dataset.trial;
  const rowOf = (trial) => rows.find((row) => row.dataset.trial === trial);
  const mark = (name, trial) => {
    for (const element of document.querySelectorAll(`.${name}`)) element.classList.remove(name);
    for (const element of document.querySelectorAll(`[data-trial="${trial}"]`)) element.classList.add(name);
  };
  const factsOn = (trial) =>
    [...rowOf(trial).cells]
      .map((cell, column) => cell.textContent && `${headings[column].textContent}: ${cell.textContent}`)
      .slice(1)
      .filter(Boolean);

  const tip = document.getElementById("tip");
  document.addEventListener("pointerover", (event) => {
    const trial = event.pointerType === "touch" ? undefined : trialOf(event.target);
    mark("pointed", trial);
    tip.hidden = !trial || board.contains(event.target);
    if (tip.hidden) return;
    tip.textContent = factsOn(trial).join("\n");
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
  });

  const bar = document.getElementById("pin");
  let pinned;
  const pin = (trial) => {
    if (pinned) buttonOf(rowOf(pinned)).ariaPressed = "false";
    pinned = trial;
    mark("pinned", trial);
    document.body.classList.toggle("pinning", Boolean(trial));
    bar.hidden = !trial;
    if (!trial) return;
    buttonOf(rowOf(trial)).ariaPressed = "true";
    bar.lastChild.textContent = `Trial ${trial} is pinned\n${factsOn(trial).slice(1).join(" · ")}`;
  };
  // A finger, or a mouse, seldom lands exactly on a thin line.
  const trialNear = ({ clientX: x, clientY: y }) => {
    for (const reach of [1, 2, 3, 4, 6, 8, 10, 12])
      for (let turn = 0; turn < 2 * Math.PI; turn += Math.PI / 4) {
        const trial = trialOf(document.elementFromPoint(x + reach * Math.cos(turn), y + reach * Math.sin(turn)));
        if (trial) return trial;
      }
  };
  document.addEventListener("click", (event) => {
    const inChart = event.target.closest("svg");
    const trial = trialOf(event.target) ?? (inChart ? trialNear(event) : undefined);
    if (trial || inChart) pin(trial === pinned ? undefined : trial);
  });
  bar.firstChild.addEventListener("click", () => pin(undefined));
  document.addEventListener("keydown", (event) => event.key === "Escape" && pin(undefined));
  filter.addEventListener("keydown", (event) => event.key === "Enter" && pin(matching[0]?.dataset.trial));
  body.addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const next = step && matching[matching.indexOf(event.target.closest("tr")) + step];
    if (!next) return;
    event.preventDefault();
    if (next.hidden) showMore();
    makeTabStop(next);
    tabStop.focus();
    if (pinned) pin(next.dataset.trial);
  });

  // MLflow shows the page in a frame that may not download. It has trials.csv among the run's artifacts.
  document.getElementById("export").hidden = self !== top;
}
