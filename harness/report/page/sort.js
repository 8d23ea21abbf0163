// Sorts a table by the column whose heading was chosen. Rows without a value stay last either way.
document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const table = heading.closest("table");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const numeric = heading.classList.contains("n");
  const key = (row) => {
    const cell = row.cells[heading.cellIndex];
    if (!cell || cell.colSpan > 1) return null;
    if (numeric) return "v" in cell.dataset ? Number(cell.dataset.v) : null;
    return cell.textContent || null;
  };
  const compare = (first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (numeric ? a - b : a.localeCompare(b, "en", { numeric: true }));
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(compare));
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
});
