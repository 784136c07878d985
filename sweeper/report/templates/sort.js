for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  const words = new Intl.Collator("en", { numeric: true });
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const rows = [...table.tBodies[0].rows].sort((one, other) => {
        const [a, b] = [one.cells[column], other.cells[column]];
        const numeric = "order" in a.dataset && "order" in b.dataset;
        return sign * (numeric ? a.dataset.order - b.dataset.order : words.compare(a.textContent, b.textContent));
      });
      table.tBodies[0].append(...rows);
    });
  });
}
