// What the mod tells Python about the session.
import assert from "node:assert/strict"
import { test } from "node:test"
import { open } from "./session.js"

async function afterOneTurn(step) {
  const session = await open()
  await session.request(step)
  await session.endTurn()
  return session
}

async function typeCommand(session, command, answer) {
  await session.fire("command.run", { command })
  const content = [{ text: `<local-command-stdout>${answer}` }]
  if (answer) await session.fire("session.append", { door: "command", message: { content } })
}

test("a report has a request's times and shape, and none of its text", async () => {
  const session = await open()
  const start = session.now
  session.draft = "a secret draft"
  await session.fire("prompt.submit", { text: "a secret prompt", origin: { kind: "composer" } })
  const toolUses = [{ input: "a secret argument" }]
  await session.request({ answer: "a secret reply", toolUses, during: () => session.pass(4) })
  await session.request({ answer: " " })
  await session.endTurn()

  const [first, second] = session.notes("request")
  assert.deepEqual([first.start, first.end], [start, start + 4])
  const flags = (note) => Object.keys(note).filter((key) => note[key] === true)
  assert.deepEqual(flags(first).sort(), ["by_person", "calls_tool", "has_text", "is_opening"])
  assert.deepEqual(flags(second), ["follows_tool"])
  assert.equal(session.reports[0].has_draft, true)
  assert.doesNotMatch(JSON.stringify(session.commands), /secret/)
})

test("a typed prompt and an answered dialog count as a person, and a cron prompt does not", async () => {
  const session = await open()
  for (const kind of ["composer", "cron", "sdk"]) {
    await session.fire("prompt.submit", { origin: { kind } })
    await session.request()
  }
  for (const statuses of [["idle", "busy"], ["waiting", "busy"]]) {
    for (const status of statuses) await session.fire("session.state", { status })
    await session.request()
  }
  await session.endTurn()
  const byPerson = session.notes("request").map((note) => note.by_person)
  assert.deepEqual(byPerson, [true, false, true, false, true])
})

const switchModel = (to_model) => (session) =>
  session.fire("classic.PostModelSwitch", { from_model: "opus", to_model })
const CHANGES = [
  ["a switch of model", switchModel("sonnet"), "model_changed"],
  ["a switch to the same model", switchModel("opus")],
  ["a rewind", (session) => session.fire("session.load"), "rewound"],
  ["/clear", (session) => session.fire("session.end", { reason: "clear" }), "closed"],
  ["another effort", (s) => typeCommand(s, "effort", "Set effort level to low"), "setting_changed"],
  ["the same effort", (session) => typeCommand(session, "effort", "Set effort level to high")],
  ["/effort left with Esc", (session) => typeCommand(session, "effort", "Cancelled")],
  ["/login left with Esc", (session) => typeCommand(session, "login", "Login interrupted")],
  ["/login with no answer", (session) => typeCommand(session, "login"), "account_changed"],
  ["any other command", (session) => typeCommand(session, "cost", "Total cost")],
]
for (const [name, change, reason] of CHANGES) {
  test(`${name} ${reason ? "halts" : "does not halt"} the beats`, async () => {
    const session = await afterOneTurn({ effort: "high" })
    await change(session)
    await session.pass(10)
    assert.deepEqual(session.halts(), reason ? [`main ${reason}`] : [])
  })
}

test("Python knows for as long as the login dialog is open", async () => {
  const session = await afterOneTurn()
  await session.fire("command.run", { command: "login" }, () => session.pass(30))
  await session.pass(1)
  assert.deepEqual(session.reports.map((report) => report.is_logging_in), [false, true, false])
})

test("only a request that began after a halt, and ran to its end, lifts it", async () => {
  const session = await afterOneTurn()
  await session.request({ during: () => switchModel("sonnet")(session) })
  await session.request({ stopReason: undefined })
  await session.request()
  await session.pass(20)
  const kinds = session.notes().map((note) => note.kind)
  assert.deepEqual(kinds.slice(2), ["halt", "request", "halt", "request", "halt", "request"])
})

test("a skill's turn halts the beats only if it ran on another model", async () => {
  const session = await afterOneTurn()
  for (const [model, halts] of [[session.model, []], ["haiku", ["main one_off_settings"]]]) {
    await session.fire("skill.prompt", { frontmatter: { model } })
    await session.request({ model })
    await session.endTurn()
    assert.deepEqual(session.halts(), halts)
  }
})

test("a subagent has finished once it no longer waits on work of its own", async () => {
  const session = await afterOneTurn({ agentId: "a1" })
  session.agents = [{ id: "a1", status: "waiting" }]
  await session.endTurn("a1")
  assert.deepEqual([session.reports.at(-1).parked, session.halts()], [["a1"], []])

  session.agents = [{ id: "a1", status: "completed" }]
  await session.endTurn()
  assert.deepEqual([session.reports.at(-1).parked, session.halts()], [[], ["a1 finished"]])
})

test("the client's own renewal is noted once, and a request's is not", async () => {
  const session = await afterOneTurn()
  const renew = async (at, usd) => {
    session.usage = { promptCache: { ttl: "5m", expiresAt: (at + 300) * 1000 }, cost: { usd } }
    await session.fire("classic.SubagentStop", { agent_type: "" })
    await session.pass(1)
  }
  const { end } = session.notes("request")[0]
  await renew(end, 1)
  await session.pass(200)
  await renew(end + 200, 1.25)
  await renew(end + 200, 1.25)
  const renewals = session.notes("renewed").map((note) => [note.at, note.cost_usd])
  assert.deepEqual(renewals, [[end + 200, 0.25]])
})

test("usage limits and background jobs are passed on", async () => {
  const session = await afterOneTurn()
  const rateLimits = [{ kind: "five_hour", percentUsed: 82, resetsAt: "2027-01-15T09:00:00Z" }]
  const job = (id) => ({ id, type: "shell", command: "make" })
  await session.fire("session.measure", { changed: "rateLimits", rateLimits })
  await session.fire("classic.Stop", { background_tasks: [job("old")] })
  await session.fire("classic.Stop", { background_tasks: [job("old"), job("new")] })
  await session.pass(16)

  const { rate_limits: [limit], jobs } = session.reports.at(-1)
  assert.deepEqual([limit.percent, limit.resets_at], [82, 1_800_003_600])
  assert.deepEqual(jobs.map((each) => each.is_old), [true, false])
})
