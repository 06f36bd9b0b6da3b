// A beat that Python has ordered leaves on time, and only if it can still do good.
import assert from "node:assert/strict"
import { test } from "node:test"
import { USAGE, open, openWithBeat } from "./session.js"

test("a beat leaves on time with a cap of one token, and its usage is reported", async () => {
  const session = await openWithBeat()
  await session.pass(600)

  const [{ at, from, maxTokens }, ...others] = session.beats
  assert.ok(at >= session.beat.at && at < session.beat.at + 0.1)
  assert.deepEqual([from, maxTokens, others], [{}, 1, []])
  assert.deepEqual(session.notes("answer").map((each) => [each.beat_id, each.usage]), [[7, USAGE]])
})

test("a subagent's beat goes from that subagent, and an uncapped one has no cap", async () => {
  const session = await openWithBeat({ thread: "a1", is_uncapped: true }, { agentId: "a1" })
  await session.pass(300)
  assert.deepEqual(session.beats[0].from, { agentId: "a1" })
  assert.equal(session.beats[0].maxTokens, undefined)
})

test("a double beat also renews the prefix up to the last tool result", async () => {
  const session = await openWithBeat({ is_double: true })
  const result = (uuid) => ({ uuid, toolResults: [{}] })
  session.messages = [result("old"), result("last"), { uuid: "reply" }]
  await session.pass(300)
  assert.deepEqual(session.beats.map((beat) => beat.from), [{}, { upTo: "last" }])
  assert.deepEqual(session.notes("answer")[0].second_usage, USAGE)
})

test("a beat that stops short renews only that prefix", async () => {
  const session = await openWithBeat({ stops_short: true })
  session.messages = [{ uuid: "last", toolResults: [{}] }, { uuid: "reply" }]
  await session.pass(300)
  assert.deepEqual(session.beats.map((beat) => beat.from), [{ upTo: "last" }])
})

const OBSTACLES = {
  "a request has begun": (session) => void session.request({ during: () => new Promise(() => {}) }),
  "the machine slept past its deadline": (session) => session.stepClock(60),
  "the clock stepped back": (session) => session.stepClock(-30),
  "a shortcut turned thinking off": (session) => (session.settings.thinking = false),
  "a shortcut changed the model": (session) => (session.model = "claude-sonnet-5-6"),
}
for (const [name, arise] of Object.entries(OBSTACLES)) {
  test(`no beat goes if ${name}`, async () => {
    const session = await openWithBeat()
    await session.pass(283)
    arise(session)
    await session.pass(100)
    assert.deepEqual(session.beats, [])
    assert.ok(session.reports.length > 1, "Python must hear of it, to free the beat's budget")
  })
}

test("a sleep that ends before the beat is due does not make it late", async () => {
  const session = await openWithBeat()
  await session.pass(10)
  session.stepClock(200)
  await session.pass(100)
  assert.ok(Math.abs(session.beats[0].at - session.beat.at) < 0.1)
})

test("a pause or a new setting reaches the session within 5 seconds", async () => {
  const session = await openWithBeat()
  await session.pass(100)
  assert.equal(session.reports.length, 1)

  session.files["/state/changes"] = "paused"
  await session.pass(10)
  assert.equal(session.reports.length, 2)
  await session.pass(300)
  assert.deepEqual(session.beats, [])
})

test("orders are void once Python has failed", async () => {
  const session = await openWithBeat()
  session.run = async () => ({ exitCode: 1, stdout: "" })
  session.files["/state/changes"] = "paused"
  await session.pass(400)
  assert.deepEqual(session.beats, [])
})

test("Python is asked again when it said, or when another process changes the verdict", async () => {
  const session = await openWithBeat()
  session.orders = () => ({ verdict: "wait", review_at: session.now + 100 })
  await session.endTurn()
  await session.pass(98)
  assert.equal(session.reports.length, 2)
  await session.pass(2)
  assert.equal(session.reports.length, 3)

  session.files["/state/snapshots/s1"] = '{"verdict": "stop"}'
  await session.pass(60)
  assert.equal(session.reports.length, 4)
})

// A parent and its subagent, whose beats are due 2 seconds apart. Python then takes 10 to answer.
async function withTwoBeats(usage) {
  const session = await open({ complete: async () => ({ usage }) })
  await session.request({ agentId: "a1" })
  await session.request()
  const beats = ["main", "a1"].map((thread, id) => {
    const at = session.now + 30 + 2 * id
    return { id, thread, at, deadline: at + 5, abandon_at: at + 13 }
  })
  session.orders = () => ({ beats })
  await session.endTurn()
  session.orders = () => session.$.clock.sleep(10_000)
  await session.pass(60)
  return session
}

test("the news of one beat's hit does not make the next beat late", async () => {
  const session = await withTwoBeats(USAGE)
  assert.deepEqual(session.beats.map((beat) => beat.from), [{}, { agentId: "a1" }])
  assert.deepEqual(session.notes("answer").map((each) => each.beat_id), [0, 1])
})

test("Python hears of a miss before the next beat leaves", async () => {
  const miss = { ...USAGE, cache_read_input_tokens: 9000, cache_creation_input_tokens: 141_000 }
  const session = await withTwoBeats(miss)
  assert.deepEqual(session.beats.map((beat) => beat.from), [{}])
})

test("a beat with no answer is cut off before the cache expires", async () => {
  const session = await openWithBeat()
  session.complete = (request, { signal }) =>
    new Promise((answer) => signal.addEventListener("abort", () => answer({})))
  await session.pass(290)
  await session.endTurn()
  assert.deepEqual(session.reports.at(-1).sending, [7])

  await session.pass(20)
  const [{ end, usage, unsent }] = session.notes("answer")
  assert.ok(Math.abs(end - session.beat.abandon_at) < 0.2)
  assert.deepEqual([usage, unsent, session.reports.at(-1).sending], [undefined, undefined, []])
  assert.equal(session.timers.size, 0)
})

test("a refusal by the API is told apart from a beat that the client never sent", async () => {
  const answers = []
  for (const complete of [async () => ({ status: 429 }), () => Promise.reject(new Error("no"))]) {
    const session = Object.assign(await openWithBeat(), { complete })
    await session.pass(300)
    answers.push(...session.notes("answer").map(({ status, unsent }) => [status, unsent]))
  }
  assert.deepEqual(answers, [[429, undefined], [undefined, true]])
})
