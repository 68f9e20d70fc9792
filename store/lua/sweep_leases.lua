#!lua flags=allow-oom
-- Reclaims a share of the leases that have lapsed.
-- Args: by_beat. Returns whether more may be left.
local attempts = require("attempts")
local call = require("call")
local keys = require("keys")
local recovery = require("recovery")
local settings = require("settings")

local PAGE = 50

-- A gap between sweeps may mean that the store was down, and then no owner could renew.
-- They get a lease length to do so, whose end is stored as `amnesty`.
-- A clock that was set back hides any gap, and would prolong an earlier grace period, so it begins a new one.
local function is_in_grace_period()
  local meta = redis.call("HMGET", keys.meta, "swept_at", "amnesty")
  redis.call("HSET", keys.meta, "swept_at", call.now)
  if meta[1] and math.abs(call.now - meta[1]) > math.max(settings.lease / 2, 4 * settings.sweep) then
    redis.call("HSET", keys.meta, "amnesty", call.now + settings.lease)
    return true
  end
  return call.now < tonumber(meta[2] or 0)
end

return call.run(function(args)
  if args.by_beat then
    redis.call("HSET", keys.meta, "beat_at", call.now)
  end
  if is_in_grace_period() then
    return false
  end
  local tokens = redis.call("ZRANGE", keys.leases, "-inf", call.now, "BYSCORE", "LIMIT", 0, PAGE)
  for _, token in ipairs(tokens) do
    recovery.reclaim(attempts.load(redis.call("HGET", keys.owners, token)), "lost")
  end
  return #tokens == PAGE
end)
