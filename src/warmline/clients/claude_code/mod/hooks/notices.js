// What the session shows: the line under the prompt, and when a cold send is warned of.

let resumed
let warnedOf
let calmLine
let isDrawing = false

// The client puts a warning sign on a plugin's status. So that is used only for trouble, and on a
// surface that never asks for the hint under its prompt to be drawn.
export function showLine($, text, isWarning) {
  const calm = isDrawing && !isWarning ? text : undefined
  $.ui.status(calm ? undefined : text)
  if (calm === calmLine) return
  calmLine = calm
  $.ui.invalidate("ui.render")
}

export async function withLine($, e, hint) {
  isDrawing = true
  if (!calmLine) return hint
  const { Box, Text } = await $.ui.resolve(e)
  const line = Text({ dimColor: true, wrap: "truncate-end", children: `warmline: ${calmLine}` })
  return Box({ flexDirection: "column", children: [hint, line] })
}

// Returns whether the session starts with a conversation already in it.
export function noteResume(start, now) {
  resumed = start.context_tokens && {
    time: now,
    tokens: start.context_tokens,
    idle_s: start.seconds_since_last_response,
    write_usd: start.estimated_cache_write_usd,
  }
  return Boolean(resumed)
}

export function cacheFacts(settings, usage) {
  return {
    model: settings.model,
    fast: settings.fast === true,
    tokens: usage?.promptCache?.recacheTokens,
    miss_causes: usage?.promptCache?.lastMissCauses,
    resumed: resumed || undefined,
  }
}

// Once for each cold spell, and not for a command, which may well be the /clear that it suggests.
export function coldWarning({ cold_warning: warning }, draft, now) {
  if (!warning || now < warning.since || warning.since === warnedOf) return undefined
  if (!draft || "/!".includes(draft[0])) return undefined
  warnedOf = warning.since
  return warning.text
}
