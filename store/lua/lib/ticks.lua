-- What a tick changes in its schedule. Lua knows no time zones, so the caller works out the times from a view.
-- A tick is {id, revision, at}, where `at` is its nominal time, and one of:
--   due and next_at, the schedule's `next_at` before and after it;
--   is_queued, if it has waited for the last attempt;
--   trigger, the key of an operator's trigger.
local schedules = require("schedules")

local MISSES = 10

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

return ticks
