// Draws each chart that chart.py describes. Chart.js draws the bars and axes. The tooltip is HTML,
// so that it wraps on a phone and a screen reader can speak it.
const NARROWEST_BAR_PX = 3
const FINGER_REACH_PX = 22

const colour = name => getComputedStyle(document.body).getPropertyValue(`--${name}`)

class BarChart {
  constructor(figure) {
    this.figure = figure
    this.data = dataOf(figure)
    this.format = AMOUNTS[this.data.unit]
    for (const name of ["plot", "tip", "cursor", "pointer", "pan"]) this[name] = figure.querySelector(`.${name}`)
    this.viewButtons = [...figure.querySelectorAll(".views button")]
    this.chart = new Chart(figure.querySelector("canvas"), this.config())
    this.show(this.data.first_view)
    this.listen()
  }

  config() {
    const tick = (value, _, ticks) =>
      this.data.unit === "dollars" && ticks.every(each => Number.isInteger(each.value))
        ? wholeDollars(value).replace("-", "−")
        : this.format(value)
    const axis = { stacked: true, border: { display: false } }
    const ticks = { color: () => colour("quiet"), font: { family: getComputedStyle(document.body).fontFamily } }
    return {
      type: "bar",
      options: {
        responsive: false,
        maintainAspectRatio: false,
        animation: false,
        events: [],
        layout: { padding: { top: 14 } },
        plugins: { legend: { display: false }, tooltip: { enabled: false } },
        datasets: { bar: { maxBarThickness: 64, categoryPercentage: 1, barPercentage: 0.8 } },
        scales: {
          x: { ...axis, grid: { display: false }, ticks: { ...ticks, maxRotation: 0, autoSkipPadding: 24 } },
          y: { ...axis, grid: { color: () => colour("rule") }, ticks: { ...ticks, maxTicksLimit: 6, callback: tick } },
        },
      },
    }
  }

  listen() {
    const { plot } = this
    const pointAt = event => {
      const x = event.clientX - plot.getBoundingClientRect().left
      const { min, max } = this.chart.scales.x
      const under = Math.max(min, Math.min(max, this.chart.scales.x.getValueForPixel(x)))
      this.select(event.pointerType === "mouse" ? under : (this.targetNear(x) ?? under))
    }
    plot.onpointermove = plot.onpointerdown = pointAt
    plot.onpointerleave = event => event.pointerType === "mouse" && this.select(null)
    plot.onfocus = () => this.select(this.selected ?? this.view.marked ?? 0)
    plot.onblur = () => this.select(null)
    plot.onkeydown = event => {
      const [at, last] = [this.selected ?? 0, this.view.bars.length - 1]
      const to = { ArrowLeft: Math.max(0, at - 1), ArrowRight: Math.min(last, at + 1), Home: 0, End: last, Escape: null }
      if (!(event.key in to)) return
      event.preventDefault()
      this.select(to[event.key])
    }
    this.pan.oninput = () => this.draw()
    this.viewButtons.forEach((button, view) => (button.onclick = () => this.show(view)))
    for (const button of this.figure.querySelectorAll("[data-bar]")) {
      button.onclick = () => {
        this.show(Number(button.dataset.view))
        plot.focus()
        this.select(Number(button.dataset.bar))
      }
    }
    new ResizeObserver(() => this.draw()).observe(plot)
  }

  // A finger is wider than a bar, so it gets the nearest one that is worth reading.
  targetNear(x) {
    const distance = index => Math.abs(this.chart.scales.x.getPixelForValue(index) - x)
    const isNear = index => this.view.bars[index].is_target && this.isInSight(index) && distance(index) <= FINGER_REACH_PX
    return [...this.view.bars.keys()].filter(isNear).sort((a, b) => distance(a) - distance(b))[0]
  }

  show(view) {
    this.view = this.data.views[view]
    this.viewButtons.forEach((button, each) => button.setAttribute("aria-pressed", each === view))
    const { bars } = this.view
    this.chart.data = {
      labels: bars.map(bar => bar.label),
      datasets: this.data.series.map((_, n) => ({ data: bars.map(bar => bar.values?.[n] || null) })),
    }
    // The scale covers the whole view, so that it holds still while the reader pans.
    const heights = sign => bars.map(bar => (bar.values ?? []).reduce((sum, v) => sum + Math[sign](0, v), 0))
    Object.assign(this.chart.options.scales.y, {
      suggestedMin: Math.min(...heights("min")),
      suggestedMax: Math.max(...heights("max")),
    })
    this.selected = null
    this.draw(this.view.marked ?? 0)
  }

  // Draws as many bars as fit, from where the slider is or around the given bar.
  draw(centre) {
    const { chart, pan, plot, view } = this
    if (!plot.clientWidth) return
    const fitting = Math.min(view.bars.length, Math.floor(plot.clientWidth / NARROWEST_BAR_PX))
    pan.max = view.bars.length - fitting
    pan.hidden = fitting === view.bars.length
    if (centre !== undefined) pan.value = centre - Math.floor(fitting / 2)
    Object.assign(chart.options.scales.x, { min: pan.valueAsNumber, max: pan.valueAsNumber + fitting - 1 })
    chart.data.datasets.forEach((dataset, n) => (dataset.backgroundColor = colour(this.data.series[n].colour)))
    chart.resize(plot.clientWidth, plot.clientHeight)
    chart.update("none")
    this.pointer.hidden = !this.isInSight(view.marked)
    if (!this.pointer.hidden) {
      const height = view.bars[view.marked].values.reduce((sum, value) => sum + Math.max(0, value), 0)
      this.pointer.style.left = `${chart.scales.x.getPixelForValue(view.marked)}px`
      this.pointer.style.top = `${chart.scales.y.getPixelForValue(height)}px`
    }
    this.select(this.isInSight(this.selected) ? this.selected : null)
  }

  isInSight(index) {
    const { min, max } = this.chart.scales.x
    return index !== null && index >= min && index <= max
  }

  select(index) {
    const { chart, tip, cursor } = this
    this.selected = index
    tip.hidden = cursor.hidden = index === null
    if (index === null) return
    if (!this.isInSight(index)) return this.draw(index)
    const { top, height, width } = chart.chartArea
    const x = chart.scales.x.getPixelForValue(index)
    const half = width / (chart.scales.x.max - chart.scales.x.min + 1) / 2
    Object.assign(cursor.style, { left: `${x - half}px`, width: `${2 * half}px`, top: `${top}px`, height: `${height}px` })
    tip.replaceChildren(...this.describe(this.view.bars[index]))
    // The tooltip goes beside its bar. Where it does not fit there, it goes over or under the chart.
    const left = x < chart.width / 2 ? x + half + 6 : x - half - 6 - tip.offsetWidth
    const fitsBeside = left >= 0 && left + tip.offsetWidth <= chart.width
    const fitsOver = this.plot.getBoundingClientRect().top >= tip.offsetHeight
    tip.style.left = `${Math.max(0, Math.min(fitsBeside ? left : x - tip.offsetWidth / 2, chart.width - tip.offsetWidth))}px`
    tip.style.top = `${fitsBeside ? 0 : fitsOver ? -tip.offsetHeight : chart.height}px`
  }

  describe({ title, values = [], note }) {
    const line = (className, name, amount) => element("p", className, element("span", "", name), element("b", "", this.format(amount)))
    const parts = this.data.series.flatMap((series, n) => {
      if (!values[n]) return []
      const part = line("key", series.name, values[n])
      part.style.setProperty("--hue", `var(--${series.colour})`)
      return [part]
    })
    const total = line("total", this.data.total_name, values.reduce((sum, value) => sum + value, 0))
    return [element("b", "", title), ...parts.reverse(), total, ...(note ? [element("p", "note", note)] : [])]
  }
}

const figures = [...document.querySelectorAll(".chart")]
const drawAll = () => figures.forEach(figure => figure.barChart?.draw())

// A chart in a folded part is made when that part opens.
for (const figure of figures) {
  const make = () => (figure.barChart ??= new BarChart(figure))
  const folded = figure.closest("details:not([open])")
  if (folded) folded.ontoggle = make
  else make()
}

// A canvas does not follow the style sheet, so it is drawn again for a new theme, and for paper.
matchMedia("(prefers-color-scheme: dark)").onchange = drawAll
onbeforeprint = onafterprint = event => {
  document.documentElement.classList.toggle("printing", event.type === "beforeprint")
  drawAll()
}
