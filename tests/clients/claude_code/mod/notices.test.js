// What the session shows.
import assert from "node:assert/strict"
import { test } from "node:test"
import { open } from "./session.js"

async function turn(session, orders) {
  session.orders = () => orders
  await session.request()
  await session.endTurn()
}

const draw = (session) => session.fire("ui.render", { component: "PromptHint" }, async () => "hint")
const type = (session, text) => session.fire("prompt.change", { text })

test("a calm line goes under the hint, and only trouble gets the client's warning sign", async () => {
  const session = await open()
  assert.equal(await draw(session), "hint")

  await turn(session, { line: "150k warm" })
  assert.deepEqual(await draw(session), ["hint", "warmline: 150k warm"])
  assert.equal(session.status, undefined)

  await turn(session, { line: "a beat missed", is_line_a_warning: true })
  assert.deepEqual([await draw(session), session.status], ["hint", "a beat missed"])
})

test("a surface that draws no hint gets the line as a status", async () => {
  const session = await open()
  await turn(session, { line: "150k warm" })
  assert.equal(session.status, "150k warm")
})

test("notices are shown to a person, and not in a headless run", async () => {
  for (const [isInteractive, logged] of [[true, ["It missed."]], [false, []]]) {
    const session = await open({ isInteractive })
    session.orders = (report) => ({ notices: report.events.length ? ["It missed."] : [] })
    await session.request()
    await session.pass(20)
    assert.deepEqual([session.reports.length, session.logged], [1, logged])
  }
})

test("typing into a cold session warns once for each cold spell, but not for a command", async () => {
  const session = await open()
  for (const text of ["Cold.", "Cold again."]) {
    session.logged = []
    await turn(session, { cold_warning: { since: session.now + 300, text } })
    await type(session, "still warm")
    await session.pass(300)
    for (const command of ["/clear", "!ls"]) await type(session, command)
    assert.deepEqual(session.logged, [])

    for (const draft of ["h", "he"]) await type(session, draft)
    assert.deepEqual(session.logged, [text])
  }
})

test("there is no warning once a request has warmed the cache again", async () => {
  const session = await open()
  await turn(session, { cold_warning: { since: session.now, text: "Cold." } })
  await session.request({ during: () => type(session, "during the request") })
  await type(session, "before Python has heard of it")
  assert.deepEqual(session.logged, [])
})
