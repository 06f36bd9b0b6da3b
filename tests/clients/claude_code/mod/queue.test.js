// How notes reach Python: off the turn's path, in order, and through Python's failures.
import assert from "node:assert/strict"
import { test } from "node:test"
import { open, openWithBeat } from "./session.js"

const numbers = (notes) => notes.map((note) => note.number)
const range = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i)

// Returns a function that mends it.
function breakPython(session, failure = async () => ({ exitCode: 1, stdout: "" })) {
  const { run } = session
  session.run = failure
  return () => (session.run = run)
}

async function requests(session, count) {
  for (let i = 0; i < count; i++) await session.request()
}

test("a turn never waits for Python, and gets its reply unchanged", async () => {
  const session = await open()
  const reply = await session.request({ answer: "Mine" })
  await session.fire("turn.complete")
  assert.equal(reply.answer, "Mine")
  assert.deepEqual(session.commands, [])

  await session.pass(1)
  assert.deepEqual(session.notes().map((note) => note.kind), ["request", "turn_ended"])
})

test("a busy turn starts Python every 15 seconds, and gives it each note once", async () => {
  const session = await open()
  for (let second = 0; second < 50; second++) {
    await session.request()
    await session.pass(1)
  }
  assert.equal(session.commands.length, 4)

  await session.endTurn()
  assert.deepEqual(numbers(session.notes()), range(1, 51))
})

test("Python starts with the installed paths, and without the project's imports", async () => {
  const [{ argv, env }] = (await openWithBeat()).commands
  assert.deepEqual(argv, ["/venv/python", "-E", "-P", "-m", "warmline.cli.relay"])
  assert.equal(env.WARMLINE_HOME, "/state")
})

test("a short headless run never starts Python", async () => {
  const session = await open({ isInteractive: false })
  await session.request()
  await session.fire("turn.complete")
  await session.fire("session.end")
  assert.deepEqual(session.commands, [])
})

test("a session hands in its last notes before it exits", async () => {
  const session = await open()
  await session.request()
  await session.fire("session.end", { reason: "exit" })
  assert.equal(session.notes("request").length, 1)
  assert.deepEqual(session.halts(), ["main closed"])
})

test("a note that is taken while Python runs goes with the next report", async () => {
  const session = await open()
  session.orders = () => session.$.clock.sleep(2000)
  await session.request()
  await session.endTurn()
  await session.request()
  await session.pass(20)
  assert.deepEqual(session.reports.map((report) => numbers(report.events)), [[1, 2], [3]])
})

test("when Python fails, the mod warns, waits a minute and sends the same notes", async () => {
  const session = await open()
  const mend = breakPython(session)
  await session.request()
  await session.endTurn()
  assert.match(session.status, /not running/)

  mend()
  await session.endTurn()
  await session.pass(55)
  assert.deepEqual(session.reports, [])
  await session.pass(5)
  assert.deepEqual(numbers(session.notes()), [1, 2, 3])
  assert.equal(session.status, undefined)
})

test("the retries end once no cache can be warm", async () => {
  const session = await open()
  breakPython(session)
  await session.request()
  await session.pass(3700)
  assert.equal(session.commands.length, 61)
  assert.equal(session.timers.size, 0)
})

test("a Python that the client cut short is started again at once, with no warning", async () => {
  const session = await open()
  const mend = breakPython(session, () => Promise.reject(new Error("The process was aborted")))
  await session.request()
  await session.endTurn()
  assert.equal(session.status, undefined)

  mend()
  await session.pass(1)
  assert.deepEqual(numbers(session.notes()), [1, 2])
})

test("the queue holds 2,000 notes, and then drops the oldest", async () => {
  for (const [taken, first] of [[2000, 1], [2005, 6]]) {
    const session = await open()
    await requests(session, taken)
    await session.pass(16)
    assert.deepEqual(numbers(session.notes()), range(first, taken))
  }
})

test("a full queue keeps a beat's answer, which is money that was spent", async () => {
  const session = await openWithBeat()
  const mend = breakPython(session)
  await session.pass(290)
  await requests(session, 2100)
  mend()
  await session.pass(60)

  const [answer, ...others] = session.reports.at(-1).events
  assert.equal(answer.beat_id, 7)
  assert.deepEqual(numbers(others), range(105, 2103))
})

test("a queue that fills while Python runs loses no note that Python lacks", async () => {
  const session = await open()
  session.orders = () => session.$.clock.sleep(2000)
  await requests(session, 1999)
  await session.endTurn()
  await requests(session, 10)
  await session.pass(20)
  assert.deepEqual(numbers(session.notes()), range(1, 2010))
})
