-- Counts of what happened to attempts, for metrics and the dashboard. An event costs one command:
-- the sweep folds the new ones into the totals, and into the throughput over time.
local call = require("call")
local keys = require("keys")

local HOUR, TOTALS_KEPT = 3600000, 7 * 86400000

local tally = {}
tally.TICK, tally.HOURS_KEPT = 10000, 6

-- `event` is an ending, or why an owner left: lost, handed_over, retry, unloaded and so on.
-- That of a turn is stored as turns_<event>, so that the throughput of jobs leaves it out.
function tally.count(attempt, event)
  local field = attempt.subagent_name .. (attempt.kind == "turn" and "/turns_" or "/") .. event
  if redis.call("HINCRBY", keys.tally, field, 1) == 1 then
    redis.call("PEXPIRE", keys.tally, TOTALS_KEPT)
  end
end

function tally.hour(at)
  return math.floor(at / HOUR)
end

function tally.fold()
  local new, throughput = redis.call("HGETALL", keys.tally), keys.throughput .. tally.hour(call.now)
  for i = 1, #new, 2 do
    redis.call("HINCRBY", keys.totals, new[i], new[i + 1])
    redis.call("HINCRBY", throughput, math.floor(call.now / tally.TICK) .. new[i]:match("/.*"), new[i + 1])
  end
  if #new > 0 then
    redis.call("DEL", keys.tally)
    redis.call("PEXPIRE", keys.totals, TOTALS_KEPT)
    redis.call("PEXPIRE", throughput, (tally.HOURS_KEPT + 1) * HOUR)
  end
end

return tally
