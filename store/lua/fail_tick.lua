#!lua flags=allow-oom
-- Records that a tick could not start its attempt, and moves the schedule on.
-- Args: tick (as lib/ticks.lua has it), reason.
local call = require("call")
local schedules = require("schedules")
local ticks = require("ticks")

return call.run(function(args)
  local schedule = ticks.schedule_of(args.tick)
  if schedule then
    ticks.pass(schedule, args.tick)
    ticks.miss(schedule, args.tick.at, "failed", args.reason)
    schedules.arm(schedule)
  end
end)
