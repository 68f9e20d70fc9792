#!lua flags=no-writes
-- Finds a declared schedule. With a session it finds that session's own, or else one that is declared for it.
-- Args: name, session_id. Returns a view of the schedule, with its options.
local call = require("call")
local schedules = require("schedules")
local sessions = require("sessions")

return call.run(function(args)
  local session = args.session_id and sessions.named(args.session_id)
  local schedule = session and schedules.load(schedules.id_of(args.name, session))
    or schedules.load(schedules.id_of(args.name))
  if not args.session_id and not schedule then
    call.refuse("NotFound", "no worker has declared a schedule %s; if a session made it, name that session", args.name)
  elseif args.session_id and not (schedule and schedule.session_id == args.session_id) then
    call.refuse("NotFound", "session %s has no schedule %s", cjson.encode(args.session_id), args.name)
  end
  return schedules.view_to_fire(schedule)
end)
