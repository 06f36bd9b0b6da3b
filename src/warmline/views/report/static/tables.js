// Draws each table that figures.py describes. Only one page of rows is in the document at a time.
const PAGE_ROWS = 12

const byText = new Intl.Collator("en", { numeric: true }).compare

// Tables have days as 2026-11-21, and the rest of the page as "Sat Nov 21 2026" or "Nov 21".
const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ")
const SPELLED_DAY = new RegExp(`\\b(?:(?:mon|tue|wed|thu|fri|sat|sun),? )?(${MONTHS.join("|")})[a-z]* (\\d\\d?)\\b(?:,? (\\d{4}))?`)
const isoDay = (_, month, day, year) =>
  [year, MONTHS.indexOf(month) + 1, day].filter(Boolean).map(part => String(part).padStart(2, "0")).join("-")

// The ways in which the table might spell what was typed. It shortens a home folder to ~.
function spellings(typed) {
  const path = typed.replace(/(.)\/$/, "$1")
  return [path, path.replace(/^\/(home|users)\/[^/]+/, "~")]
}

class DataTable {
  constructor(part) {
    Object.assign(this, dataOf(part))
    this.body = part.querySelector("tbody")
    this.status = part.querySelector("output")
    this.headings = [...part.querySelectorAll("th")]
    this.field = part.querySelector("input")
    this.turners = [...part.querySelectorAll("[data-step]")]
    // Each of a row's texts is on a line of its own, the first and last included.
    const texts = (cells, row) => ["", ...cells, ...(this.keywords?.[row] ?? []), ""].filter(cell => typeof cell === "string")
    this.texts = this.rows.map((cells, row) => texts(cells, row).join("\n").toLowerCase())

    this.field.oninput = () => this.filter()
    // After Back, the browser puts the field's text back just after this event.
    addEventListener("pageshow", () => setTimeout(() => this.field.value && this.filter()))
    this.headings.forEach((heading, column) => {
      heading.onclick = () =>
        this.sort(column, column === this.sortedBy ? !this.isDescending : this.columns[column].kind !== "text")
    })
    for (const button of this.turners) button.onclick = () => this.turnTo(this.page + Number(button.dataset.step))
    this.sort(this.columns.length - 1, true)
  }

  sort(column, isDescending) {
    Object.assign(this, { sortedBy: column, isDescending })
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
    const typed = this.field.value.trim().toLowerCase()
    const whole = this.exactly(typed)
    const words = typed.replace(SPELLED_DAY, isoDay).split(/\s+/).filter(Boolean)
    const tests = whole ? [whole] : words.map(word => this.exactly(word) ?? this.startingWith(word))
    this.matches = this.order.filter(row => tests.every(test => test(this.texts[row])))
    this.turnTo(0)
  }

  // What is the whole of some cell matches only such cells, so "pi" does not find "pipeline".
  exactly(typed) {
    return spellings(typed).map(each => text => text.includes(`\n${each}\n`)).find(test => this.texts.some(test))
  }

  startingWith(typed) {
    const escaped = spellings(typed).map(each => each.replace(/[^\w]/g, "\\$&").replace(/^[a-z0-9]/, "(?<![a-z0-9])$&"))
    const pattern = new RegExp(escaped.join("|"))
    return text => pattern.test(text)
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
      if (column === 0 && (row in this.links || this.leads_to)) {
        content = Object.assign(element("a", "", content), { href: `#${this.links[row] ?? this.leads_to}` })
        if (this.leads_to) content.dataset.filter = value
      }
      return element("td", this.headings[column].className, content)
    })
    return element("tr", "", ...cells)
  }
}

for (const part of document.querySelectorAll(".data-table")) part.dataTable = new DataTable(part)

// A link with `data-filter` also filters the table that it leads to.
document.addEventListener("click", event => {
  const link = event.target.closest("a[data-filter]")
  if (!link) return
  const table = document.querySelector(`${link.hash} .data-table`).dataTable
  table.field.value = link.dataset.filter
  table.filter()
})
