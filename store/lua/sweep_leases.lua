#!lua flags=allow-oom
-- Reclaims a share of the leases that have lapsed, and of the attempts of processes that were reported dead.
-- Args: by_beat. Returns whether more may be left.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local leases = require("leases")
local recovery = require("recovery")
local settings = require("settings")

local PAGE = 50

-- A gap between sweeps may mean that the store was down, and then no owner could renew.
-- They get a lease length to do so, whose end is stored as `amnesty`.
-- A clock that was set back hides any gap, and would prolong an earlier grace period, so it begins a new one.
local function is_in_grace_period()
  local meta = redis.call("HMGET", keys.meta, "swept_at", "amnesty", "first_lease_at")
  local last = meta[1] or meta[3]
  redis.call("HSET", keys.meta, "swept_at", call.now)
  if last and math.abs(call.now - last) > math.max(settings.lease / 2, 4 * settings.sweep) then
    redis.call("HSET", keys.meta, "amnesty", call.now + settings.lease)
    return true
  end
  return call.now < tonumber(meta[2] or 0)
end

local function due(index)
  return redis.call("ZRANGE", index, "-inf", call.now, "BYSCORE", "LIMIT", 0, PAGE)
end

-- Returns how much of the `room` is left. A process is forgotten with its last attempt.
local function reclaim_processes(index, room)
  for _, process in ipairs(due(index)) do
    if room <= 0 then
      break
    end
    redis.call("ZREM", keys.connected, process) -- which tells it of its loss, should it renew again
    redis.call("ZADD", keys.alive, "XX", 0, process) -- or it would be dealt a share of its own attempts
    local tokens = redis.call("HRANDFIELD", keys.owned .. process, room)
    for _, token in ipairs(tokens) do
      local attempt = leases.under(process, token)
      if attempt then
        recovery.reclaim(attempt, "lost")
      end
    end
    if #tokens < room then
      redis.call("ZREM", keys.process_leases, process)
      redis.call("ZREM", keys.takeovers, process)
    end
    room = room - math.max(#tokens, 1)
  end
  return room
end

return call.run(function(args)
  if args.by_beat then
    redis.call("HSET", keys.meta, "beat_at", call.now)
  end
  local room = reclaim_processes(keys.takeovers, PAGE)
  if is_in_grace_period() then
    return room == 0
  end
  room = reclaim_processes(keys.process_leases, room)
  local tokens = redis.call("ZRANGE", keys.leases, "-inf", call.now, "BYSCORE", "LIMIT", 0, room)
  for _, token in ipairs(tokens) do
    recovery.reclaim(attempts.load(redis.call("HGET", keys.owners, token)), "lost")
  end
  return #tokens == room
end)
