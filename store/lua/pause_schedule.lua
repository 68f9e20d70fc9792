#!lua flags=allow-oom
-- Pauses a schedule, or resumes it with no catch-up.
-- Args: id, revision, paused, next_at (its first tick from now on).
-- Returns a view of it, or nothing if it has changed since the caller worked out that time.
local call = require("call")
local schedules = require("schedules")
local ticks = require("ticks")

return call.run(function(args)
  local schedule = schedules.visible(args.id)
  if not schedule or schedule.revision ~= args.revision then
    return
  elseif args.paused and not schedule.paused then
    schedule.paused = true
    ticks.drop_queued(schedule, "the schedule was paused while this tick was queued")
  elseif schedule.paused and not args.paused then
    schedule.paused, schedule.next_at = nil, math.max(schedule.next_at, args.next_at)
  end
  schedules.arm(schedule)
  return schedules.view(schedule)
end)
