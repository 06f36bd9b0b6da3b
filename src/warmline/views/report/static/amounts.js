// Formats amounts as warmline's other screens do, by the kind of a column or the unit of a chart.
const inEnglish = options => new Intl.NumberFormat("en-US", options).format
const inDollars = digits =>
  inEnglish({ style: "currency", currency: "USD", minimumFractionDigits: digits, signDisplay: "negative" })
const [wholeDollars, cents, tenthsOfCents] = [0, 2, 3].map(inDollars)
const compact = inEnglish({ notation: "compact" })

const AMOUNTS = {
  number: inEnglish({}),
  share: inEnglish({ style: "percent", minimumFractionDigits: 1 }),
  tokens: amount => compact(amount).replace("K", "k"),
  dollars: usd => (Math.abs(usd) >= 0.0005 && Math.abs(usd) < 0.01 ? tenthsOfCents : cents)(usd).replace("-", "−"),
}

// Text enters the page only through here, so it can never become markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className })
  made.append(...children)
  return made
}

const dataOf = part => JSON.parse(part.querySelector("script").textContent)
