// The page is whole without this script. It adds sorting, filtering, and pointing at a trial.
const board = document.querySelector("#leaderboard table");
if (board) {
  const headings = [...board.tHead.rows[0].cells];
  const rows = [...board.tBodies[0].rows];
  const collator = new Intl.Collator(undefined, { numeric: true });
  const filter = document.getElementById("filter");
  const pane = board.parentNode;

  // Laying out thousands of rows takes seconds, so they appear as they are scrolled to.
  const batch = 200;
  let room;
  const show = (count) => {
    const wanted = filter.value.toLowerCase();
    const fits = (row) => [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(wanted));
    room = count;
    for (const row of [...board.tBodies[0].rows]) row.hidden = !(count > 0 && fits(row) && count--);
  };
  const showFirst = () => {
    show(batch);
    pane.scrollTop = 0;
  };
  showFirst();
  filter.addEventListener("input", showFirst);
  pane.addEventListener("scroll", () => {
    if (room < rows.length && pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) show(room + batch);
  });

  const compare = (a, b) =>
    a.dataset.value && b.dataset.value
      ? a.dataset.value - b.dataset.value
      : collator.compare(a.textContent, b.textContent);

  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const cells = rows.map((row) => row.cells[column]);
      // Empty cells go last in both directions.
      cells.sort((a, b) => !a.textContent - !b.textContent || sign * compare(a, b));
      board.tBodies[0].replaceChildren(...cells.map((cell) => cell.parentNode));
      showFirst();
    });
  });

  const tip = document.getElementById("tip");
  let pointed = [];
  document.addEventListener("mouseover", (event) => {
    const trial = event.target.closest("[data-trial]")?.dataset.trial;
    for (const element of pointed) element.classList.remove("pointed");
    pointed = trial ? document.querySelectorAll(`[data-trial="${trial}"]`) : [];
    for (const element of pointed) element.classList.add("pointed");
    tip.hidden = !trial || board.contains(event.target);
    if (tip.hidden) return;
    tip.textContent = [...rows.find((row) => row.dataset.trial === trial).cells]
      .map((cell, column) => cell.textContent && `${headings[column].textContent}: ${cell.textContent}`)
      .slice(1)
      .filter(Boolean)
      .join("\n");
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8))}px`;
  });

  // MLflow shows the page in a frame that may not download. It has trials.csv among the run's artifacts.
  document.getElementById("export").hidden = self !== top;
}
