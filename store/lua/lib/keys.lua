-- Every key of a namespace. KEYS[1] is the prefix, `depute:{<namespace>}:`.
-- A name that ends in a colon takes a suffix. <sid> is a session's internal id, which is new each time
-- the session is created, so a recreated session shares no key with its namesake.
local p = KEYS[1]

return {
  meta = p .. "meta",                -- hash: format, sequence, artifact_bytes, swept_at, beat_at, amnesty

  attempt = p .. "attempt:",         -- <attempt> document: the record
  content = p .. "content:",         -- <attempt> hash: input, content, error, traceback; a run's report
  artifact = p .. "artifact:",       -- <attempt> string: a result past the inline limit
  journal = p .. "journal:",         -- <attempt or run> hash: identity -> entry
  messages = p .. "messages:",       -- <attempt> list: unread steering
  steered = p .. "steered:",         -- <attempt> hash: steering key -> digest of its message
  unread = p .. "unread:",           -- <attempt> zset: children that it has not read
  sleepers = p .. "sleepers:",       -- <attempt> set: unloaded attempts that wait for it
  asked = p .. "asked:",             -- <attempt> set: its questions

  sessions = p .. "sessions",        -- hash: session id -> sid
  session = p .. "session:",         -- <sid> document
  members = p .. "members:",         -- <sid> zset: all its attempts, by sequence
  keyed = p .. "keyed:",             -- <sid> hash: idempotency key -> attempt or planned run
  agents = p .. "agents:",           -- <sid> hash: agent id -> its latest attempt
  events = p .. "events:",           -- <sid> stream
  transcript = p .. "transcript:",   -- <sid>[/<agent>] list
  system = p .. "system:",           -- <sid>[/<agent>] list: the transcript's system entries
  open = p .. "open:",               -- <sid or attempt> zset: its live attempts or children
  inbox = p .. "inbox:",             -- <sid or attempt> zset: results that it has yet to consume
  wakeable = p .. "wakeable:",       -- <sid>/<profile> zset: results, by when a continuation may take them
  due = p .. "due:",                 -- <profile> zset: sessions, by when to try a continuation
  suppressed = p .. "suppressed",    -- zset: sids that may have results which no continuation takes

  run = p .. "run:",                 -- <run> document
  checkpoints = p .. "checkpoints:", -- <run> list
  nodes = p .. "nodes:",             -- <run> hash: node -> its state
  graph = p .. "graph:",             -- <run> string: the graph of its latest revision
  needs_recovery = p .. "needs-recovery", -- zset: runs, by when they were lost
  planned = p .. "planned:",         -- <sid> or "all", zset: restored runs that were never resumed, by when
  runs = p .. "runs:",               -- <sid> set

  question = p .. "question:",       -- <question> document
  questions = p .. "questions:",     -- <sid> or "all", zset: open questions

  execution = p .. "execution:",     -- <sid>/<execution> document: the record of a command or a log
  output = p .. "output:",           -- <sid>/<execution> hash: blocks of its output, screen and detection
  executions = p .. "executions:",   -- <sid> zset: its execution records, by their latest change
  finished = p .. "finished:",       -- <sid> zset: those that are not running, by when they ended
  pending = p .. "pending:",         -- <sid> zset: foreground ones that run or have output pending
  trimmable = p .. "trimmable:",     -- <sid> zset: those that hold text, in the order that it is dropped
  ran = p .. "ran:",                 -- <attempt> zset: its execution records, by number
  site = p .. "site:",               -- <site> zset, expiring: hosts that share a work_dir, by when last seen
  litter = p .. "litter:",           -- <site> set, expiring: worktrees and files for those hosts to remove

  lanes = p .. "lanes",              -- set: lanes with ready work
  lane = p .. "lane:",               -- <lane> zset: sessions, by priority and whose turn it is
  flow = p .. "flow:",               -- <lane>/<sid> zset: ready attempts, by priority and age
  queued = p .. "queued:",           -- <route> zset: ready attempts, by when they became so
  rung = p .. "rung",                -- hash: queue -> wake-ups on their way
  gate = p .. "gate:",               -- <name> document: limits, cooldown, pause
  held = p .. "held",                -- hash: <name> or <name>/<sid> -> attempts that hold that limit
  blocked = p .. "blocked:",         -- <name> or <name>/<sid> zset: owners waiting to retake that limit

  leases = p .. "leases",            -- zset: token, by expiry
  owners = p .. "owners",            -- hash: token -> attempt
  suspects = p .. "suspects:",       -- <host> zset: attempts lost before, by the company that they allow
  verdict = p .. "verdict:",         -- <host> string, expiring: how many suspects it died with

  timers = p .. "timers",            -- zset: <chore>:<id>, by when it is due
  retention = p .. "retention",      -- zset: attempts, planned runs and sids, by their next expiry
  by_status = p .. "by-status:",     -- open, completed, failed or cancelled, zset: attempts by sequence
  by_name = p .. "by-name:",         -- <name> zset: attempts by sequence
  occurrences = p .. "occurrences",  -- zset: the attempts of workflows, by sequence

  tally = p .. "tally",              -- hash, expiring: <name>/<event> -> count since the last sweep
  totals = p .. "totals",            -- hash, expiring: <name>/<event> -> count before that
  throughput = p .. "throughput:",   -- <hour> hash, expiring: <tick>/<event> -> count

  catalogue = p .. "catalogue",      -- hash: route -> definition
  served = p .. "served",            -- zset: route, by when its last heartbeat lapses
  profiles = p .. "profiles",        -- zset: profiles with a continuation, likewise
  workers = p .. "workers",          -- hash: worker -> its last heartbeat
  alive = p .. "alive",              -- zset: worker, by when its last heartbeat lapses

  listeners = p .. "listeners:",     -- <topic> set, expiring: hosts to signal once
  channel = p .. "signals:",         -- <host> pub/sub channel
}
