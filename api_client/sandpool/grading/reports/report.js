// Students' text reaches the page only through textContent, and through the escaped templates.
const body = document.querySelector("tbody");
const rows = [...body.rows];
const dialog = document.querySelector("dialog");
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

body.addEventListener("click", ({ target }) => {
  if (!target.dataset.panel) return;
  const test = document.querySelector("thead tr").cells[target.closest("td").cellIndex];
  const student = target.closest("tr").querySelector("bdi").textContent;
  const panel = document.getElementById(`panel-${target.dataset.panel}`);
  dialog.querySelector("h2").textContent = `${student}: ${test.title}`;
  dialog.querySelector("#failure").replaceChildren(panel.content.cloneNode(true));
  dialog.querySelector("#input").hidden = !test.dataset.input;
  dialog.querySelector("#input pre").textContent = test.dataset.input;
  dialog.showModal();
});

dialog.addEventListener("click", ({ target, clientX: x, clientY: y }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
});

document.getElementById("filter").addEventListener("input", ({ target }) => {
  for (const row of rows) row.hidden = !plain(row.cells[0].textContent).includes(plain(target.value));
});

document.getElementById("order").addEventListener("change", ({ target }) => {
  body.append(...[...rows].sort((a, b) => target.value * (a.dataset.score - b.dataset.score)));
});
