// Draws each table that figures.py describes. Only one page of rows is in the document at a time.
const PAGE_ROWS = 12

const byText = new Intl.Collator("en", { numeric: true }).compare

class DataTable {
  constructor(part) {
    Object.assign(this, dataOf(part))
    this.body = part.querySelector("tbody")
    this.status = part.querySelector("output")
    this.headings = [...part.querySelectorAll("th")]
    this.field = part.querySelector("input")
    this.turners = [...part.querySelectorAll("[data-step]")]
    this.texts = this.rows.map(row => row.filter(cell => typeof cell === "string").join("\n").toLowerCase())

    this.field.oninput = () => this.filter()
    this.headings.forEach((heading, column) => {
      heading.onclick = () =>
        this.sort(column, column === this.sorted_by ? !this.isDescending : this.columns[column].kind !== "text")
    })
    for (const button of this.turners) button.onclick = () => this.turnTo(this.page + Number(button.dataset.step))
    this.sort(this.sorted_by, true)
  }

  sort(column, isDescending) {
    Object.assign(this, { sorted_by: column, isDescending })
    this.headings.forEach((heading, each) =>
      heading.setAttribute("aria-sort", each !== column ? "none" : isDescending ? "descending" : "ascending"))
    const compare = this.columns[column].kind === "text" ? byText : (a, b) => (a > b) - (a < b)
    const [cells, sign] = [this.rows.map(row => row[column]), isDescending ? -1 : 1]
    // An unknown amount comes last, whichever way the column runs.
    this.order = [...cells.keys()].sort(
      (a, b) => (cells[a] === null) - (cells[b] === null) || sign * compare(cells[a], cells[b]))
    this.filter()
  }

  filter() {
    const words = this.field.value.toLowerCase().split(/\s+/)
    this.matches = this.order.filter(row => words.every(word => this.texts[row].includes(word)))
    this.turnTo(0)
  }

  turnTo(page) {
    this.page = page
    const first = page * PAGE_ROWS
    const shown = this.matches.slice(first, first + PAGE_ROWS)
    this.body.replaceChildren(...shown.map(row => this.line(row)))
    const [from, to, all] = [first + 1, first + shown.length, this.matches.length].map(AMOUNTS.number)
    this.status.value = shown.length ? `${from} to ${to} of ${all}` : `No ${this.noun} match`
    this.turners[0].disabled = page === 0
    this.turners[1].disabled = first + PAGE_ROWS >= this.matches.length
  }

  line(row) {
    const cells = this.rows[row].map((value, column) => {
      const format = AMOUNTS[this.columns[column].kind] ?? String
      let content = element("bdi", "", value === null ? "–" : format(value))
      if (column === 0 && row in this.links) content = Object.assign(element("a", "", content), { href: `#${this.links[row]}` })
      return element("td", this.headings[column].className, content)
    })
    return element("tr", "", ...cells)
  }
}

for (const part of document.querySelectorAll(".data-table")) new DataTable(part)
