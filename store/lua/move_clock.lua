#!lua flags=allow-oom
-- For a test's clock, which is about to jump: extends what the process would have renewed meanwhile.
-- Its heartbeat follows the jump, and renews the rest. A repeat extends nothing further.
-- Args: by (ms), process, tokens (its live leases, as a set), topics (what it waits for), work_dir.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local sessions = require("sessions")
local settings = require("settings")
local tally = require("tally")
local timers = require("timers")
local turns = require("turns")
local watches = require("watches")

local function extend_line(session, lapses_at)
  if session and session.line then
    session.line = turns.line(session)
    for _, waiter in ipairs(session.line) do
      waiter.expires_at = lapses_at
    end
    sessions.save(session)
  end
end

local function extend_holds(result, lapses_at)
  for claim_id, held_until in pairs(result and result.holds or {}) do
    if held_until > call.now then
      delivery.hold(result, claim_id, math.max(held_until, lapses_at))
    end
  end
end

local function extend_watches(result, process, lapses_at)
  local session = result and attempts.session(result)
  for id, watch in pairs(session and call.first(session.sid .. " watches") and session.watches or {}) do
    if watch.process == process then
      timers.set_loosely("watch", watches.name(session, id), lapses_at)
    end
  end
end

return call.run(function(args)
  local later = call.now + args.by
  redis.call("ZADD", keys.process_leases, "XX", later + settings.lease, args.process)
  for token in pairs(args.tokens) do
    redis.call("ZADD", keys.leases, "XX", later + settings.lease, token)
  end
  for _, topic in ipairs(args.topics) do
    local session_id = topic:match("^session:(.*)")
    if session_id then
      extend_line(sessions.named(session_id), later + settings.lease)
    else
      local result, lapses_at = attempts.load(topic), later + math.max(settings.lease, #args.topics)
      extend_holds(result, lapses_at)
      extend_watches(result, args.process, lapses_at)
    end
  end
  if args.work_dir and redis.call("ZADD", keys.work_dir .. args.work_dir, "XX", "CH", later, args.process) == 1 then
    timers.set("desert", args.work_dir, later + settings.worktree_wait)
  end
  local hour = tally.hour(call.now) -- Redis would expire these by its own clock
  for past = hour - tally.HOURS_KEPT - 1, math.min(hour, tally.hour(later) - tally.HOURS_KEPT - 2) do
    redis.call("UNLINK", keys.throughput .. past)
  end
  redis.call("HSET", keys.meta, "swept_at", later) -- or the jump would be taken for an outage
end)
