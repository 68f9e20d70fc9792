-- Daily totals of spending, by definition and by each metadata key that a limit is `per`.
-- There is a hash for each day and key, named <day>/<key>, with a field for each group.
local call = require("call")
local keys = require("keys")
local settings = require("settings")

local DAY, MAX_GROUPS, OTHERS = 86400000, 100000, "(others)"

local usage = {}

function usage.day_of(time)
  return math.floor(time / DAY)
end

local function add(day, by, group, spent, attempts)
  local name = ("%d/%s"):format(day, by)
  local stored = redis.call("HGET", keys.usage .. name, group)
  if not stored and redis.call("HLEN", keys.usage .. name) >= MAX_GROUPS then
    group, stored = OTHERS, redis.call("HGET", keys.usage .. name, OTHERS)
  elseif not stored then
    redis.call("ZADD", keys.usage_days, day, name)
  end
  local totals = stored and cmsgpack.unpack(stored) or { 0, 0, 0, 0 }
  redis.call("HSET", keys.usage .. name, group, cmsgpack.pack({
    totals[1] + attempts, totals[2] + spent.turns, totals[3] + spent.tokens, totals[4] + spent.cost,
  }))
end

-- `groups` has the spender's value of each key. The caller saves the spender.
function usage.count(spender, spent, groups)
  local day = usage.day_of(call.now)
  local attempts = spender.spent_on_day == day and 0 or 1
  spender.spent_on_day = day
  add(day, "name", spender.subagent_name, spent, attempts)
  for by, group in pairs(groups) do
    add(day, by, group, spent, attempts)
  end
end

function usage.expire(page)
  local last = usage.day_of(call.now - settings.usage_retention) - 1
  for _, name in ipairs(redis.call("ZRANGE", keys.usage_days, "-inf", last, "BYSCORE", "LIMIT", 0, page)) do
    redis.call("UNLINK", keys.usage .. name)
    redis.call("ZREM", keys.usage_days, name)
  end
end

return usage
