-- What a tick changes in its schedule and session. Lua knows no time zones, so the caller works out the times.
-- A tick is {id, revision, at}, where `at` is its nominal time, and one of:
--   due and next_at, the schedule's `next_at` before and after it;
--   is_queued, if it has waited for the last attempt;
--   trigger, the key of an operator's trigger.
local call = require("call")
local keys = require("keys")
local schedules = require("schedules")
local settings = require("settings")

local MISSES, DAY, PAGE = 10, 86400000, 200

local ticks = {}

-- The schedule, unless another caller has dealt with this tick, or the schedule has changed since it was viewed.
function ticks.schedule_of(tick)
  local schedule = schedules.visible(tick.id)
  if schedule and schedule.revision == tick.revision then
    local is_due = tick.due == schedule.next_at and not schedule.paused
    return (is_due or tick.is_queued and tick.at == schedule.queued_at or tick.trigger) and schedule or nil
  end
end

-- `kind` is skipped, failed or missed.
function ticks.miss(schedule, at, kind, reason)
  schedule.misses = schedule.misses or {}
  if #schedule.misses == MISSES then
    table.remove(schedule.misses, 1)
  end
  table.insert(schedule.misses, { at = at, kind = kind, reason = reason })
  if kind ~= "missed" then
    schedule[kind] = (schedule[kind] or 0) + 1
  end
end

function ticks.drop_queued(schedule, reason)
  if schedule.queued_at then
    ticks.miss(schedule, schedule.queued_at, "skipped", reason)
    schedule.queued_at = nil
  end
end

-- Moves the schedule past the tick, whatever comes of that.
function ticks.pass(schedule, tick)
  if tick.is_queued then
    schedule.queued_at = nil
  elseif tick.due then
    schedule.next_at = tick.next_at
    if tick.due < tick.at then
      ticks.miss(schedule, tick.due, "missed", "the schedule was held up, and only its latest tick was caught up")
    end
  end
end

-- How many of the first rows of a stream of events are from before that time.
local function count_before(rows, time)
  local count = 0
  while rows[count + 1] and cmsgpack.unpack(rows[count + 1][2][2]).at < time do
    count = count + 1
  end
  return count
end

-- A session with a schedule never ends, so its events also go by age: a UTC day's, once the records that they tell of
-- have gone. A trim frees only whole nodes, which would be much of a short stream, so one of those is written anew.
function ticks.drop_old_events(session)
  local kept = math.max(settings.retention, settings.failed_retention, settings.undelivered_retention)
  local key, oldest = keys.events .. session.sid, math.floor((call.now - kept - settings.record_retention) / DAY) * DAY
  if count_before(redis.call("XRANGE", key, "-", "+", "COUNT", 1), oldest) == 0 then
    return
  end
  local rows = redis.call("XRANGE", key, "-", "+", "COUNT", PAGE)
  local count = count_before(rows, oldest)
  if #rows == PAGE then
    redis.call("XTRIM", key, "MINID", ("%d-1"):format(rows[count][1]:match("%d+")))
    return
  end
  redis.call("UNLINK", key)
  for i = count + 1, #rows do
    redis.call("XADD", key, rows[i][1], unpack(rows[i][2]))
  end
end

return ticks
