#!lua flags=allow-oom
-- Extends the one lease under which a process has all the attempts that it dequeued, and looks for processes that died.
-- The kernel closes a dead process's connections, and keeps those of one that is only slow. So a process is missing
-- when it is late to renew and its subscription has gone.
-- Args: process, by_keeper (which begins no lease), takeover (false if only the lease is to judge it),
--   since (the `now` of its first renewal with its present subscription), late (ms after which another is looked at).
-- Returns {now, is_subscribed, is_new, missing, sweep}: whether the store did not know the process, when each missing
--   one was last seen, and whether a takeover is due. Returns nothing if it extended no lease.
local call = require("call")
local formats = require("formats")
local keys = require("keys")
local pubsub = require("pubsub")
local settings = require("settings")

local LOOKS = 200

-- Finds the missing among those seen during the caller's subscription. What cut the others may have cut it too.
local function find_missing(since, late)
  local missing = {}
  local rows = redis.call("ZRANGE", keys.connected, since, call.now - late, "BYSCORE", "LIMIT", 0, LOOKS, "WITHSCORES")
  for i = 1, #rows, 2 do
    if pubsub.is_subscribed(rows[i]) then
      redis.call("ZADD", keys.connected, call.now, rows[i])
    else
      missing[rows[i]] = tonumber(rows[i + 1])
    end
  end
  return missing
end

-- Notes who is subscribed, for a new subscription. A future time is from before a failover to a slower clock.
local function see_the_others()
  for _, process in ipairs(redis.call("ZRANGE", keys.connected, "+inf", "(0", "BYSCORE", "REV", "LIMIT", 0, LOOKS)) do
    if pubsub.is_subscribed(process) then
      redis.call("ZADD", keys.connected, call.now, process)
    else
      redis.call("ZADD", keys.connected, "LT", call.now - 1, process)
    end
  end
end

return call.run(function(args)
  local may_begin = not args.by_keeper and formats.is_free_of_format_1()
  if not (may_begin or redis.call("ZSCORE", keys.process_leases, args.process)) then
    return
  end
  redis.call("ZADD", keys.process_leases, call.now + settings.lease, args.process)
  local reply = { now = call.now, is_subscribed = args.takeover and pubsub.is_subscribed(args.process) }
  local seen_at = reply.is_subscribed and call.now or 0
  if args.by_keeper then
    redis.call("ZADD", keys.connected, "XX", seen_at, args.process)
  else
    reply.is_new = redis.call("ZADD", keys.connected, seen_at, args.process) == 1
  end
  if reply.is_new then -- so that the namespace's first sweep can tell a gap too
    redis.call("HSETNX", keys.meta, "first_lease_at", call.now)
  end
  if args.by_keeper or reply.is_new then
    redis.call("ZREM", keys.takeovers, args.process)
  end
  if reply.is_subscribed and args.since then
    reply.missing = find_missing(args.since, args.late)
  elseif reply.is_subscribed and not args.by_keeper then
    see_the_others()
  end
  reply.sweep = redis.call("ZCOUNT", keys.takeovers, "-inf", call.now) > 0
  return reply
end)
