#!lua flags=allow-oom
-- Removes a session's schedule, if it has one of that name. The attempts that it has started go on.
-- Args: session_id, name; from inside a turn, fence and identity.
-- Returns the journal entry, whose value is true if there was one.
local call = require("call")
local journal = require("journal")
local schedules = require("schedules")
local sessions = require("sessions")

return call.run(function(args)
  return journal.once(args, function()
    local session = sessions.named(args.session_id)
    local schedule = session and schedules.load(schedules.id_of(args.name, session))
    if schedule then
      schedules.remove(schedule)
      sessions.save(session) -- it is idle from now at the earliest
      return true
    end
  end)
end)
