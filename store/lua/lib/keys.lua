-- Every key of a namespace. KEYS[1] is the prefix, `depute:{<namespace>}:`.
-- A name that ends in a colon takes a suffix. <sid> is a session's internal id, which is new each time
-- the session is created, so a recreated session shares no key with its namesake.
-- Stored names never change, so a few differ from the names that the code uses.
-- The linker writes each definition in place of its `keys.<name>`.
local prefix = KEYS[1]

return {
  meta = prefix .. "meta",                -- hash: format, sequence, artifact_bytes, swept_at, beat_at, amnesty,
                                          --   setting:<name>, settings_by, settings_since, settings_until,
                                          --   quiet_since, quiet_at, sequence_2, indexed, reindex, has_breaks,
                                          --   first_lease_at

  attempt = prefix .. "attempt:",         -- <attempt> document: the record
  content = prefix .. "content:",         -- <attempt> hash: input, content, error, traceback; a run's report;
                                          --   a waiting message and its steering text. <schedule>: input, options
  artifact = prefix .. "artifact:",       -- <attempt> string: a result past the inline limit
  journal = prefix .. "journal:",         -- <attempt or run> hash: identity -> entry, and @<name> -> stamp
  messages = prefix .. "messages:",       -- <attempt> list: unread steering
  steered = prefix .. "steered:",         -- <attempt>[~] hash: steering key -> digest of its message
  unread = prefix .. "unread:",           -- <attempt> zset: children that it has not read
  sleepers = prefix .. "sleepers:",       -- <attempt> set: unloaded attempts that wait for it
  asked = prefix .. "asked:",             -- <attempt> set: its questions

  sessions = prefix .. "sessions",        -- hash: session id -> sid
  session = prefix .. "session:",         -- <sid> document
  members = prefix .. "members:",         -- <sid> zset: all its attempts, by sequence
  keyed = prefix .. "keyed:",             -- <sid> hash: idempotency key -> attempt or planned run
  agents = prefix .. "agents:",           -- <sid> hash: agent id -> its latest attempt
  idle_agents = prefix .. "idle-agents:", -- <sid> zset: named agents with a transcript and no record, by their last end
  events = prefix .. "events:",           -- <sid> stream
  deltas = prefix .. "deltas:",           -- <sid> stream: the text that its turns have streamed
  stretches = prefix .. "stretches:",     -- <sid> list: where those deltas may be trimmed
  draft = prefix .. "draft:",             -- <turn> string: its streamed text that still stands, by step
  transcript = prefix .. "transcript:",   -- <sid>[/<agent>] list: the log of its entries, after those in chunks
  system = prefix .. "system:",           -- <sid>[/<agent>] list: the same, of its system entries
  summary = prefix .. "summary:",         -- <sid>[/<agent>] list: the same, of the entries of its summaries
  chunks = prefix .. "chunks:",           -- <log> zset: its archived entries, by the offset after each chunk's last
  layout = prefix .. "layout:",           -- <sid>[/<agent>] document: what it inherited, hides, lends and compacted
  starts = prefix .. "starts:",           -- <sid> zset: its transcript as each turn found it, by position
  by_turn = prefix .. "by-turn:",         -- <sid> zset: attempts and planned runs, by the order of the latest turn
                                          --   that started or claimed them
  rewinds = prefix .. "rewinds:",         -- <sid>[~] hash: digest of a rewind's key -> its position
  open = prefix .. "open:",               -- <sid or attempt> zset: its live attempts or children
  inbox = prefix .. "inbox:",             -- <sid or attempt> zset: results that it has yet to consume
  owed = prefix .. "owed:",               -- <sid> zset: its own live attempts whose results it is to get, by sequence
  watched = prefix .. "watched:",         -- <sid>/<watch> zset: a wait's attempts, above 0 if it holds their results
  wakeable = prefix .. "wakeable:",       -- <sid>/<profile> zset: results, by when a continuation may take them
  due = prefix .. "due:",                 -- <profile> zset: sessions, by when to try a continuation
  suppressed = prefix .. "suppressed",    -- zset: sids that may have results which no continuation takes

  objects = prefix .. "objects:",         -- <holder> set: the objects that it refers to
  object_uses = prefix .. "object-uses",  -- hash: object -> how many holders it has, or -1 if it may get none
  unused_objects = prefix .. "unused-objects", -- zset: objects with no holder, by when they are to be deleted
  idle = prefix .. "idle",                -- zset: journals, output and logs, by when they are to be archived

  run = prefix .. "run:",                 -- <run> document
  checkpoints = prefix .. "checkpoints:", -- <run> list
  nodes = prefix .. "nodes:",             -- <run> hash: node -> its state
  graph = prefix .. "graph:",             -- <run> string: the graph of its latest revision
  needs_recovery = prefix .. "needs-recovery", -- zset: runs, by when they were lost
  planned = prefix .. "planned:",         -- <sid> or "all", zset: restored runs that were never resumed, by when
  runs = prefix .. "runs:",               -- <sid> set

  question = prefix .. "question:",       -- <question> document
  questions = prefix .. "questions:",     -- <sid> or "all", zset: open questions
  mailbox = prefix .. "mailbox:",         -- <origin> document: how many signals wait, and the callbacks' secrets
  buffered = prefix .. "buffered:",       -- <origin>/<name> zset: "<sequence> <value>" of unreceived signals
  receivers = prefix .. "receivers:",     -- <origin>/<name> zset: the open questions that wait for that signal
  signalled = prefix .. "signalled:",     -- <origin>[~] hash: digest of a signal's key -> digest of the signal

  schedule = prefix .. "schedule:",       -- <schedule> document: its timing, next tick, last attempt and misses
  schedules = prefix .. "schedules:",     -- "all", <sid> or for/<session id>, zset: schedules, by sequence
  declarers = prefix .. "declarers:",     -- <schedule> zset: workers that declare it, by when their heartbeats lapse
  stalled = prefix .. "stalled:",         -- <name or schedule> set: due schedules that wait for a worker which has it
  triggered = prefix .. "triggered:",     -- <schedule>[~] hash: digest of a trigger's key -> its attempt

  execution = prefix .. "execution:",     -- <sid>/<execution> document: the record of a command or a log
  output = prefix .. "output:",           -- <sid>/<execution> hash: blocks of its output, screen and detection
  executions = prefix .. "executions:",   -- <sid> zset: its execution records, by their latest change
  finished = prefix .. "finished:",       -- <sid> zset: those that are not running, by when they ended
  pending = prefix .. "pending:",         -- <sid> zset: foreground ones that run or have output pending
  trimmable = prefix .. "trimmable:",     -- <sid> zset: those that hold text, in the order that it is dropped
  ran = prefix .. "ran:",                 -- <attempt> zset: its execution records, by number
  work_dir = prefix .. "site:",           -- <work dir> zset: the processes that share it, by when last seen
  cleanups = prefix .. "litter:",         -- <work dir> set: worktrees and files for them to remove

  shared_queue = prefix .. "ready:",      -- <queue> zset: sessions, by priority and whose turn it is
                                          --   <queue>/<sid> zset: that session's routes, by their first attempts
  ready_routes = prefix .. "ready-routes", -- set: routes with ready work that has been in a shared queue
  route_queues = prefix .. "lanes",       -- set: route queues with ready work
  route_queue = prefix .. "lane:",        -- <route queue> zset: sessions, by priority and whose turn it is
  session_queue = prefix .. "flow:",      -- <route queue>/<sid> zset: ready attempts, by priority and age
  queued = prefix .. "queued:",           -- <route> zset: ready attempts, by when they became so
  wakeups = prefix .. "rung",             -- hash: queue -> wake-ups on their way, <queue>/dealt -> when its backlog
                                          --   was last shared out
  limiter = prefix .. "gate:",            -- <name> document: limits, cooldown, pause
  in_use = prefix .. "held",              -- hash: <name> or <name>/<sid> -> attempts that count against that limit
  blocked = prefix .. "blocked:",         -- <name> or <name>/<sid> zset: owners waiting to retake that limit
                                          -- Those three also serve each allowance, as #<limit>=<tenant>.
  limits = prefix .. "limits",            -- hash: named limit -> its rules
  declared_limits = prefix .. "limits-declared", -- zset: named limits, by when a worker last declared them
  limit_overrides = prefix .. "limits-overridden", -- hash: #<limit> or #<limit>=<tenant> -> an operator's rules
  allowances = prefix .. "allowances",    -- zset: the ids of allowances, in their own order
  reservation = prefix .. "reservation:", -- <attempt>/<name> document: what a step holds, or waits for
  reservations = prefix .. "reservations:", -- <attempt> zset: those, by the generation that holds them
  party = prefix .. "party:",             -- <digest> zset: reservations that wait for the same things, by ticket
  usage = prefix .. "usage:",             -- <day>/<key> hash: group -> its totals
  usage_days = prefix .. "usage-days",    -- zset: those hashes, by day

  leases = prefix .. "leases",            -- zset: the token of a lease that stands alone, by expiry
  owners = prefix .. "owners",            -- hash: such a token -> attempt
  process_leases = prefix .. "process-leases", -- zset: worker's process, by expiry
  owned = prefix .. "owned:",             -- <process> hash: token -> attempt, for all that are under its lease
  connected = prefix .. "connected",      -- zset: those processes, by when their subscription was last seen, or 0
  takeovers = prefix .. "takeovers",      -- zset: those that were reported dead, by when to reclaim their attempts
  suspects = prefix .. "suspects:",       -- <process> zset: attempts lost before, by the company that they allow
  died_with = prefix .. "verdict:",       -- <process> string: how many suspects it died with

  timers = prefix .. "timers",            -- zset: <kind>:<id>, by when it is due
  timers_2 = prefix .. "timers-2",        -- zset: the same, for the kinds that format 1 does not know
  retention = prefix .. "retention",      -- zset: attempts, planned runs and sids, by their next expiry
  by_status = prefix .. "by-status:",     -- open, completed, failed or cancelled, zset: attempts by sequence
  statuses = prefix .. "statuses",        -- zset: starting, running, waiting and undelivered attempts, by status
                                          --   and sequence
  failures = prefix .. "failures:",       -- job or turn, zset: "<attempt> <name> <error type>", by when it failed
  by_error = prefix .. "by-error:",       -- <error type, or nothing if none is stored> zset: failures by sequence
  ended = prefix .. "ended",              -- zset: attempts that have ended, by ending, by job or turn, and by time
  by_name = prefix .. "by-name:",         -- <name> zset: attempts by sequence
  occurrences = prefix .. "occurrences",  -- zset: the attempts of workflows, by sequence

  tally = prefix .. "tally",              -- hash, expiring: <name>/<event> -> count since the last sweep
  totals = prefix .. "totals",            -- hash, expiring: <name>/<event> -> count before that
  throughput = prefix .. "throughput:",   -- <hour> hash, expiring: <tick>/<event> -> count

  catalogue = prefix .. "catalogue",      -- hash: route -> definition
  served = prefix .. "served",            -- zset: route, by when its last heartbeat lapses
  profiles = prefix .. "profiles",        -- zset: profiles with a continuation, likewise
  workers = prefix .. "workers",          -- hash: worker -> its last heartbeat
  alive = prefix .. "alive",              -- zset: worker, by when its last heartbeat lapses
  overrides = prefix .. "overrides",      -- zset, expiring: processes whose settings differ from the published ones

  breaks = prefix .. "breaks",            -- hash: process -> how many of its connections broke with calls on them
  listeners = prefix .. "listeners:",     -- <topic> set, expiring: processes to notify once
  channel = prefix .. "signals:",         -- <process> pub/sub channel
}
