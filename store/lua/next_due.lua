#!lua flags=allow-oom
-- For a test's clock: says how long it is until the sweeps next have something to do.
-- What lapses only if a live process falls silent is left out, since `move_clock` keeps that from lapsing.
-- Args: process, marker (a topic that the process is notified of, behind all that it was sent before),
--   tokens (its live leases, as a set).
-- Returns the ms until each of {timers, continuations, leases, retention, idle, objects}, if there is any.
local attempts = require("attempts")
local call = require("call")
local delivery = require("delivery")
local keys = require("keys")
local leases = require("leases")
local retention = require("retention")
local sessions = require("sessions")
local turns = require("turns")
local work_dirs = require("work_dirs")

local LOOKS = 1000

-- The first score that is due, or whose member is not passed over. After too many looks, the last one seen.
local function first(key, passes_over)
  local at
  for rank = 0, LOOKS - 1 do
    local row = redis.call("ZRANGE", key, rank, rank, "WITHSCORES")
    at = tonumber(row[2])
    if not at or at <= call.now or not (passes_over and passes_over(row[1])) then
      break
    end
  end
  return at
end

local function earlier(one, other)
  return one and other and math.min(one, other) or one or other
end

local function is_held_up(sid, profile)
  local session = sessions.load(sid)
  if session and turns.line(session)[1] then
    return true
  end
  local result = attempts.load(redis.call("ZRANGE", delivery.wakeable(sid, profile), 0, 0)[1])
  return result and result.holds and not turns.first_queued(session)
end

local function continuations()
  local at
  for _, profile in ipairs(redis.call("ZRANGE", keys.profiles, call.now, "+inf", "BYSCORE")) do
    at = earlier(at, first(keys.due .. profile, function(sid) return is_held_up(sid, profile) end))
  end
  return at
end

return call.run(function(args)
  local function is_renewed_here(timer)
    local work_dir, sid, id = timer:match("^desert:(.*)"), timer:match("^watch:(.-)/(.*)")
    local watch = sid and ((sessions.load(sid) or {}).watches or {})[id]
    return work_dir and work_dirs.admits(work_dir, args.process) or watch and watch.process == args.process
  end

  for _, token in ipairs(redis.call("HKEYS", keys.owned .. args.process)) do
    if not args.tokens[token] then -- as the process's next check would
      leases.let_lapse(args.process, token)
    end
  end
  local lapse = earlier(first(keys.leases, function(token) return args.tokens[token] end),
    first(keys.process_leases, function(process) return process == args.process end))
  local times = {
    timers = earlier(first(keys.timers), first(keys.timers_2, is_renewed_here)),
    continuations = continuations(),
    leases = lapse and math.max(lapse, redis.call("HGET", keys.meta, "amnesty") or 0),
    retention = first(keys.retention, retention.is_in_use),
    idle = first(keys.idle),
    objects = first(keys.unused_objects),
  }
  for name, at in pairs(times) do
    times[name] = math.max(math.ceil(at - call.now), 0)
  end
  redis.call("PUBLISH", keys.channel .. args.process, args.marker)
  return times
end)
