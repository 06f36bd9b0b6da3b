// `/warmline …`, answered by the command line of the same name.
import { facts, plansCompaction, retryNow, syncWithin, tickNow } from "./relay.js"
import { python } from "./python.js"

const SUBCOMMANDS = ["status", "log", "hold", "compact", "pause", "resume"]
const REPORTS = ["summary", "audit", "show", "doctor", "config"]
const CONFIG_WORDS = /^(get$|set$|unset$|path$|-)/
const SWITCHES = { off: ["pause", "--all"], on: ["resume", "--all"] }
const FOR_A_SHELL = ["install", "uninstall", "report", "top", "backtest"]
const TYPED_HERE = new RegExp(`\`warmline (?=${[...SUBCOMMANDS, ...REPORTS].join("|")})`, "g")
// The client's margins and "warmline: " take 20 columns, and a line can gain two slashes in `run`.
const MARGIN = 22
const HELP = `Keeps the prompt cache warm with one-token beats.
/warmline          Is the cache warm, and until when?
/warmline hold 3h  Keep it warm that long, or until 14:00
/warmline hold     What would a hold cost?
/warmline compact  Compact as the cache ends (undo: off)
/warmline pause    Stop keeping this session warm
/warmline resume   End a pause or a hold
/warmline log      What was sent, and what it saved
/warmline off      Stop in every session (undo: on)
/warmline audit    Where caches were lost, and the cost
/warmline doctor   What to fix; --fix shows each edit
/warmline config   The settings; set KEY VALUE changes one`
const NO_COMPACTION = `No compaction is planned. That needs a warm, idle session,
no hold or pause, room in today's budget and, after a tool
call, no beat so far. /compact does it now.
`
const COMPACTION_OFF = `warmline will not compact this session. Claude Code's own
idle compaction is turned off by "idleCompaction": false.
`

export async function runCommand($, e) {
  const args = e.args.split(/[\s"]+/).filter(Boolean)
  if (["help", "--help", "-h", "?"].includes(args[0])) return HELP
  if (FOR_A_SHELL.includes(args[0])) return `Run \`warmline ${args.join(" ")}\` in a shell.`
  if (args[0] === "config" && args.length === 2 && !CONFIG_WORDS.test(args[1])) {
    return run($, e, ["config", "get", args[1]])
  }
  if (REPORTS.includes(args[0])) return run($, e, args)
  if (args.length === 1 && Object.hasOwn(SWITCHES, args[0])) return run($, e, SWITCHES[args[0]])
  if (args.length && !SUBCOMMANDS.includes(args[0])) return `There is no "${args[0]}".\n${HELP}`
  if (args[0] !== "compact") return run($, e, args)
  if (args.length > 1 && args[1] !== "off") return HELP
  // The request holds until the next turn, and the status says when it will be met.
  facts.isCompactionOff = args.length > 1
  await askForCompaction($, args.length === 1)
  const isRefused = facts.isCompactionAsked && !plansCompaction()
  if (isRefused) await askForCompaction($, false)
  return (isRefused ? NO_COMPACTION : facts.isCompactionOff ? COMPACTION_OFF : "") + (await run($, e, []))
}

function askForCompaction($, isAsked) {
  facts.isCompactionAsked = isAsked
  syncWithin($, 0)
  return retryNow($)
}

async function run($, e, args) {
  await retryNow($)
  const env = {
    WARMLINE_SESSION: await $.session.id(),
    NO_COLOR: "1",
    COLUMNS: String((e.presentation?.columns ?? 100) - MARGIN),
  }
  try {
    const argv = ["warmline", ...(args.length ? args : ["status"])]
    const { stdout, stderr } = await python($, argv, "", env)
    void tickNow($)
    // What a shell would take as `warmline hold` is `/warmline hold` here.
    const said = (stdout + stderr).trimEnd().replace(TYPED_HERE, "`/warmline ")
    return said.replace("every session until `/warmline resume`", "every session until `/warmline on`")
  } catch {
    return "warmline gave no answer. Try it in a shell, or run `warmline install` there again."
  }
}
